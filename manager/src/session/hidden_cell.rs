//! Code that the manager itself runs in a kernel, for which no cell is recorded.

use std::future::ready;
use std::sync::Arc;

use cellkeep_kernel::{
    BoxFuture, CellRequest, CellSink, Display, JsonText, Language, ToolInfo, Turn, limits,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

const KEPT_BYTES: usize = 1 << 20;

/// No cell has begun, so there is none to show its output or to call a tool for.
#[derive(Default)]
pub(super) struct HiddenSink {
    tools: Vec<ToolInfo>,
    /// The end of what it wrote, which is all that a shell can say.
    last_words: Mutex<Vec<u8>>,
    /// What followed `at ` in the last phase that started so.
    pub place: Mutex<String>,
    /// Notified at each phase.
    pub moved: Notify,
}

/// `name` stands where a cell has its run id.
pub(super) fn request(
    name: &str,
    language: Language,
    code: String,
    tools: Vec<ToolInfo>,
) -> (CellRequest, Arc<HiddenSink>) {
    let bare = tools.iter().filter(|tool| tool.bare);
    let bare_tools = bare.map(|tool| tool.name.clone()).collect();
    let sink = Arc::new(HiddenSink {
        tools,
        ..HiddenSink::default()
    });
    let mut request = CellRequest::new(Turn(0), name.into(), language, code, false, sink.clone());
    request.bindings.bare_tools = bare_tools;
    (request, sink)
}

impl HiddenSink {
    /// The last `most` bytes of its output.
    pub fn last_words(&self, most: usize) -> String {
        let kept = self.last_words.lock();
        String::from_utf8_lossy(&kept[kept.len().saturating_sub(most)..]).into_owned()
    }
}

impl CellSink for HiddenSink {
    fn output(&self, bytes: &[u8]) {
        let mut kept = self.last_words.lock();
        kept.extend(bytes);
        if kept.len() > 2 * KEPT_BYTES {
            let excess = kept.len() - KEPT_BYTES;
            kept.drain(..excess);
        }
    }

    fn phase(&self, title: &str) {
        if let Some(place) = title.strip_prefix("at ") {
            *self.place.lock() = crate::wording::cut(place.into(), limits::TEXT_BYTES);
        }
        self.moved.notify_one();
    }

    fn late_output(&self, _: &[u8]) {}
    fn display(&self, _: Display) {}
    fn no_checkpoint(&self, _: &str) {}
    fn set_computing(&self, _: bool) {}

    fn tools(&self) -> Vec<ToolInfo> {
        self.tools.clone()
    }

    fn call_tool(&self, _: &str, _: JsonText) -> BoxFuture<'static, Result<JsonText, String>> {
        Box::pin(ready(Err(
            "Host tools can be called only by a cell, and not by `setup` or a save.".into(),
        )))
    }
}
