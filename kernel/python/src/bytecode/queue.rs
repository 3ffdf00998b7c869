//! The sources that wait to be compiled. A manager runs one compiler at a time.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::{Cache, compiler};

/// An import names its modules over some time, and each start of the compiler has a cost.
const GATHERING: Duration = Duration::from_millis(100);
/// How long a manager that ends waits. The next kernel names what is left.
const LAST_PATIENCE: Duration = Duration::from_secs(3);
const MOST_WAITING: usize = 16 * 1024;

#[derive(Clone, Default)]
pub struct Queue(watch::Sender<State>);

#[derive(Default)]
struct State {
    batches: VecDeque<(Arc<Cache>, BTreeSet<String>)>,
    worker: Option<AbortHandle>,
}

impl Queue {
    /// The path is untrusted.
    pub fn add(&self, cache: &Arc<Cache>, path: String) {
        if !cache.wants(&path) {
            return;
        }
        self.0.send_modify(|State { batches, worker }| {
            if batches.iter().map(|(_, paths)| paths.len()).sum::<usize>() >= MOST_WAITING {
                return;
            }
            match batches.iter_mut().find(|(it, _)| it.folder == cache.folder) {
                Some((_, paths)) => _ = paths.insert(path),
                None => batches.push_back((cache.clone(), [path].into())),
            }
            worker.get_or_insert_with(|| tokio::spawn(self.clone().work()).abort_handle());
        });
    }

    /// Gives the compiler a moment for what is waiting, and then ends it.
    pub async fn finish(self) {
        let mut state = self.0.subscribe();
        let idle = async { state.wait_for(|it| it.worker.is_none()).await.is_ok() };
        if tokio::time::timeout(LAST_PATIENCE, idle).await.is_err() {
            let left = self.0.send_replace(State::default());
            left.worker.iter().for_each(AbortHandle::abort);
        }
    }

    async fn work(self) {
        let mut has_more = true;
        while has_more {
            tokio::time::sleep(GATHERING).await;
            let mut batch = None;
            self.0.send_modify(|it| batch = it.batches.pop_front());
            if let Some((cache, paths)) = batch {
                let ended = compiler::compile(cache, paths).await;
                tracing::debug!(?ended, "the bytecode compiler has ended");
            }
            self.0.send_modify(|state| {
                has_more = !state.batches.is_empty();
                state.worker.take_if(|_| !has_more);
            });
        }
    }
}
