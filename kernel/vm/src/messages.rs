//! What the manager and a machine's agent say to each other. The manager numbers the kernels and
//! its questions, and the agent the tool calls and the connections.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cellkeep_keeper::wire::Answer;
use cellkeep_kernel::{
    CellError, Data, Ending, Installs, KernelState, Language, Policy, ToolInfo, Turn, Verdict,
    limits,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

const NOTE_CHARS: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    Ask {
        id: u64,
        kernel: u64,
        question: Question,
    },
    Answer {
        call: u64,
        answer: Answer,
    },
    /// A line from the gateway, for the running cell.
    Remark {
        kernel: u64,
        text: String,
    },
    Flow {
        connection: u64,
        flow: Flow,
    },
}

/// Each stands for the method of a kernel or its launcher, and its reply for that method's result.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Launch(Box<Launch>),
    Run(Box<Cell>),
    Interrupt(Turn),
    Stack(Turn),
    Send { turn: Turn, text: String, eof: bool },
    Census,
    Variables,
    Sweep,
    Shutdown,
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub language: Language,
    pub policy: Policy,
    pub python: Option<PathBuf>,
    pub rollback: bool,
    pub rollback_max_mb: u64,
    pub interrupt_grace: Option<Duration>,
    pub parallel_width: u32,
    pub splits_streams: bool,
    pub installs: Installs,
    /// The variables that lead to the gateway, if the kernel has any use for it.
    pub gateway: Option<Vec<(String, String)>>,
}

#[derive(Serialize, Deserialize)]
pub struct Cell {
    pub turn: Turn,
    pub run_id: String,
    pub language: Language,
    pub code: String,
    pub stdin: bool,
    /// Each value is JSON.
    pub inputs: Vec<(String, String)>,
    pub pickles: Vec<(String, String)>,
    pub bare_tools: Vec<String>,
    pub wants_json: bool,
    pub tools: Vec<ToolInfo>,
}

/// Untrusted: whoever has broken the machine's Linux can write any of these.
#[derive(Serialize, Deserialize)]
pub enum FromAgent {
    Reply {
        id: u64,
        reply: Box<RawValue>,
    },
    Report {
        kernel: u64,
        report: Report,
    },
    Call {
        kernel: u64,
        call: u64,
        name: String,
        arguments: String,
    },
    Abandon {
        call: u64,
    },
    /// A kernel's process has connected to its gateway's port.
    Connect {
        kernel: u64,
        connection: u64,
    },
    Flow {
        connection: u64,
        flow: Flow,
    },
}

/// Each stands for a method of the running cell's sink.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Output(Bytes),
    ErrorOutput(Bytes),
    LateOutput(Bytes),
    Display {
        mime_type: String,
        data: String,
        text: Option<String>,
    },
    Phase(String),
    NoCheckpoint(String),
}

#[derive(Serialize, Deserialize)]
pub enum Flow {
    /// No more is sent until this is `Taken`.
    Data(Bytes),
    Taken,
    Closed,
}

pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let decoded = BASE64_STANDARD.decode(String::deserialize(source)?);
        decoded.map(Self).map_err(serde::de::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Ending")]
enum EndingFields {
    Completed { value: Option<String> },
    Raised(CellError),
    Crashed(CellError),
    OutOfMemory(CellError),
    KernelGone(String),
}

#[derive(Serialize, Deserialize)]
pub struct ClaimedOutcome {
    #[serde(with = "EndingFields")]
    pub ending: Ending,
    pub verdict: ClaimedVerdict,
}

#[derive(Serialize, Deserialize)]
pub struct ClaimedVerdict {
    pub state: KernelState,
    note: Option<String>,
    exit_code: Option<i32>,
    /// The result as JSON, and whether the cell gave it to `finish`.
    data: Option<(Result<String, String>, bool)>,
}

impl From<Verdict> for ClaimedVerdict {
    fn from(verdict: Verdict) -> Self {
        let as_text = |data: Data| (data.json.map(|json| json.to_string()), data.is_finished);
        Self {
            state: verdict.state,
            note: verdict.note,
            exit_code: verdict.exit_code,
            data: verdict.data.map(as_text),
        }
    }
}

impl ClaimedVerdict {
    pub fn checked(self) -> Verdict {
        let mut verdict = Verdict::kept();
        (verdict.state, verdict.exit_code) = (self.state, self.exit_code);
        verdict.note = self.note.map(one_line);
        verdict.data = (self.data).map(|(json, is_finished)| {
            Data::new(
                json.map_err(one_line).as_deref().map_err(String::clone),
                is_finished,
            )
        });
        verdict
    }
}

/// The agent's words, fit to stand among ours.
pub fn one_line(text: String) -> String {
    let plain = |it: char| if it.is_control() { ' ' } else { it };
    text.chars().take(NOTE_CHARS).map(plain).collect()
}

pub fn bounded(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(limits::TEXT_BYTES));
    text
}
