//! Threads with stacks deep enough for the engine. A kernel borrows one only while it has work.

use std::io;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;

use super::bursts;
use crate::engine::NATIVE_STACK;

/// Room beside the engine's frames, of which the parser may need most. Untouched, it costs nothing.
const HOST_STACK: usize = 64 << 20;
/// How long a thread waits for more work before it ends.
const LINGER: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

/// The last to finish is the first to be used, so the surplus runs out of time.
static IDLE: Mutex<Vec<(ThreadId, Sender<Job>)>> = Mutex::new(Vec::new());

/// Starts `job` at once, on a new thread if none is idle.
pub(crate) fn submit(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let job = Box::new(job);
    let idle = IDLE.lock().pop();
    match idle {
        Some((_, thread)) => thread.send(job).map_err(|_| io::ErrorKind::Other.into()),
        None => thread::Builder::new()
            .name("javascript".into())
            .stack_size(NATIVE_STACK + HOST_STACK)
            .spawn(move || work(job))
            .map(drop),
    }
}

fn work(mut job: Job) {
    bursts::ask_for_short_turns();
    let me = thread::current().id();
    let (sender, jobs) = channel();
    loop {
        job();
        IDLE.lock().push((me, sender.clone()));
        job = match jobs.recv_timeout(LINGER) {
            Ok(job) => job,
            Err(_) => {
                if IDLE.lock().extract_if(.., |(id, _)| *id == me).count() > 0 {
                    return;
                }
                // Somebody has just taken this thread from the list.
                let Ok(job) = jobs.recv() else { return };
                job
            }
        };
    }
}
