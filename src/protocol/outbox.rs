//! A connection's writing side: answers, and the events of its subscriptions.

use std::sync::Arc;

use cellkeep::{Event, Subscription};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::budget::Budget;
use super::wire;
use crate::console::stdio::Output;

/// The most events that go out before one answer, so that a flood cannot hold the answer back.
const EVENT_BATCH_BYTES: usize = 2 * 1024 * 1024;

pub struct Outbox {
    writer: Mutex<Writer>,
    pub budget: Arc<Budget>,
    /// Cancelled when the connection is over, for whatever reason.
    pub closed: CancellationToken,
}

struct Writer {
    output: Output,
    feeds: Vec<Feed>,
}

struct Feed {
    events: Arc<Subscription>,
    _pump: AbortOnDropHandle<Option<()>>,
}

impl Outbox {
    pub fn new(output: Output) -> Arc<Self> {
        Arc::new(Self {
            writer: Mutex::new(Writer {
                output,
                feeds: Vec::new(),
            }),
            budget: Arc::default(),
            closed: CancellationToken::new(),
        })
    }

    /// Writes `line` after the events that came before it. It counts against the budget at once.
    pub fn send(self: &Arc<Self>, line: Vec<u8>) -> impl Future<Output = ()> + use<> {
        let (outbox, line) = (self.clone(), self.budget.charge(line));
        async move {
            let writer = &mut *outbox.writer.lock().await;
            outbox
                .write(writer, Subscription::try_next, &line.bytes)
                .await;
        }
    }

    /// Writes `answer`, then the subscription's events.
    pub async fn subscribe(self: Arc<Self>, events: Arc<Subscription>, answer: Vec<u8>) {
        let mut writer = self.writer.lock().await;
        self.write(&mut writer, Subscription::try_next, &answer)
            .await;
        let pump = self.clone().pump(events.clone());
        let pump = tokio::spawn(self.closed.clone().run_until_cancelled_owned(pump));
        writer.feeds.push(Feed {
            events,
            _pump: AbortOnDropHandle::new(pump),
        });
    }

    async fn pump(self: Arc<Self>, events: Arc<Subscription>) {
        let forward = async {
            while events.ready_paced().await {
                let writer = &mut *self.writer.lock().await;
                self.write(writer, Subscription::try_next_paced, &[]).await;
            }
        };
        tokio::select! {
            biased;
            () = events.cut_off() => {
                tracing::warn!("disconnecting a subscriber that does not read");
                self.closed.cancel();
            }
            () = forward => {}
        }
    }

    async fn write(
        &self,
        writer: &mut Writer,
        next: fn(&Subscription) -> Option<Event>,
        line: &[u8],
    ) {
        let mut bytes = Vec::new();
        for feed in &writer.feeds {
            let full = bytes.len() + EVENT_BATCH_BYTES;
            while bytes.len() < full
                && let Some(event) = next(&feed.events)
            {
                bytes.extend(wire::call(None, "event", event));
            }
        }
        let bytes = if bytes.is_empty() {
            line
        } else {
            bytes.extend(line);
            &bytes
        };
        if writer.output.write_all(bytes).await.is_err() || writer.output.flush().await.is_err() {
            self.closed.cancel();
        }
    }
}
