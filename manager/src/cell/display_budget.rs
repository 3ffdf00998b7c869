//! The limit on the displays of all cells together.

use std::sync::atomic::Ordering;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::Record;
use crate::limits::ALL_DISPLAY_BYTES;
use crate::wording;

/// One permit a byte. Memory is the process's, so all of its managers share these.
static ALL_DISPLAYS: Semaphore = Semaphore::const_new(ALL_DISPLAY_BYTES);

/// What one cell's displays hold of the limit.
pub(super) type DisplayPermits = Vec<SemaphorePermit<'static>>;

impl Record {
    /// Takes room for `bytes` of displays, from old cells if need be. False if there is none.
    pub(super) fn reserve_displays(&self, bytes: usize) -> bool {
        if ALL_DISPLAYS.available_permits() < bytes {
            self.forget_oldest_displays();
        }
        let room = ALL_DISPLAYS.try_acquire_many(u32::try_from(bytes).unwrap_or(u32::MAX));
        room.map(|room| self.display_permits.lock().push(room))
            .is_ok()
    }

    pub fn forget_displays(&self) {
        self.with_shown(|cell| {
            cell.drop_json("it was forgotten, to make room for later cells");
            if !cell.displays.is_empty() {
                cell.displays = wording::forgotten_displays();
            }
        });
        self.display_permits.lock().clear();
    }

    fn forget_oldest_displays(&self) {
        let mut records = self.services.run_ids.records();
        records.retain(|record| {
            record.stage.borrow().done
                && !record.awaits_ack.load(Ordering::Relaxed)
                && !record.display_permits.lock().is_empty()
        });
        records.sort_by_key(|record| record.accepted);
        // It frees more than is needed now, so that this search is rare.
        let is_tight = || ALL_DISPLAYS.available_permits() < ALL_DISPLAY_BYTES / 8;
        for record in records.iter().take_while(|_| is_tight()) {
            record.forget_displays();
        }
    }
}
