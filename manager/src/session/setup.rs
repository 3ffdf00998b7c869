//! Runs the `setup` setting's code in a kernel that has just started.

use std::future::ready;
use std::sync::Arc;

use cellkeep_kernel::{
    BoxFuture, CellRequest, CellSink, Display, Ending, JsonText, Kernel, Language, ToolInfo, Turn,
};
use parking_lot::Mutex;

use crate::{Error, Result, wording};

const REPORT_BYTES: usize = 2000;

/// No cell has begun, so there is none to show its output or to call a tool for.
struct SetupSink {
    tools: Vec<ToolInfo>,
    /// The end of what it wrote, which is all that a shell says of a failure.
    last_words: Mutex<Vec<u8>>,
}

/// Dropping the future leaves the kernel fit only to be dropped.
pub(super) async fn run(
    kernel: &mut dyn Kernel,
    language: Language,
    code: &str,
    tools: Vec<ToolInfo>,
) -> Result<()> {
    let bare = tools.iter().filter(|tool| tool.bare);
    let bare_tools = bare.map(|tool| tool.name.clone()).collect();
    let last_words = Mutex::default();
    let sink = Arc::new(SetupSink { tools, last_words });
    let mut request = CellRequest::new(
        Turn(0),
        "setup".into(),
        language,
        code.into(),
        false,
        sink.clone(),
    );
    request.bindings.bare_tools = bare_tools;
    let report = match kernel.run(request).await.ending {
        Ending::Completed { .. } => return Ok(()),
        Ending::Raised(error) | Ending::Crashed(error) | Ending::OutOfMemory(error) => {
            error.traceback
        }
        Ending::KernelGone(why) => why,
    };
    let said = String::from_utf8_lossy(&sink.last_words.lock()).into_owned();
    let report = &report[report.ceil_char_boundary(report.len().saturating_sub(REPORT_BYTES))..];
    let mut message = String::new();
    wording::quote(
        &mut message,
        "The code in `setup` failed, so no cell can run:",
        &(said + report),
    );
    Err(Error::unavailable(message.trim_end()))
}

impl CellSink for SetupSink {
    fn output(&self, bytes: &[u8]) {
        let mut kept = self.last_words.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(REPORT_BYTES);
        kept.drain(..excess);
    }

    fn late_output(&self, _: &[u8]) {}
    fn display(&self, _: Display) {}
    fn phase(&self, _: &str) {}
    fn no_checkpoint(&self, _: &str) {}
    fn set_computing(&self, _: bool) {}

    fn tools(&self) -> Vec<ToolInfo> {
        self.tools.clone()
    }

    fn call_tool(&self, _: &str, _: JsonText) -> BoxFuture<'static, Result<JsonText, String>> {
        Box::pin(ready(Err(
            "Host tools can be called only by a cell, and not by `setup`.".into(),
        )))
    }
}
