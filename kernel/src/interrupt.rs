//! The answer to an interrupt, which always comes.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::{KernelState, Verdict};

/// How long a kernel may stay silent after the kill before its state counts as unknown.
pub const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// Resolves to what a stop did to the kernel's variables.
///
/// It cannot hang: a kernel that gives no answer resolves it to [`KernelState::Unknown`].
/// Dropping it never cancels the stop.
pub struct InterruptHandle(BoxFuture<'static, Verdict>);

/// The kernel's side of an [`InterruptHandle`].
#[derive(Debug)]
pub struct InterruptResolver(oneshot::Sender<Verdict>);

impl InterruptHandle {
    /// `grace` is the longest that the kernel may wait before it kills.
    pub fn new(grace: Duration) -> (InterruptResolver, Self) {
        let (sender, answer) = oneshot::channel();
        let deadline = Instant::now() + grace + KILL_PATIENCE;
        let handle =
            Self::from_future(async move { timeout_at(deadline, answer).await.ok()?.ok() });
        (InterruptResolver(sender), handle)
    }

    /// `verdict` must end by itself; `None` stands for a kernel that gave no answer.
    #[doc(hidden)]
    pub fn from_future(verdict: impl Future<Output = Option<Verdict>> + Send + 'static) -> Self {
        Self(
            verdict
                .map(|verdict| verdict.unwrap_or_else(no_answer))
                .boxed(),
        )
    }
}

fn no_answer() -> Verdict {
    Verdict::new(
        KernelState::Unknown,
        "The kernel gave no outcome, so the cell's code may still be running. \
         The next cell gets a fresh kernel: define your variables again.",
    )
}

impl InterruptResolver {
    pub fn resolve(self, verdict: Verdict) {
        // A dropped handle means that nobody asks any more.
        let _ = self.0.send(verdict);
    }
}

impl Future for InterruptHandle {
    type Output = Verdict;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Verdict> {
        self.0.poll_unpin(context)
    }
}

impl std::fmt::Debug for InterruptHandle {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("InterruptHandle")
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_dropped_resolver_gives_unknown_at_once() {
        let start = Instant::now();
        let (_, handle) = InterruptHandle::new(Duration::from_secs(1));
        assert_eq!(handle.await.state, KernelState::Unknown);
        assert_eq!(start.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_kernel_gives_unknown_ten_seconds_after_the_kill() {
        let start = Instant::now();
        let (_silent, handle) = InterruptHandle::new(Duration::from_secs(1));
        assert_eq!(handle.await.state, KernelState::Unknown);
        assert_eq!(start.elapsed(), Duration::from_secs(11));
    }
}
