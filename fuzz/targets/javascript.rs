//! What the JavaScript kernel reads in Rust.

#[path = "../../kernel/js/src"]
pub mod product {
    pub mod rewrite;
    pub mod typescript;
}
#[path = "../../kernel/js/src/callbacks/date_text.rs"]
mod date_text;

use self::date_text::to_iso;
use self::product::rewrite;
use self::product::typescript::strip;

/// Faults of the source itself, which are found only once it is JavaScript.
const LATE_ERRORS: [&str; 4] = [
    "Decorators",
    "Expected function name",
    "both imported and declared",
    "regular expression",
];

/// Stripping moves no line, and leaves JavaScript.
pub fn typescript(input: &[u8]) {
    let Ok(code) = str::from_utf8(input) else {
        return;
    };
    let lines = code.split('\n').count();
    match strip(code) {
        Err(error) => assert!(error.line <= lines),
        Ok(stripped) => {
            assert_eq!(stripped.split('\n').count(), lines);
            if let Err(error) = rewrite::parse(&stripped) {
                let is_late = LATE_ERRORS.iter().any(|it| error.message.contains(it));
                assert!(is_late, "{error:?} in {stripped:?}");
            }
        }
    }
}

/// The standard form of a date reads as itself.
pub fn dates(input: &[u8]) {
    if let Some(iso) = to_iso(input) {
        let local = iso.split('Z').next().unwrap();
        assert_eq!(to_iso(local.as_bytes()).as_deref(), Some(local));
    }
}
