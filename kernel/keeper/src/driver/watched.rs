//! A descriptor whose interest can change, so that the manager is not woken for nothing.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Watched {
    descriptor: Arc<OwnedFd>,
    registration: Option<(Interest, AsyncFd<Arc<OwnedFd>>)>,
}

impl Watched {
    pub fn new(descriptor: OwnedFd, interest: Interest) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        let mut watched = Self {
            descriptor: Arc::new(descriptor),
            registration: None,
        };
        watched.watch(interest)?;
        Ok(watched)
    }

    pub fn watch(&mut self, interest: Interest) -> io::Result<()> {
        if self.registration.as_ref().map(|(now, _)| *now) != Some(interest) {
            self.unwatch();
            // SAFETY: the registration shares ownership of the descriptor, so that stays open.
            let registered =
                unsafe { AsyncFd::register_with_interest(self.descriptor.clone(), interest) };
            self.registration = Some((interest, registered?));
        }
        Ok(())
    }

    pub fn unwatch(&mut self) {
        self.registration = None;
    }

    /// Runs `work` once the descriptor is ready. It says whether it found the descriptor's end:
    /// nothing more to read, or no room to write.
    pub fn poll_ready(
        &self,
        context: &mut Context<'_>,
        interest: Interest,
        work: impl FnOnce(BorrowedFd) -> bool,
    ) -> Poll<()> {
        let Some((_, registered)) = &self.registration else {
            return Poll::Pending;
        };
        let ready = match interest.is_readable() {
            true => registered.poll_read_ready(context),
            false => registered.poll_write_ready(context),
        };
        // An error means that the runtime is shutting down, and takes this task with it.
        let Poll::Ready(Ok(mut guard)) = ready else {
            return Poll::Pending;
        };
        if work(self.as_fd()) {
            guard.clear_ready();
        }
        Poll::Ready(())
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
