//! The queue of notices and its long polls.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::hold::Owed;
use crate::{Hold, NoticeIndex, Publication};

/// The queue's owner: it stores notices and hears of every change.
pub trait Publisher: Send + Sync + Sized + 'static {
    /// What a notice is about.
    type Subject: Clone + Send + Sync;

    /// Called in order of `seq`. Drop the publications in that order, each once its notice is safe.
    fn store(&self, seq: u64, subject: &Self::Subject, publication: Publication<Self>);

    /// Called in the step that makes the notice readable. It must not use the queue.
    fn published(&self, seq: u64, subject: &Self::Subject);

    /// Called in the step that changes a session's wake state. It must not use the queue.
    fn changed(&self, session: &str, index: &NoticeIndex<Self::Subject>);
}

/// Which notices to read, and how long to wait for the first.
#[derive(Debug, Clone, Copy)]
pub struct Query<'a> {
    pub scope: Option<&'a str>,
    pub after: u64,
    pub limit: usize,
    pub wait: Duration,
}

pub struct NoticeQueue<P: Publisher> {
    pub(crate) publisher: P,
    pub(crate) last_seq: Mutex<u64>,
    holds: AtomicU64,
    index: Mutex<NoticeIndex<P::Subject>>,
    /// One waker a scope, so that a notice wakes only the polls that want it.
    wakers: Mutex<HashMap<Option<String>, watch::Sender<()>>>,
}

impl<P: Publisher> NoticeQueue<P> {
    /// `pending` are stored notices as (session, seq, subject); new ones follow `last_seq`.
    pub fn new(
        publisher: P,
        last_seq: u64,
        pending: impl IntoIterator<Item = (String, u64, P::Subject)>,
    ) -> Arc<Self> {
        let mut index = NoticeIndex::new();
        for (session, seq, subject) in pending {
            index.publish(&session, None, seq, &subject);
        }
        Arc::new(Self {
            publisher,
            last_seq: Mutex::new(last_seq),
            holds: AtomicU64::new(0),
            index: Mutex::new(index),
            wakers: Mutex::default(),
        })
    }

    /// Counts `subject` as active until its notice is readable. `announce` runs in the same step.
    pub fn hold(
        self: &Arc<Self>,
        session: &str,
        subject: P::Subject,
        announce: impl FnOnce(),
    ) -> Hold<P> {
        let number = self.holds.fetch_add(1, Ordering::Relaxed);
        let mut index = self.index.lock();
        announce();
        index.activate(session, number, &subject);
        self.publisher.changed(session, &index);
        Hold(Some(Owed {
            queue: self.clone(),
            session: session.to_owned(),
            number,
            subject,
        }))
    }

    /// Looks at the queue while nothing changes it.
    pub fn read<R>(&self, look: impl FnOnce(&NoticeIndex<P::Subject>) -> R) -> R {
        look(&self.index.lock())
    }

    /// Removes and returns exactly these notices; a `seq` that is not pending is passed over.
    pub fn acknowledge(&self, seqs: &[u64]) -> Vec<P::Subject> {
        let mut index = self.index.lock();
        let removed = seqs.iter().filter_map(|seq| index.acknowledge(*seq));
        let (sessions, subjects): (BTreeSet<_>, _) = removed.unzip();
        for session in sessions {
            self.publisher.changed(&session, &index);
        }
        subjects
    }

    /// The matching notices: at once if there are any, else as soon as one comes or the wait ends.
    pub async fn poll(&self, query: Query<'_>) -> Vec<P::Subject> {
        let matching = || -> Vec<_> {
            let index = self.index.lock();
            index
                .pending(query.scope, query.after)
                .take(query.limit)
                .cloned()
                .collect()
        };
        if query.wait.is_zero() {
            return matching();
        }
        let mut listener = Listener::new(self, query.scope);
        let first = async {
            loop {
                let found = matching();
                if !found.is_empty() || listener.waker.changed().await.is_err() {
                    return found;
                }
            }
        };
        tokio::time::timeout(query.wait, first)
            .await
            .unwrap_or_default()
    }

    pub(crate) fn publish(&self, owed: &Owed<P>, seq: u64) {
        {
            let mut index = self.index.lock();
            self.publisher.published(seq, &owed.subject);
            index.publish(&owed.session, Some(owed.number), seq, &owed.subject);
            self.publisher.changed(&owed.session, &index);
        }
        let wakers = self.wakers.lock();
        for waker in [None, Some(owed.session.clone())]
            .iter()
            .filter_map(|scope| wakers.get(scope))
        {
            waker.send_replace(());
        }
    }
}

/// A long poll's place at its scope's waker. The last one to leave takes the waker away.
struct Listener<'a, P: Publisher> {
    queue: &'a NoticeQueue<P>,
    scope: Option<String>,
    waker: watch::Receiver<()>,
}

impl<'a, P: Publisher> Listener<'a, P> {
    fn new(queue: &'a NoticeQueue<P>, scope: Option<&str>) -> Self {
        let scope = scope.map(str::to_owned);
        let waker = queue
            .wakers
            .lock()
            .entry(scope.clone())
            .or_default()
            .subscribe();
        Self {
            queue,
            scope,
            waker,
        }
    }
}

impl<P: Publisher> Drop for Listener<'_, P> {
    fn drop(&mut self) {
        let mut wakers = self.queue.wakers.lock();
        if wakers
            .get(&self.scope)
            .is_some_and(|waker| waker.receiver_count() == 1)
        {
            wakers.remove(&self.scope);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps notices back while `slow`, as a disk would, and records each wake state.
    #[derive(Default)]
    struct Recorder {
        slow: bool,
        unstored: Mutex<Vec<Publication<Self>>>,
        states: Mutex<Vec<(usize, usize)>>,
    }

    impl Publisher for Recorder {
        type Subject = &'static str;

        fn store(&self, _: u64, _: &&'static str, publication: Publication<Self>) {
            if self.slow {
                self.unstored.lock().push(publication);
            }
        }

        fn published(&self, _: u64, _: &&'static str) {}

        fn changed(&self, _: &str, index: &NoticeIndex<&'static str>) {
            self.states
                .lock()
                .push((index.active(None).count(), index.pending_count(None)));
        }
    }

    fn query(scope: Option<&str>, wait: u64) -> Query<'_> {
        Query {
            scope,
            after: 0,
            limit: usize::MAX,
            wait: Duration::from_secs(wait),
        }
    }

    #[tokio::test]
    async fn notices_come_in_order_of_release_and_a_dropped_hold_counts() {
        let queue = NoticeQueue::new(Recorder::default(), 0, []);
        let first = queue.hold("a", "first", || ());
        let second = queue.hold("b", "second", || ());
        second.release();
        drop(first);
        assert_eq!(queue.poll(query(None, 0)).await, ["second", "first"]);
        assert_eq!(queue.poll(query(Some("a"), 0)).await, ["first"]);
        queue.acknowledge(&[1, 1, 99]);
        assert_eq!(queue.poll(query(None, 0)).await, ["first"]);
        assert_eq!(
            *queue.publisher.states.lock(),
            [(1, 0), (2, 0), (1, 1), (0, 2), (0, 1)]
        );
    }

    #[tokio::test]
    async fn a_notice_stays_active_until_it_is_stored() {
        let queue = NoticeQueue::new(
            Recorder {
                slow: true,
                ..Recorder::default()
            },
            0,
            [],
        );
        queue.hold("a", "cell", || ()).release();
        assert!(queue.poll(query(None, 0)).await.is_empty());
        assert_eq!(queue.read(|index| index.active(None).count()), 1);
        queue.publisher.unstored.lock().clear();
        assert_eq!(queue.poll(query(None, 0)).await, ["cell"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_poll_wakes_for_its_own_session_only_and_leaves_nothing() {
        let queue = NoticeQueue::new(Recorder::default(), 0, []);
        let release = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            queue.hold("a", "cell", || ()).release();
        };
        let polls = (
            queue.poll(query(Some("a"), 60)),
            queue.poll(query(Some("b"), 60)),
        );
        let (a, b, ()) = tokio::join!(polls.0, polls.1, release);
        assert_eq!((a, b), (vec!["cell"], vec![]));
        assert!(queue.wakers.lock().is_empty());
    }
}
