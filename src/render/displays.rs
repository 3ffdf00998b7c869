//! Which of a cell's displays are worth showing, and as what text.

use std::borrow::Cow;

use cellkeep::{Cell, Display};

/// Long texts are cut in different places, so only this much of them is compared.
const COMPARED_CHARS: usize = 1000;

/// The displays but for the value's own markup, which says the same at many times the length.
pub fn beside_value(cell: &Cell) -> impl Iterator<Item = &Display> {
    let start = |text: &String| text.chars().take(COMPARED_CHARS).collect::<String>();
    let value = cell.value.as_ref().map(start);
    let is_value = |it: &Display| value.is_some() && it.text.as_ref().map(start) == value;
    let repeat = cell.displays.iter().rposition(is_value);
    let numbered = cell.displays.iter().enumerate();
    numbered.filter_map(move |(index, display)| (Some(index) != repeat).then_some(display))
}

/// `None` for an image, for data, and for HTML that has no other form.
pub fn as_text(display: &Display) -> Option<Cow<'_, str>> {
    match (display.mime_type.as_str(), &display.text) {
        (_, Some(text)) => Some(text.into()),
        ("text/html", _) => None,
        (other, _) if other.starts_with("text/") => display.data.as_str().map(Cow::from),
        _ => None,
    }
}
