//! A notice that is owed, on its way to being readable.

use std::sync::Arc;

use crate::{NoticeQueue, Publisher};

/// A notice that is owed. Dropping the hold releases it too, so none is ever lost.
#[must_use = "dropping a hold publishes its notice"]
pub struct Hold<P: Publisher>(pub(crate) Option<Owed<P>>);

/// A numbered notice. It becomes readable when this is dropped.
pub struct Publication<P: Publisher> {
    owed: Owed<P>,
    seq: u64,
}

pub(crate) struct Owed<P: Publisher> {
    pub queue: Arc<NoticeQueue<P>>,
    pub session: String,
    pub number: u64,
    pub subject: P::Subject,
}

impl<P: Publisher> Hold<P> {
    /// Gives the notice the next `seq` and sends it to be published.
    pub fn release(self) {}
}

impl<P: Publisher> Drop for Hold<P> {
    fn drop(&mut self) {
        let Some(owed) = self.0.take() else { return };
        let (queue, subject) = (owed.queue.clone(), owed.subject.clone());
        // Held until the publisher has the notice, so that it gets them in order of `seq`.
        let mut last_seq = queue.last_seq.lock();
        *last_seq += 1;
        queue.publisher.store(
            *last_seq,
            &subject,
            Publication {
                owed,
                seq: *last_seq,
            },
        );
    }
}

impl<P: Publisher> Drop for Publication<P> {
    fn drop(&mut self) {
        self.owed.queue.publish(&self.owed, self.seq);
    }
}
