//! The little that a driver must know of a kernel's language.

use cellkeep_kernel::CellRequest;

pub trait Dialect: Send {
    /// Turns a cell's bindings into code, for a kernel that reads none itself.
    fn inline_bindings(&self, _cell: &mut CellRequest) {}

    /// The dialect of a copy, if the kernel's guest can make one.
    fn for_copy(&self) -> Option<Box<dyn Dialect>> {
        None
    }

    /// Sees each cell as it starts.
    fn remember(&mut self, _run_id: String, _code: String) {}

    /// Hears of a source file that the kernel had to compile. The path is untrusted.
    fn note_compiled(&self, _path: String) {}

    /// Turns what the kernel's signal handler wrote about its stack into text for a model.
    fn explain_dump(&self, _dump: &str) -> Option<String> {
        None
    }

    /// Whether this process starts again by itself, so that a note need not name it.
    fn restarts_itself(&self, _command_line: &str) -> bool {
        false
    }

    /// What to call a process whose command line is ours, and would mean nothing to a model.
    fn name_of(&self, _command_line: &str) -> Option<&'static str> {
        None
    }
}
