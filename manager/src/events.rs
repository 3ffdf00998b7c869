//! Events, and their delivery to subscribers who may be slow.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cellkeep_kernel::Language;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{Cell, Notice, Nudge, Status};

/// A subscriber this far behind loses `output` events.
const LAG_BYTES: usize = 1024 * 1024;
/// A lagging subscriber is cut off when it reads nothing for this long, or falls this far behind.
const PATIENCE: Duration = Duration::from_secs(30);
/// A few cells with large displays that end at once must not reach it.
const CUT_OFF_BYTES: usize = 1024 * 1024 * 1024;
const JOINED_OUTPUT_BYTES: usize = 64 * 1024;
/// A wake state lists every active cell, so a paced reader rests after a long one. The changes
/// that come meanwhile then cost one state, and not one each.
const REST_PER_ITEM: Duration = Duration::from_micros(500);
const LONGEST_REST: Duration = Duration::from_secs(1);
const ITEMS_WITHOUT_REST: usize = 16;

/// Something that happened in a session.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// Milliseconds since the Unix epoch.
    pub timestamp: u64,
    /// Empty when a subscriber to all sessions gets an event that belongs to none.
    pub session: String,
}

/// The kinds of event.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[non_exhaustive]
pub enum EventKind {
    /// A cell got its turn.
    #[non_exhaustive]
    CellStart {
        cell_id: String,
        run_id: String,
        language: Language,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        summary: Option<String>,
    },
    /// A cell wrote `text`, which starts at byte `offset` of its whole output.
    #[non_exhaustive]
    Output {
        cell_id: String,
        run_id: String,
        offset: u64,
        text: String,
    },
    /// A cell went to the background, and will yield a notice.
    #[non_exhaustive]
    CellDetached { cell_id: String, run_id: String },
    /// A detached cell has long been quiet. It goes on, and still yields its one notice.
    #[non_exhaustive]
    Nudge {
        cell_id: String,
        run_id: String,
        #[serde(flatten)]
        nudge: Nudge,
    },
    /// A cell settled.
    #[non_exhaustive]
    CellEnd {
        cell_id: String,
        run_id: String,
        cell: Box<Cell>,
    },
    /// A notice became readable.
    #[non_exhaustive]
    Notice { notice: Box<Notice> },
    /// A cell, or something that one left running, asked the session's gateway for a connection.
    #[non_exhaustive]
    Network {
        /// The cell that the kernel was running.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cell_id: Option<String>,
        host: String,
        port: u16,
        allowed: bool,
    },
    /// The status changed. This is also a subscription's first event. A later one that is still
    /// unread when the status changes again is dropped; the newest always arrives.
    WakeSourceState(Status),
    /// `Output` events are being dropped for this subscriber. Their offsets show the gap.
    Lagged,
}

/// A stream of events. It never slows a cell: see [`EventKind::Lagged`].
pub struct Subscription {
    event_bus: Arc<EventBus>,
    inbox: Arc<Inbox>,
}

#[derive(Default)]
pub(crate) struct EventBus {
    inboxes: RwLock<Vec<Arc<Inbox>>>,
}

struct Inbox {
    scope: Option<String>,
    backlog: Mutex<Backlog>,
    arrived: Notify,
    cut_off: CancellationToken,
}

#[derive(Default)]
struct Backlog {
    events: VecDeque<(Event, usize)>,
    /// The newest wake state, if it is unread, and how many of `events` came before it.
    state: Option<(Event, usize)>,
    /// Until then a paced reader gets no wake state.
    rests_until: Option<Instant>,
    bytes: usize,
    lagged: bool,
    /// Since when it has been too far behind without reading.
    stalled: Option<Instant>,
    ended: bool,
}

/// Whether a reader takes each wake state at once, or rests after a long one.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Eager,
    Resting,
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as u64)
}

impl Event {
    pub(crate) fn now(session: &str, kind: EventKind) -> Self {
        Self {
            kind,
            timestamp: now_ms(),
            session: session.into(),
        }
    }
}

impl EventBus {
    pub fn subscribe(
        self: &Arc<Self>,
        scope: Option<&str>,
        status: Status,
        replaced: &[Arc<Subscription>],
    ) -> Subscription {
        let inbox = Arc::new(Inbox {
            scope: scope.map(str::to_owned),
            backlog: Mutex::default(),
            arrived: Notify::new(),
            cut_off: CancellationToken::new(),
        });
        // Queued like any other event, the first state cannot be overtaken.
        inbox.backlog.lock().push(
            scope.unwrap_or_default(),
            EventKind::WakeSourceState(status),
        );
        let mut inboxes = self.inboxes.write();
        replaced.iter().for_each(|old| old.inbox.end());
        inboxes.push(inbox.clone());
        Subscription {
            event_bus: self.clone(),
            inbox,
        }
    }

    /// Calls `event` with the scope of each subscriber who hears `session`; with none, it is free.
    pub fn emit(&self, session: &str, mut event: impl FnMut(Option<&str>) -> EventKind) {
        // Callers hold locks that `event` takes elsewhere, so this must not queue behind a writer.
        for inbox in self.inboxes.read_recursive().iter() {
            let scope = inbox.scope.as_deref();
            if scope.is_none_or(|scope| scope == session) {
                inbox.deliver(session, event(scope));
            }
        }
    }

    /// Ends every subscription after the events that it already has.
    pub fn end(&self) {
        for inbox in self.inboxes.read().iter() {
            inbox.end();
        }
    }
}

impl Inbox {
    fn end(&self) {
        self.backlog.lock().ended = true;
        self.arrived.notify_one();
    }

    fn deliver(&self, session: &str, mut kind: EventKind) {
        let mut backlog = self.backlog.lock();
        if backlog.ended {
            return;
        }
        if backlog.bytes > LAG_BYTES {
            let stalled = backlog.stalled.get_or_insert_with(Instant::now).elapsed();
            if stalled >= PATIENCE || backlog.bytes > CUT_OFF_BYTES {
                *backlog = Backlog {
                    ended: true,
                    ..Backlog::default()
                };
                self.cut_off.cancel();
                return self.arrived.notify_one();
            }
            if matches!(kind, EventKind::Output { .. }) {
                if std::mem::replace(&mut backlog.lagged, true) {
                    return;
                }
                kind = EventKind::Lagged;
            }
        } else {
            backlog.lagged = false;
        }
        if matches!(kind, EventKind::WakeSourceState(_)) {
            backlog.state = Some((Event::now(session, kind), backlog.events.len()));
        } else {
            backlog.push(session, kind);
        }
        self.arrived.notify_one();
    }
}

impl Backlog {
    fn push(&mut self, session: &str, kind: EventKind) {
        if let EventKind::Output {
            run_id,
            offset,
            text,
            ..
        } = &kind
            && let Some((last, weight)) = self.events.back_mut()
            && let EventKind::Output {
                run_id: writer,
                offset: start,
                text: joined,
                ..
            } = &mut last.kind
            && (&*writer, *start + joined.len() as u64) == (run_id, *offset)
            && joined.len() < JOINED_OUTPUT_BYTES
        {
            joined.push_str(text);
            *weight += text.len();
            self.bytes += text.len();
            return;
        }
        let weight = 128
            + match &kind {
                EventKind::Output { text, .. } => text.len(),
                EventKind::CellEnd { cell, .. } => cell.weight(),
                EventKind::Notice { notice } => notice.cell.weight() + notice.content.len(),
                EventKind::Nudge { nudge, .. } => nudge.stack.as_ref().map_or(0, String::len),
                EventKind::WakeSourceState(status) => 256 * status.items.len(),
                _ => 0,
            };
        self.bytes += weight;
        self.events.push_back((Event::now(session, kind), weight));
    }

    /// When the rest ends, if this reader is having one.
    fn rest(&self, pace: Pace) -> Option<Instant> {
        self.rests_until
            .filter(|until| pace == Pace::Resting && !self.ended && *until > Instant::now())
    }

    fn pop(&mut self, pace: Pace) -> Option<Event> {
        let is_due = self.rest(pace).is_none();
        if let Some((event, _)) = self.state.take_if(|(_, ahead)| is_due && *ahead == 0) {
            if let EventKind::WakeSourceState(status) = &event.kind {
                let items = status.items.len().saturating_sub(ITEMS_WITHOUT_REST) as u32;
                self.rests_until = Some(Instant::now() + LONGEST_REST.min(REST_PER_ITEM * items));
            }
            return Some(event);
        }
        let (event, weight) = self.events.pop_front()?;
        if let Some((_, ahead)) = &mut self.state {
            *ahead = ahead.saturating_sub(1);
        }
        self.bytes -= weight;
        self.stalled = None;
        Some(event)
    }
}

impl Subscription {
    /// The next event; `None` once the manager has shut down or this subscriber was cut off.
    /// It is safe to cancel.
    pub async fn next(&self) -> Option<Event> {
        while self.ready().await {
            if let Some(event) = self.try_next() {
                return Some(event);
            }
        }
        None
    }

    /// Waits until an event is waiting, and leaves it there. False if there will be no more.
    pub async fn ready(&self) -> bool {
        self.ready_at(Pace::Eager).await
    }

    /// Like `ready`, for `try_next_paced`.
    #[doc(hidden)]
    pub async fn ready_paced(&self) -> bool {
        self.ready_at(Pace::Resting).await
    }

    async fn ready_at(&self, pace: Pace) -> bool {
        loop {
            let rest = {
                let backlog = self.inbox.backlog.lock();
                let rest = backlog.state.as_ref().map(|_| backlog.rest(pace));
                let is_waiting = !backlog.events.is_empty() || rest == Some(None);
                if is_waiting || backlog.ended {
                    return is_waiting;
                }
                rest.flatten()
            };
            let arrival = self.inbox.arrived.notified();
            match rest {
                Some(until) => _ = timeout_at(until, arrival).await,
                None => arrival.await,
            }
        }
    }

    /// The next event, if one is waiting.
    pub fn try_next(&self) -> Option<Event> {
        self.inbox.backlog.lock().pop(Pace::Eager)
    }

    /// Like `try_next`, but for a while after a long wake state it holds the next one back.
    #[doc(hidden)]
    pub fn try_next_paced(&self) -> Option<Event> {
        self.inbox.backlog.lock().pop(Pace::Resting)
    }

    /// Resolves when this subscriber is cut off for not reading.
    pub async fn cut_off(&self) {
        self.inbox.cut_off.cancelled().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.event_bus
            .inboxes
            .write()
            .retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
    }
}
