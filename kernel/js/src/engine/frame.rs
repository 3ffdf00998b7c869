//! One call of a stack.

/// What the engine calls a script's top level.
pub(crate) const TOP_LEVEL: &str = "<eval>";

/// Lines and columns count from 1.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl Frame {
    pub fn is_top_level(&self) -> bool {
        self.function == TOP_LEVEL
    }
}
