//! The JSON that kernels send, and that the store gives back.

#[path = "../../manager/src/deep_json.rs"]
mod deep_json;

use cellkeep_kernel::JsonText;
use serde_json::Value;

use self::deep_json::parse_deep;

/// Each reader agrees with serde_json, and what one of them takes can be read again.
pub fn json(input: &[u8]) {
    let tree = serde_json::from_slice::<Value>(input).ok();
    let copy = JsonText::new(input).ok();
    assert_eq!(
        copy.map(|it| serde_json::from_str(it.as_str()).unwrap()),
        tree
    );

    let deep = parse_deep::<Value>(input).ok();
    assert!(tree.is_none() || deep == tree);

    let text = String::from_utf8_lossy(input);
    let Ok(mut exact) = JsonText::exact(&text) else {
        return assert_eq!(tree, None);
    };
    assert!(!exact.as_str().contains('\n'));
    assert_eq!(JsonText::exact(exact.as_str()).unwrap(), exact);
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        assert_eq!(exact.as_str(), text);
    }
    let parsed = exact.parse().unwrap();
    // A number of over 300 digits is cut.
    assert!(text.len() > 300 || tree.is_none_or(|tree| tree == parsed));
    exact.match_tree(parsed.clone());
    assert_eq!(exact.parse().unwrap(), parsed);
}
