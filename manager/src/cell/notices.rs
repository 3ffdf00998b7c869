//! Connects the notice queue to the store and to subscribers.

use std::sync::Arc;

use cellkeep_notify::{NoticeIndex, NoticeQueue, Publication, Publisher};

use super::{Record, Services};
use crate::Status;
use crate::events::EventKind;
use crate::store::Write;

pub(crate) type Notices = NoticeQueue<NoticePublisher>;

pub(crate) struct NoticePublisher(pub Arc<Services>);

impl Publisher for NoticePublisher {
    type Subject = Arc<Record>;

    fn store(&self, seq: u64, record: &Arc<Record>, publication: Publication<Self>) {
        self.0.commit(
            || Write::Cell(Box::new(record.saved_with_notice(seq))),
            move || drop(publication),
        );
    }

    fn published(&self, seq: u64, record: &Arc<Record>) {
        record.publish(seq);
    }

    fn changed(&self, session: &str, index: &NoticeIndex<Arc<Record>>) {
        self.0.event_bus.emit(session, |scope| {
            EventKind::WakeSourceState(wake_status(index, scope))
        });
    }
}

pub(crate) fn wake_status(index: &NoticeIndex<Arc<Record>>, scope: Option<&str>) -> Status {
    let items: Vec<_> = index
        .active(scope)
        .map(|record| record.status_item())
        .collect();
    Status {
        source: "cellkeep".into(),
        active_count: items.len(),
        pending_notices: index.pending_count(scope),
        items,
    }
}
