//! A question to the user on a running cell's behalf.

use cellkeep_kernel::BoxFuture;

use super::Record;

/// Decides for sessions whose `packages` is `ask`.
pub trait InstallApprover: Send + Sync {
    fn can_ask(&self, session: &str) -> bool;

    /// Whether the session may install. Dropping the future withdraws the question.
    fn ask(&self, session: &str, run_id: String, package: String) -> BoxFuture<'_, bool>;
}

struct Pause<'a>(&'a Record);

impl Record {
    /// The cell's timeout waits too, as it does for a host tool. `None` if the cell ends first.
    pub async fn wait_for_user<T>(&self, answer: impl Future<Output = T>) -> Option<T> {
        self.life.lock().clock.open_call();
        self.changed.notify_one();
        let _pause = Pause(self);
        let mut stage = self.stage.subscribe();
        tokio::select! {
            answer = answer => Some(answer),
            _ = stage.wait_for(|stage| stage.done) => None,
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.life.lock().clock.close_call();
        self.0.changed.notify_one();
    }
}
