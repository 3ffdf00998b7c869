//! What a Jupyter kernel broadcasts, as a cell's output, displays, value and error.

use std::io::{self, Write};

use cellkeep_keeper::wire::FromKernel;
use serde_json::Value;

use crate::client::Message;
use crate::implementation::Implementation;
use crate::link;

/// The types that become displays, best first.
const IMAGES: [&str; 5] = [
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
    "image/svg+xml",
];
const DOCUMENTS: [&str; 5] = [
    "text/markdown",
    "text/html",
    "text/latex",
    "application/json",
    "application/pdf",
];
/// Of a value and of each part of an error, so that they fit a frame. The manager cuts further.
const TEXT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Stream {
    Output,
    Errors,
}

impl Stream {
    /// Blocks while the manager holds the cell back.
    pub fn write(self, bytes: &[u8]) {
        let _ = match self {
            Self::Output => (io::stdout().write_all(bytes)).and_then(|()| io::stdout().flush()),
            Self::Errors => io::stderr().write_all(bytes),
        };
    }

    fn write_line(self, text: &str) {
        self.write(format!("{}\n", text.trim_end_matches('\n')).as_bytes());
    }
}

pub fn remark(text: &str) {
    Stream::Errors.write_line(&format!("[cellkeep: {text}]"));
}

/// Without colour codes, or the underlining of a manual page.
pub fn plain(text: &str) -> String {
    anstream::adapter::strip_str(&text.replace("_\x08", "")).to_string()
}

/// Name, message and traceback.
pub type Error = (String, String, String);

pub fn frameless(name: &str, message: &str) -> Error {
    (name.into(), message.into(), format!("{name}: {message}"))
}

/// How a cell stands so far.
#[derive(Default)]
pub struct Results {
    pub value: Option<String>,
    pub error: Option<Error>,
    /// The value counts only if nothing is printed after it.
    value_is_tentative: bool,
}

impl Results {
    pub fn take(&mut self, message: &Message, implementation: Implementation) {
        let (content, bundle) = (&message.content, &message.content["data"]);
        let text = bundle["text/plain"].as_str();
        let has_image = IMAGES.iter().any(|kind| bundle.get(kind).is_some());
        match message.kind() {
            "stream" => {
                let stream = match content["name"] == "stderr" {
                    true => Stream::Errors,
                    false => Stream::Output,
                };
                self.print(stream, content["text"].as_str().unwrap_or_default());
            }
            "display_data"
                if implementation == Implementation::R && text.is_some() && !has_image =>
            {
                self.print_value();
                (self.value, self.value_is_tentative) = (text.map(bounded), true);
            }
            "execute_result" => {
                self.print_value();
                self.value = text.map(bounded);
                display(bundle);
            }
            "display_data" | "update_display_data" => {
                if let (false, Some(text)) = (display(bundle), text) {
                    self.print(Stream::Output, "");
                    Stream::Output.write_line(&plain(text));
                }
            }
            "error" => {
                self.print_error();
                self.error = Some(error(content));
            }
            _ => {}
        }
    }

    pub fn take_reply(&mut self, reply: &Value) {
        for page in payloads(reply, "page") {
            let text = page["data"]["text/plain"].as_str();
            text.inspect(|text| Stream::Output.write_line(&plain(text)));
        }
        if reply["status"] == "ok" {
            return self.print_error();
        }
        self.print_value();
        self.error
            .get_or_insert_with(|| match reply["status"].as_str() {
                Some("error") => error(reply),
                Some(_) => frameless("Aborted", "the kernel did not run the cell to its end"),
                None => frameless("KernelError", "the kernel's reply cannot be read"),
            });
    }

    pub fn print(&mut self, stream: Stream, text: &str) {
        if self.value_is_tentative {
            self.print_value();
        }
        stream.write(text.as_bytes());
    }

    /// For a value that will not be the cell's.
    pub fn print_value(&mut self) {
        (self.value.take()).inspect(|text| Stream::Output.write_line(text));
        self.value_is_tentative = false;
    }

    /// For an error that will not be the cell's.
    pub fn print_error(&mut self) {
        (self.error.take()).inspect(|(.., traceback)| Stream::Errors.write_line(traceback));
    }
}

pub fn payloads<'a>(reply: &'a Value, source: &str) -> impl Iterator<Item = &'a Value> {
    let all = reply["payload"].as_array().into_iter().flatten();
    all.filter(move |payload| payload["source"] == source)
}

/// False if the bundle has none of the types that are shown.
fn display(bundle: &Value) -> bool {
    let mut kinds = IMAGES.into_iter().chain(DOCUMENTS);
    let Some((kind, data)) = kinds.find_map(|kind| Some((kind, bundle.get(kind)?))) else {
        return false;
    };
    let is_markup = kind.starts_with("text/");
    let data = match data.as_str().filter(|_| kind != "application/json") {
        Some(text) if is_markup || kind.ends_with("+xml") => text.into(),
        Some(base64) => base64.split_ascii_whitespace().collect(),
        None => data.to_string(),
    };
    let text = bundle["text/plain"].as_str().filter(|_| is_markup);
    let sent = link::send(&FromKernel::Display {
        mime_type: kind.into(),
        data,
        text: text.map(bounded),
    });
    if sent.is_err() {
        remark(&format!("a display of {kind} was dropped: it is too large"));
    }
    true
}

fn error(content: &Value) -> Error {
    let field = |name: &str| content[name].as_str().map(bounded);
    // For a syntax error, Deno gives the whole report as the name.
    let name =
        field("ename").and_then(|name| Some(name.split(": ").next()?.lines().next()?.to_owned()));
    let name = name.unwrap_or("Error".into());
    let message = field("evalue").unwrap_or_default();
    let message = message
        .strip_prefix(&format!("{name}: "))
        .unwrap_or(&message);
    let lines = content["traceback"].as_array().into_iter().flatten();
    let lines: Vec<_> = lines.filter_map(Value::as_str).collect();
    match bounded(lines.join("\n").trim()) {
        traceback if traceback.is_empty() => frameless(&name, message.trim()),
        traceback => (name, message.trim().into(), traceback),
    }
}

fn bounded(text: &str) -> String {
    plain(&text[..text.floor_char_boundary(TEXT_BYTES)])
}
