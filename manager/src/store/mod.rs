//! The daemon's SQLite store: detached cells, notices, acknowledgements and session settings.
//!
//! One thread writes, many writes to a transaction, so nothing else ever waits for the disk
//! unless it asks to.

use std::fs::{File, TryLockError};
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use crate::{Error, ErrorKind, Result, Settings, folders, wording};

mod batch;
mod database;
mod records;
mod recovery;
mod reserve;
mod rows;
#[cfg(test)]
mod tests;

use batch::Batch;
use database::Database;
pub(crate) use records::{Progress, SavedCell};
pub(crate) use recovery::Recovered;
use reserve::Reserve;
pub use reserve::unwritten_seq;

/// The file in the state folder that lists what the store has lost, as one line of JSON each.
pub const LOSSES_FILE: &str = "cellkeep.db.lost";
/// The store's ceiling stays this far ahead, so that starting a kernel never waits for the disk.
pub(crate) const GENERATION_RESERVE: u64 = 1000;
/// With this many writes waiting, new work is refused.
const BACKLOG: usize = 32_768;
const RETRY: Duration = Duration::from_secs(1);

pub(crate) enum Write {
    Cell(Box<SavedCell>),
    /// By run id.
    Progress(String, Box<Progress>),
    Acknowledge(Vec<u64>),
    Session(String, Box<Settings>),
    ForgetSession(String),
    /// No kernel generation that anyone has seen is above this.
    GenerationCeiling(u64),
    /// Writes nothing; it is safe once all before it are.
    Barrier,
    /// Lets go of the store, for the next daemon.
    Close,
}

type Then = Box<dyn FnOnce() + Send>;
type Failure = Box<dyn std::error::Error>;

pub(crate) struct Store {
    queue: Arc<Mutex<Queue>>,
    wake: SyncSender<()>,
}

/// What the store's thread shares. It never holds the lock while it uses the disk.
#[derive(Default)]
struct Queue {
    batch: Batch,
    thens: Vec<Then>,
    /// How many writes the thread has taken and not yet committed.
    taken: usize,
    /// Why a notice or an acknowledgement is not stored.
    failure: Option<String>,
}

/// The right to use a state folder's store.
pub(crate) struct Lock {
    _file: File,
}

impl Store {
    pub fn open(state_dir: &Path, lock: Lock) -> Result<(Self, Recovered)> {
        let path = state_dir.join("cellkeep.db");
        let unwritable =
            |error| Error::unavailable(format!("Cannot write the store {path:?}: {error}."));
        let (mut database, contents) = Database::open(&path)?;
        let (recovered, repairs, losses) = Recovered::from(contents, unwritten_seq(state_dir));
        let reserve = Reserve::open(state_dir).map_err(|error| unwritable(error.into()))?;
        if !losses.is_empty() {
            let reported = reserve.backing(|| report(&state_dir.join(LOSSES_FILE), &losses));
            reported.map_err(|error| unwritable(error.into()))?;
        }
        (reserve.backing(|| database.write(&repairs))).map_err(unwritable)?;
        reserve.mark(0);
        database.wait_out_locks();
        let (wake, woken) = sync_channel(1);
        let queue = Arc::<Mutex<Queue>>::default();
        let shared = queue.clone();
        std::thread::Builder::new()
            .name("cellkeep-store".into())
            .spawn(move || serve((database, reserve, lock), &shared, &woken))
            .map_err(|error| {
                Error::unavailable(format!("Cannot start the store's thread: {error}."))
            })?;
        Ok((Self { queue, wake }, recovered))
    }

    /// Never waits. The store's thread calls `then` once it has tried the write.
    pub fn commit(&self, write: Write, then: Option<Then>) {
        let mut queue = self.queue.lock();
        queue.batch.add(write);
        queue.thens.extend(then);
        // If the channel is full, the thread will look anyway.
        let _ = self.wake.try_send(());
    }

    /// Refuses new work while too much is unwritten, which bounds the queue.
    pub fn check_backlog(&self) -> Result<()> {
        let queue = self.queue.lock();
        if queue.batch.len() + queue.taken < BACKLOG {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "{BACKLOG} writes wait for the daemon's store, which is locked or on a full disk. \
             Try again once that has passed."
        )))
    }

    pub fn check_written(&self) -> Result<()> {
        match &self.queue.lock().failure {
            None => Ok(()),
            Some(why) => Err(Error::unavailable(format!(
                "Notices or acknowledgements could not be stored: {why}. Make room in the state folder."
            ))),
        }
    }
}

impl Lock {
    pub fn take(state_dir: &Path) -> Result<Self> {
        let file = File::create(state_dir.join("cellkeep.db.lock"))
            .map_err(|error| folders::unusable(state_dir, &error))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::Error(error)) => Err(folders::unusable(state_dir, &error)),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::Busy,
                format!(
                    "Another cellkeep daemon uses {state_dir:?}. Use that one, or set another stateDir."
                ),
            )),
        }
    }
}

/// Keeps what is about to leave the store, and logs it.
fn report(path: &Path, losses: &[Value]) -> io::Result<()> {
    let mut options = File::options();
    let mut file = options.append(true).create(true).mode(0o600).open(path)?;
    for loss in losses {
        file.write_all(format!("{loss}\n").as_bytes())?;
        let why = wording::one_line(loss["why"].as_str().unwrap_or_default(), 300);
        tracing::warn!("{why}; see {path:?}");
    }
    file.sync_data()
}

fn serve(open: (Database, Reserve, Lock), queue: &Mutex<Queue>, woken: &Receiver<()>) {
    let mut open = Some(open);
    let mut unwritten = Batch::default();
    loop {
        let was_failing = unwritten.len() > 0;
        let patience = if was_failing { RETRY } else { Duration::MAX };
        if woken.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
        let thens = {
            let mut queue = queue.lock();
            unwritten.append(std::mem::take(&mut queue.batch));
            queue.taken = unwritten.len();
            std::mem::take(&mut queue.thens)
        };
        let closes = unwritten.closes;
        if let Some((database, reserve, _)) = &mut open {
            let failure = reserve.backing(|| database.write(&unwritten)).err();
            match &failure {
                None => unwritten = Batch::default(),
                // Notices must come on a full disk too, so they go out and the writes are tried again.
                Some(error) if !was_failing => {
                    tracing::error!("cannot write the store; a crash would lose notices: {error}");
                }
                Some(_) => {}
            }
            reserve.mark(unwritten.last_seq);
            let matters = unwritten.last_seq > 0 || !unwritten.acknowledged.is_empty();
            let mut queue = queue.lock();
            queue.taken = unwritten.len();
            queue.failure = failure.filter(|_| matters).map(|error| error.to_string());
        }
        if closes || open.is_none() {
            (open, unwritten) = (None, Batch::default());
        }
        for then in thens {
            then();
        }
    }
}
