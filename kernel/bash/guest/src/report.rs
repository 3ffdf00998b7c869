//! Reads what `prelude.bash` writes after each cell: the shell's state, then a line on the cell.

pub const STATE_MIB: usize = 16;
/// More than a report's last line needs.
const TAIL_BYTES: usize = 64;

pub struct Report {
    /// The cell that has ended, or `None` if the shell itself is ending.
    pub cell: Option<u64>,
    pub status: i32,
    /// A script that brings a new shell to the same state, unless that passes [`STATE_MIB`].
    pub state: Option<Vec<u8>>,
}

/// A NUL stands on either side of a report, so one that a stop cut short spoils no other.
#[derive(Default)]
pub struct ReportReader {
    unfinished: Vec<u8>,
    is_oversized: bool,
}

impl ReportReader {
    /// The reports that these bytes complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Report> {
        let mut reports = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == 0) {
            self.unfinished.extend(piece);
            if self.unfinished.len() > STATE_MIB << 20 {
                self.unfinished.drain(..self.unfinished.len() - TAIL_BYTES);
                self.is_oversized = true;
            }
            if self.unfinished.pop_if(|last| *last == 0).is_some() {
                reports.extend(std::mem::take(self).parse());
            }
        }
        reports
    }

    fn parse(self) -> Option<Report> {
        let last_line = self.unfinished.rsplit(|byte| *byte == b'\n').next()?;
        let fields = str::from_utf8(last_line).ok()?.strip_prefix("# ")?;
        let (cell, status) = fields.split_once(' ')?;
        Some(Report {
            cell: cell.parse().ok(),
            status: status.parse().ok()?,
            state: (!self.is_oversized).then_some(self.unfinished),
        })
    }
}
