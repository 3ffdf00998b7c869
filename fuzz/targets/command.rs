//! What the command reads from its flags, and from MCP's peers.

#[path = "../../src"]
mod product {
    pub mod config {
        pub mod duration;
    }
    pub mod mcp_transport {
        pub mod envelopes;
        pub mod repair;
    }
}

use std::time::Duration;

use serde_json::Value;

use self::product::config::duration;
use self::product::mcp_transport::envelopes::Scanner;
use self::product::mcp_transport::repair::repair;

pub mod model {
    pub type RequestId = serde_json::Value;
}

pub struct Settings {
    pub message: String,
}

impl Settings {
    pub fn seconds(_: &str, _: f64) -> Result<Duration, Self> {
        unreachable!("the range of a time is the manager's to check")
    }
}

/// A number keeps its value with any unit.
pub fn durations(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let plain = duration::parse(&text);
    if let Some(number) = text.parse::<f64>().ok().filter(|it| !it.is_nan()) {
        assert_eq!(plain, Some(number));
        for (unit, seconds) in [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)] {
            assert_eq!(
                duration::parse(&format!("{text}{unit}")),
                Some(number * seconds)
            );
        }
    }
}

/// Good JSON is not repaired. The scanner agrees with a parser, however the line is cut.
pub fn mcp_lines(input: &[u8]) {
    let scan = |pieces: std::slice::Chunks<u8>| {
        let mut scanner = Scanner::default();
        pieces.for_each(|piece| scanner.feed(piece));
        let envelopes = scanner.envelopes.into_iter();
        envelopes
            .map(|it| (it.has_id, it.has_method, it.id))
            .collect::<Vec<_>>()
    };
    let [whole, others @ ..] = crate::cuts(input).map(scan);
    assert!(others.iter().all(|other| *other == whole));

    let repaired = repair(input);
    if serde_json::from_slice::<Value>(input).is_ok() {
        assert_eq!(repaired.as_bytes(), input.trim_ascii());
    }
    if let Ok(Value::Object(message)) = serde_json::from_str(&repaired) {
        let line = serde_json::to_vec_pretty(&message).unwrap();
        let [(has_id, has_method, id)] = &scan(line.chunks(usize::MAX))[..] else {
            panic!("an object is one message");
        };
        assert_eq!(
            [*has_id, *has_method],
            ["id", "method"].map(|it| message.contains_key(it))
        );
        let is_usable = |id: &&Value| (id.is_string() || id.is_i64()) && id.to_string().len() < 200;
        if let Some(written) = message.get("id").filter(is_usable) {
            assert_eq!(id.as_ref(), Some(written));
        }
    }
}
