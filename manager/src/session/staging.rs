//! A stage in use: by the session that opened it, and by the forks that share its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use cellkeep_sandbox::Policy;
use cellkeep_sandbox::own_files::Overlay;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::SessionCore;
use crate::error::joined;
use crate::stage::{Stage, recoveries};
use crate::{Closed, Error, OnClose, Recovery, Result};

/// What a session's stage is made from.
pub(crate) struct Site<'a> {
    pub state_dir: &'a Path,
    pub id: String,
    /// Cancelled as the earlier sessions of its name have closed, and so have synced.
    pub earlier: Vec<CancellationToken>,
}

pub(crate) struct Staging {
    /// `None` once the last of its sessions has closed.
    stage: Mutex<Option<Stage>>,
    overlay: Option<Arc<Overlay>>,
    state_dir: PathBuf,
    earlier: Vec<CancellationToken>,
    /// The home of the session that opened it.
    opener: u64,
    sessions: AtomicUsize,
    is_filled: AtomicBool,
    /// The opener closed without a sync, which no fork's close may then make unasked.
    was_declined: AtomicBool,
    /// For the first cell: what earlier sessions left unapplied.
    note: Mutex<Option<String>>,
}

impl Staging {
    pub fn new(site: Site, session: &str, opener: u64, policy: &mut Policy) -> Result<Arc<Self>> {
        let stage = Stage::create(site.state_dir, &site.id, session, policy)?;
        Ok(Arc::new(Self {
            overlay: stage.overlay.clone(),
            stage: Mutex::new(Some(stage)),
            state_dir: site.state_dir.into(),
            earlier: site.earlier,
            opener,
            sessions: AtomicUsize::new(1),
            is_filled: AtomicBool::new(false),
            was_declined: AtomicBool::new(false),
            note: Mutex::new(None),
        }))
    }

    /// Counts a fork in. False if it comes too late.
    pub fn join(&self) -> bool {
        let add = |count: usize| (count > 0).then_some(count + 1);
        self.sessions.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    /// Does `work` on a thread that may wait for the disk, and for other such work.
    pub async fn with<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&mut Stage) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        for closed in &self.earlier {
            closed.cancelled().await;
        }
        on_disk(move || {
            let mut stage = self.stage.lock();
            let stage =
                (stage.as_mut()).ok_or_else(|| Error::unavailable("The session has closed."))?;
            stage.fill()?;
            if !self.is_filled.load(SeqCst) {
                let mut left = recoveries(&self.state_dir).into_iter();
                let newest = left.rfind(|it| it.workspace == stage.workspace());
                *self.note.lock() = newest.map(|it| Recovery::advice(&it.folder));
                self.is_filled.store(true, SeqCst);
            }
            work(stage)
        })
        .await
    }

    /// Counts a session out once its kernels have ended. It blocks.
    pub fn leave(&self, home: u64, asked: OnClose) -> Closed {
        let mut stage = self.stage.lock();
        let (is_opener, is_last) = (home == self.opener, self.sessions.fetch_sub(1, SeqCst) == 1);
        self.was_declined
            .fetch_or(is_opener && asked == OnClose::Keep, SeqCst);
        let on_close = match asked {
            OnClose::Usual if self.was_declined.load(SeqCst) || !(is_opener || is_last) => {
                OnClose::Keep
            }
            asked => asked,
        };
        let mut closed = Closed::default();
        if let Some(stage) = stage.take_if(|_| is_last) {
            (closed.sync, closed.recovery) = stage.end(on_close);
        } else if on_close != OnClose::Keep {
            closed.sync = stage.as_mut().map(Stage::sync_to_close);
        }
        closed
    }
}

impl SessionCore {
    /// Comes before any use of the workspace, since a stage begins empty.
    pub async fn fill_stage(&self) -> Result<()> {
        match self.staging().filter(|it| !it.is_filled.load(SeqCst)) {
            Some(staging) => staging.with(|_| Ok(())).await,
            None => Ok(()),
        }
    }

    /// Resolves to what the cell is to be told.
    pub(super) async fn stage_for_cell(&self) -> Result<Option<String>> {
        let Some(staging) = self.staging() else {
            return Ok(None);
        };
        self.fill_stage().await?;
        if let Some(overlay) = staging.overlay.clone() {
            let _ = tokio::task::spawn_blocking(move || overlay.look_afresh()).await;
        }
        Ok(staging.note.lock().take())
    }

    pub fn staging(&self) -> Option<Arc<Staging>> {
        self.home.read().as_ref()?.staging.clone()
    }
}

pub(crate) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    joined(
        tokio::task::spawn_blocking(work),
        "Cannot use the staged files",
    )
    .await
}
