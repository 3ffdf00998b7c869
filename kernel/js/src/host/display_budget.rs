//! Keeps a cell's displays within their limits.

use cellkeep_kernel::limits::{DISPLAY_BYTES, DISPLAY_COUNT, DISPLAYS_BYTES};

/// What a cell has displayed so far.
#[derive(Default)]
pub(crate) struct DisplayBudget {
    count: usize,
    bytes: usize,
    /// The latest reason for dropping one, which is not repeated.
    pub refusal: String,
}

impl DisplayBudget {
    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        if bytes > DISPLAY_BYTES {
            return Err(format!(
                "it is larger than {} MiB; write it to a file",
                DISPLAY_BYTES >> 20
            ));
        }
        if self.count == DISPLAY_COUNT || self.bytes + bytes > DISPLAYS_BYTES {
            let total = DISPLAYS_BYTES >> 20;
            return Err(format!(
                "a cell shows at most {DISPLAY_COUNT}, or {total} MiB"
            ));
        }
        self.count += 1;
        self.bytes += bytes;
        Ok(())
    }
}
