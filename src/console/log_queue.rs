//! Writes the daemon's routine log lines from a thread of their own. Callers can cause any number
//! of them, so a log that nobody reads must not hold up the runtime.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

const QUEUED_LINES: usize = 4096;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
static UNWRITTEN: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Takes a whole line at each write.
pub struct LogQueue;

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let queue = QUEUE.get_or_init(|| {
            let (queue, lines) = sync_channel(QUEUED_LINES);
            let _ = std::thread::Builder::new().spawn(|| write_out(lines));
            queue
        });
        UNWRITTEN.fetch_add(1, Relaxed);
        if queue.try_send(line.to_vec()).is_err() {
            UNWRITTEN.fetch_sub(1, Relaxed);
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    /// Blocks, so it is for the daemon's start and end.
    fn flush(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + FLUSH_PATIENCE;
        while UNWRITTEN.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }
}

fn write_out(lines: Receiver<Vec<u8>>) {
    for mut line in lines {
        if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
            let _ = writeln!(
                line,
                "{dropped} lines were dropped, as the log was not read in time"
            );
        }
        let _ = io::stderr().write_all(&line);
        UNWRITTEN.fetch_sub(1, Relaxed);
    }
}
