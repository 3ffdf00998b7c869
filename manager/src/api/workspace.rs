//! The changes of a staged workspace, in an open session or in a recovery folder.

use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use tokio::runtime::Handle;

use crate::error::joined;
use crate::session::on_disk;
use crate::stage::{Diffs, Stage, recoveries};
use crate::{Change, Error, Manager, Recovery, Result, Session, Synced};

/// Changes that wait to be applied to a real folder.
///
/// Paths are those that [`changes`](Self::changes) gives, or folders above them, and `None` stands
/// for all. Calls wait for no cell. Dropping a future never cancels its call.
#[derive(Debug, Clone)]
pub struct Staged {
    source: Source,
    runtime: Handle,
}

#[derive(Debug, Clone)]
enum Source {
    Session(Session),
    Recovery { state_dir: PathBuf, folder: PathBuf },
}

impl Session {
    /// The session's staged changes. Like a run, a call on them opens the session if need be.
    pub fn staged(&self) -> Staged {
        Staged {
            source: Source::Session(self.clone()),
            runtime: self.manager.registry().context.services.runtime.clone(),
        }
    }
}

impl Manager {
    /// The folders that keep what ended sessions did not apply, oldest first. They include those
    /// of other managers with the same state folder.
    pub fn recoveries(&self) -> impl Future<Output = Result<Vec<Recovery>>> + Send + use<> {
        let state_dir = self.registry().state_dir.clone();
        on_disk(move || Ok(recoveries(&state_dir)))
    }

    /// The changes in a recovery folder.
    pub fn recovery(&self, folder: impl AsRef<Path>) -> Staged {
        let registry = self.registry();
        Staged::recovery(
            &registry.state_dir,
            folder.as_ref(),
            registry.context.services.runtime.clone(),
        )
    }

    /// Fails if the shutdown left changes in a recovery folder.
    #[doc(hidden)]
    pub fn check_synced(&self) -> Result<()> {
        let kept = self.registry().kept_at_shutdown();
        let advice: Vec<_> = kept.iter().map(|it| Recovery::advice(it)).collect();
        match advice.is_empty() {
            true => Ok(()),
            false => Err(Error::unavailable(advice.join("\n"))),
        }
    }
}

impl Staged {
    #[doc(hidden)]
    pub fn recovery(state_dir: &Path, folder: &Path, runtime: Handle) -> Self {
        let (state_dir, folder) = (state_dir.into(), folder.into());
        let source = Source::Recovery { state_dir, folder };
        Self { source, runtime }
    }

    /// What a sync would carry over, by path.
    pub fn changes(&self) -> impl Future<Output = Result<Vec<Change>>> + Send + use<> {
        self.with(|stage| stage.changes(Diffs::Without))
    }

    /// Like [`changes`](Self::changes), each with its diff.
    pub fn diffs(&self) -> impl Future<Output = Result<Vec<Change>>> + Send + use<> {
        self.with(|stage| stage.changes(Diffs::With))
    }

    /// Applies changes to the real folder, and gives cells what the host has changed.
    pub fn sync(
        &self,
        paths: Option<Vec<String>>,
    ) -> impl Future<Output = Result<Synced>> + Send + use<> {
        self.with(move |stage| stage.sync(paths.as_deref()))
    }

    /// Drops changes. All of a recovery folder goes with the versions that conflicts saved in it.
    pub fn discard(
        &self,
        paths: Option<Vec<String>>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        match (self.source.clone(), paths) {
            (Source::Recovery { state_dir, folder }, None) => {
                self.see_through(on_disk(move || Stage::abandon(&state_dir, &folder)))
            }
            (_, paths) => self.with(move |stage| stage.discard(paths.as_deref())),
        }
    }

    fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Stage) -> Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let session = match self.source.clone() {
            Source::Session(session) => session,
            Source::Recovery { state_dir, folder } => {
                return self
                    .see_through(on_disk(move || Stage::recover(&state_dir, &folder, work)));
            }
        };
        let begun = (session.manager.registry().find_or_open(&session.name)).and_then(|core| {
            let open = core.hold_open().ok_or_else(|| core.has_closed())?;
            Ok((open, core.staging().ok_or_else(not_staged)?))
        });
        match begun {
            Ok((open, staging)) => {
                self.see_through(staging.with(work).inspect(move |_| drop(open)))
            }
            Err(error) => ready(Err(error)).boxed(),
        }
    }

    fn see_through<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        joined(self.runtime.spawn(work), "The call failed").boxed()
    }
}

fn not_staged() -> Error {
    Error::invalid(
        "The session has no staged workspace. That needs `workspaceMode` staged and a workspace that \
         is not private, and a fork with files of its own has none.",
    )
}
