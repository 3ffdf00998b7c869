//! What a Jupyter kernel sends, and what its kernelspec says.

#[path = "../../kernel/jupyter/guest/src"]
pub mod product {
    pub mod implementation;
    pub mod outputs;
}
#[path = "../../kernel/jupyter/src/kernelspec.rs"]
mod kernelspec;

use serde_json::Value;

use self::kernelspec::substitute;
use self::product::implementation::Implementation;
use self::product::outputs::Results;

pub mod client {
    pub struct Message {
        pub content: serde_json::Value,
    }

    impl Message {
        pub fn kind(&self) -> &str {
            self.content["kind"].as_str().unwrap_or_default()
        }
    }
}

pub mod link {
    pub use cellkeep_keeper::wire::encode as send;
}

/// Each line is a message, and the last is the reply. A cell has an error unless that says `ok`.
pub fn outputs(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut messages: Vec<Value> = text.lines().flat_map(serde_json::from_str).collect();
    let reply = messages.pop().unwrap_or_default();
    let mut results = Results::default();
    for content in messages {
        results.take(&client::Message { content }, Implementation::of(&reply));
    }
    results.take_reply(&reply);
    assert_eq!(results.error.is_none(), reply["status"] == "ok");
    let error = (results.error.into_iter()).flat_map(<[String; 3]>::from);
    for shown in error.chain(results.value) {
        assert!(!str::from_utf8(shown.as_bytes()).unwrap().contains('\x1b'));
    }
}

/// Any text can be quoted, and a value is not looked into.
pub fn kernelspec_variables(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let variables = [("A".into(), text.to_string())];
    assert_eq!(substitute(&text, &[]), text.replace("$$", "$"));
    assert_eq!(substitute(&text.replace('$', "$$"), &variables), text);
    let after = substitute(&text, &variables);
    assert_eq!(
        substitute(&format!("$A-${{A}}{text}"), &variables),
        format!("{text}-{text}{after}")
    );
}
