//! Changes to source text that leave every line where it was.

use std::borrow::Cow;

use oxc_span::Span;

/// The binding through which rewritten code reaches `prelude/scope.js`.
pub(super) const RUNTIME: &str = "__cellkeep";

#[derive(Debug)]
pub(crate) struct Edit {
    span: Span,
    /// Holds no line break.
    text: String,
}

impl Edit {
    pub(crate) fn replace(span: Span, text: impl Into<String>) -> Self {
        Self {
            span,
            text: text.into(),
        }
    }

    pub(crate) fn insert(offset: u32, text: impl Into<String>) -> Self {
        Self::replace(Span::empty(offset), text)
    }
}

/// Applies edits that do not overlap. Insertions at one offset keep their order.
pub(crate) fn apply<'a>(code: &'a str, mut edits: Vec<&Edit>) -> Cow<'a, str> {
    if edits.is_empty() {
        return Cow::Borrowed(code);
    }
    edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
    let mut script = String::with_capacity(code.len() + 64);
    let mut copied = 0;
    for edit in edits {
        script.push_str(&code[copied..edit.span.start as usize]);
        script.push_str(&edit.text);
        // What follows keeps its line and, unless the new text is the longer, its column.
        let mut written = edit.text.chars().count();
        for (index, line) in edit.span.source_text(code).split('\n').enumerate() {
            if index > 0 {
                script.push('\n');
                written = 0;
            }
            script.extend(line.chars().skip(written).map(|_| ' '));
        }
        copied = edit.span.end as usize;
    }
    script.push_str(&code[copied..]);
    Cow::Owned(script)
}
