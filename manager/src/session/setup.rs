//! Runs the `setup` setting's code in a kernel that has just started.

use cellkeep_kernel::{Ending, Kernel, Language, ToolInfo};

use super::hidden_cell;
use crate::{Error, Result, wording};

const REPORT_BYTES: usize = 2000;

/// Dropping the future leaves the kernel fit only to be dropped.
pub(super) async fn run(
    kernel: &mut dyn Kernel,
    language: Language,
    code: &str,
    tools: Vec<ToolInfo>,
) -> Result<()> {
    let (request, sink) = hidden_cell::request("setup", language, code.into(), tools);
    let report = match kernel.run(request).await.ending {
        Ending::Completed { .. } => return Ok(()),
        Ending::Raised(error) | Ending::Crashed(error) | Ending::OutOfMemory(error) => {
            error.traceback
        }
        Ending::KernelGone(why) => why,
    };
    let said = sink.last_words(REPORT_BYTES);
    let report = &report[report.ceil_char_boundary(report.len().saturating_sub(REPORT_BYTES))..];
    let mut message = String::new();
    wording::quote(
        &mut message,
        "The code in `setup` failed, so no cell can run:",
        &(said + report),
    );
    Err(Error::unavailable(message.trim_end()))
}
