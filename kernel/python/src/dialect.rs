//! What the driver must know of Python: its processes, and the stacks that `faulthandler` writes.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;

use cellkeep_keeper::driver::Dialect;

/// Of earlier cells. The newest is kept whatever its size.
const REMEMBERED_BYTES: usize = 64 * 1024;
const LINE_CHARS: usize = 200;
/// Helpers of `multiprocessing` and joblib that start again by themselves.
const UNSEEN_HELPERS: &[&str] = &["resource_tracker", "multiprocessing.forkserver", "loky"];

#[derive(Default, Clone)]
pub struct PythonDialect {
    /// The code of the latest cells, since `faulthandler` knows only files and line numbers.
    cells: VecDeque<(String, Arc<str>)>,
    bytes: usize,
    on_compiled: Option<Arc<dyn Fn(String) + Send + Sync>>,
}

impl Dialect for PythonDialect {
    fn for_copy(&self) -> Option<Box<dyn Dialect>> {
        Some(Box::new(self.clone()))
    }

    fn remember(&mut self, run_id: String, code: String) {
        while self.bytes > REMEMBERED_BYTES {
            self.bytes -= self
                .cells
                .pop_front()
                .map_or(self.bytes, |cell| weight(&cell));
        }
        let cell = (run_id, code.into());
        self.bytes += weight(&cell);
        self.cells.push_back(cell);
    }

    fn note_compiled(&self, path: String) {
        if let Some(tell) = &self.on_compiled {
            tell(path);
        }
    }

    fn explain_dump(&self, dump: &str) -> Option<String> {
        let mut text = String::new();
        for (file, number, function) in dump.lines().rev().filter_map(frame) {
            if file.starts_with("<cellkeep>") {
                continue;
            }
            let _ = writeln!(text, "  File \"{file}\", line {number}, in {function}");
            if let Some(line) = self.line(file, number) {
                let _ = writeln!(text, "    {line}");
            }
        }
        (!text.is_empty()).then_some(text)
    }

    fn restarts_itself(&self, command_line: &str) -> bool {
        UNSEEN_HELPERS.iter().any(|it| command_line.contains(it))
    }

    fn name_of(&self, command_line: &str) -> Option<&'static str> {
        (command_line.contains(" cellkeep-zygote") || command_line.ends_with(" cellkeep-kernel"))
            .then_some("a forked Python worker")
    }
}

impl PythonDialect {
    /// One that passes on the path of each source that its kernel had to compile.
    pub fn telling(on_compiled: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self {
            on_compiled: Some(Arc::new(on_compiled)),
            ..Self::default()
        }
    }

    fn line(&self, file: &str, number: usize) -> Option<String> {
        let run_id = file.strip_prefix("<cell ")?.strip_suffix('>')?;
        let (_, code) = self.cells.iter().rfind(|(known, _)| known == run_id)?;
        let line = code.lines().nth(number.checked_sub(1)?)?;
        Some(line.trim().chars().take(LINE_CHARS).collect())
    }
}

fn weight(cell: &(String, Arc<str>)) -> usize {
    size_of_val(cell) + cell.0.len() + cell.1.len()
}

/// Reads `  File "FILE", line NUMBER in FUNCTION`.
fn frame(line: &str) -> Option<(&str, usize, &str)> {
    let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(" in ")?;
    Some((file, number.parse().ok()?, function))
}
