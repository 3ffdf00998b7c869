//! Takes what a kernel reports of a running cell. All of it is untrusted, so all of it is bounded.

use std::future::ready;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use cellkeep_kernel::{BoxFuture, CellSink, Display, JsonText, ToolInfo, limits};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Host;
use super::machine::Phase;
use super::record::Record;
use crate::limits::{
    ALL_ARGUMENT_BYTES, ALL_DISPLAY_BYTES, CELL_ARGUMENT_BYTES, RECORDED_TOOL_CALLS,
    UNACKNOWLEDGED_DISPLAY_BYTES,
};
use crate::view::display_bytes;
use crate::{ToolCall, ToolCallRecord, wording};

/// One permit a byte. Memory is the process's, so all of its managers share these.
static ALL_ARGUMENTS: Semaphore = Semaphore::const_new(ALL_ARGUMENT_BYTES);

pub(super) struct Sink {
    /// Gone once the cell settles, so that a kernel can change nothing after that, and keeps
    /// nothing alive.
    open: Mutex<Option<Open>>,
    closed: CancellationToken,
    /// One permit for each byte of arguments that this cell's calls may still hold.
    arguments: Arc<Semaphore>,
}

struct Open {
    record: Arc<Record>,
    session: Arc<dyn Host>,
    late_output: Tail,
    stderr: Tail,
    display_bytes: usize,
    displays_dropped: bool,
}

/// The end of a stream.
#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Tail {
    /// Returns all that is kept.
    fn add(&mut self, bytes: &[u8], limit: usize) -> String {
        self.bytes.extend(bytes);
        let excess = self.bytes.len().saturating_sub(limit);
        self.bytes.drain(..excess);
        self.is_cut |= excess > 0;
        let cut = if self.is_cut {
            "[... earlier bytes omitted ...]\n"
        } else {
            ""
        };
        format!("{cut}{}", String::from_utf8_lossy(&self.bytes))
    }
}

impl Sink {
    pub fn new(record: &Arc<Record>, session: &Arc<dyn Host>) -> Arc<Self> {
        let open = Open {
            record: record.clone(),
            session: session.clone(),
            late_output: Tail::default(),
            stderr: Tail::default(),
            display_bytes: 0,
            displays_dropped: false,
        };
        Arc::new(Self {
            open: Mutex::new(Some(open)),
            closed: CancellationToken::new(),
            arguments: Arc::new(Semaphore::new(CELL_ARGUMENT_BYTES)),
        })
    }

    /// Also cancels the host tool calls that are still under way.
    pub fn close(&self) {
        self.open.lock().take();
        self.closed.cancel();
    }

    /// The arguments count against both limits until the permits are dropped.
    fn reserve(
        &self,
        arguments: &JsonText,
    ) -> Result<(OwnedSemaphorePermit, SemaphorePermit<'static>), String> {
        let bytes = u32::try_from(arguments.as_str().len()).unwrap_or(u32::MAX);
        let refusal = |whose: &str, limit: usize| {
            format!(
                "The host tool calls of {whose} may have {} MiB of arguments under way. \
                 Wait for some to end, or pass a file instead.",
                limit >> 20
            )
        };
        let own = self.arguments.clone().try_acquire_many_owned(bytes);
        let own = own.map_err(|_| refusal("a cell", CELL_ARGUMENT_BYTES))?;
        let shared = ALL_ARGUMENTS.try_acquire_many(bytes);
        Ok((
            own,
            shared.map_err(|_| refusal("all cells", ALL_ARGUMENT_BYTES))?,
        ))
    }

    /// Takes something that shows the cell to be making progress.
    fn hear(&self, take: impl FnOnce(&mut Open)) {
        self.with(|open| {
            open.record.heard.send_replace(Instant::now());
            take(open);
        });
    }

    fn with<R>(&self, use_it: impl FnOnce(&mut Open) -> R) -> Option<R> {
        self.open.lock().as_mut().map(use_it)
    }
}

impl Open {
    /// Takes room for a display of this size, or gives the line that says why it is dropped.
    fn refusal_of_display(&self, bytes: usize) -> Option<String> {
        let total = self.display_bytes + bytes;
        if bytes > limits::DISPLAY_BYTES
            || total > limits::DISPLAYS_BYTES
            || self.record.shown.lock().displays.len() >= limits::DISPLAY_COUNT
        {
            return Some(wording::displays_dropped());
        }
        // Parsed, two displays of a few megabytes would pass this limit.
        let is_full = cellkeep_kernel::are_displays_kept_as_text()
            && total + self.session.unacknowledged_display_bytes() > UNACKNOWLEDGED_DISPLAY_BYTES;
        let (whose, limit) = if is_full {
            ("a session's", UNACKNOWLEDGED_DISPLAY_BYTES)
        } else if self.record.reserve_displays(bytes) {
            return None;
        } else {
            ("all sessions' live cells and", ALL_DISPLAY_BYTES)
        };
        Some(format!(
            "\n[Displays were dropped: {whose} unacknowledged notices may hold {} MiB of them. \
             Ack those notices.]\n",
            limit >> 20
        ))
    }

    fn write(&self, bytes: &[u8]) {
        self.record
            .output
            .lock()
            .write(bytes, |offset, text| self.record.emit_output(offset, text));
    }
}

impl CellSink for Sink {
    fn output(&self, bytes: &[u8]) {
        self.hear(|open| open.write(bytes));
    }

    fn error_output(&self, bytes: &[u8]) {
        self.hear(|open| {
            if open.record.shown.lock().stderr.is_none() {
                return open.write(bytes);
            }
            open.record.shown.lock().stderr = Some(open.stderr.add(bytes, limits::STDERR_BYTES));
        });
    }

    fn is_behind(&self) -> bool {
        let record = self.with(|open| open.record.clone());
        let record = record.filter(|record| record.output.lock().is_behind());
        record.is_some_and(|record| !matches!(record.phase(), Phase::Claimed { .. }))
    }

    fn late_output(&self, bytes: &[u8]) {
        self.with(|open| {
            let text = open.late_output.add(bytes, limits::LATE_OUTPUT_BYTES);
            open.record.shown.lock().late_output = Some(text).filter(|text| !text.is_empty());
        });
    }

    fn display(&self, display: Display) {
        let bytes = display_bytes(&display);
        self.hear(|open| match open.refusal_of_display(bytes) {
            None => {
                open.display_bytes += bytes;
                open.record.shown.lock().displays.push(display);
            }
            Some(why) => {
                if !std::mem::replace(&mut open.displays_dropped, true) {
                    open.write(why.as_bytes());
                }
            }
        });
    }

    fn phase(&self, title: &str) {
        self.hear(|open| open.record.shown.lock().phase = Some(wording::one_line(title, 200)));
    }

    fn no_checkpoint(&self, reason: &str) {
        self.with(|open| {
            open.record.shown.lock().no_checkpoint = Some(wording::one_line(reason, 500))
        });
    }

    fn tools(&self) -> Vec<ToolInfo> {
        self.with(|open| open.session.tools().list(&open.record.services.tools()))
            .unwrap_or_default()
    }

    fn call_tool(
        &self,
        name: &str,
        arguments: JsonText,
    ) -> BoxFuture<'static, Result<JsonText, String>> {
        let ended = || "The cell ended before the host tool answered.".to_owned();
        let owners = self.with(|open| (open.record.clone(), open.session.clone()));
        let Some((record, session)) = owners else {
            return ready(Err(ended())).boxed();
        };
        if record.phase().is_over() {
            // An error now would let a stopped cell catch it and go on; the interrupt comes instead.
            return self
                .closed
                .clone()
                .cancelled_owned()
                .map(move |()| Err(ended()))
                .boxed();
        }
        let mut request = ToolCall {
            session: record.session_name.clone(),
            cell_id: record.cell_id.clone(),
            run_id: record.run_id.clone(),
            name: wording::cut(name.to_owned(), 300),
            arguments,
        };
        let mut call = OpenCall::record(record.clone(), &request.name);
        let found = session
            .tools()
            .find(&record.services.tools(), &request.name);
        // A call that no host gets must not refresh the timeout.
        let tool = found.and_then(|tool| {
            let permits = self.reserve(&request.arguments)?;
            tool.check_text(&mut request.arguments)?;
            call.pause()?;
            Ok((tool, permits))
        });
        let answer = async move {
            let panicked = format!("The host tool {} panicked.", request.name);
            let (tool, _permits) = tool?;
            let answer = AssertUnwindSafe(tool.call_checked(request))
                .catch_unwind()
                .await;
            let answer = answer.unwrap_or(Err(panicked));
            call.finish(answer.is_ok());
            answer
        };
        let answer = self.closed.clone().run_until_cancelled_owned(answer);
        AbortOnDropHandle::new(record.services.runtime.spawn(answer))
            .map(move |answer| answer.ok().flatten().unwrap_or_else(|| Err(ended())))
            .boxed()
    }

    fn set_computing(&self, computing: bool) {
        self.with(|open| {
            let clock = &mut open.record.life.lock().clock;
            clock.set_computing(computing);
            if clock.open_calls() > 0 {
                open.record.changed.notify_one();
            }
        });
    }
}

/// A host tool call under way, with its entry in `toolCalls`.
struct OpenCall {
    record: Arc<Record>,
    entry: usize,
    started: Instant,
    pauses: bool,
    ok: bool,
}

impl OpenCall {
    fn record(record: Arc<Record>, name: &str) -> Self {
        let entry = record.with_shown(|cell| {
            let entry = cell.tool_calls.len();
            if entry < RECORDED_TOOL_CALLS {
                cell.tool_calls.push(ToolCallRecord {
                    name: name.to_owned(),
                    ok: false,
                    duration_ms: 0,
                });
            }
            entry
        });
        Self {
            record,
            entry,
            started: Instant::now(),
            pauses: false,
            ok: false,
        }
    }

    /// Pauses the cell's timeout until this is dropped.
    fn pause(&mut self) -> Result<(), String> {
        let clock = &mut self.record.life.lock().clock;
        if clock.open_calls() >= limits::OPEN_TOOL_CALLS {
            return Err(format!(
                "A cell may have {} host tool calls under way; use parallel() to pace them.",
                limits::OPEN_TOOL_CALLS
            ));
        }
        clock.open_call();
        self.pauses = true;
        self.record.changed.notify_one();
        Ok(())
    }

    fn finish(mut self, ok: bool) {
        self.ok = ok;
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if self.pauses {
            self.record.life.lock().clock.close_call();
            self.record.changed.notify_one();
        }
        let mut shown = self.record.shown.lock();
        if !shown.is_settled()
            && let Some(entry) = shown.tool_calls.get_mut(self.entry)
        {
            (entry.ok, entry.duration_ms) = (self.ok, self.started.elapsed().as_millis() as u64);
        }
    }
}
