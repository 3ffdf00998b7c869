//! What a driver does with each message from the keeper and from the kernel.

use std::time::Duration;

use cellkeep_kernel::{CellSink, Census, Data, Display, Usage};
use serde_json::Value;

use super::{Driver, StartError, ending, host_pid, notes};
use crate::wire::{Answer, FromKeeper, FromKernel};

impl Driver {
    pub(super) fn hear_keeper(&mut self, message: FromKeeper) {
        match message {
            FromKeeper::Refused(why) if self.phase.is_copying() => self.fail_to_copy(why),
            FromKeeper::Refused(why) => self.fail_to_start(StartError::Refused(why)),
            FromKeeper::Copied {
                after,
                sentences,
                processes,
            } => self.on_copied(after, &sentences, processes),
            FromKeeper::Handle => self.keeper_pidfd = self.keeper.take_descriptor().map(Into::into),
            FromKeeper::Listener => self.on_listener(),
            FromKeeper::Socket { is_attached } => self.on_socket(is_attached),
            FromKeeper::Interrupted { was_late } => self.on_interrupted(was_late),
            FromKeeper::NotStarted => self.on_not_started(),
            FromKeeper::Swept { clean } => self.on_swept(clean),
            FromKeeper::Died(death) => self.on_death(death),
            FromKeeper::CheckpointDropped => {
                self.note_no_checkpoint("it was dropped to keep the kernel under memoryMb".into());
            }
            FromKeeper::ChildrenKilled(limit) => {
                let why = notes::excess(limit, self.limits);
                self.remark(&format!("the kernel's child processes were killed {why}"));
            }
            FromKeeper::WritesStopped(why) => {
                self.remark(&format!("{why}; no file can be written until some go"));
            }
            FromKeeper::Dump(dump) => match self.dialect.explain_dump(&dump) {
                Some(stack) => self.report_stack(&stack),
                None => self.stack_replies.clear(),
            },
            FromKeeper::Usage {
                cpu_ms,
                memory_bytes,
                processes,
                kernel,
            } => {
                let census = Census {
                    usage: Usage::new(Duration::from_millis(cpu_ms), memory_bytes),
                    processes,
                    pid: (self.keeper_pidfd.as_ref().zip(kernel))
                        .and_then(|(keeper, kernel)| host_pid::of_child(keeper, kernel)),
                };
                for reply in self.usage_replies.drain(..) {
                    let _ = reply.send(census);
                }
            }
            FromKeeper::Cleared(outcome) => {
                if let Some(reply) = self.sweep_replies.pop_front() {
                    let _ = reply.send(outcome);
                }
            }
        }
    }

    pub(super) fn hear_kernel(&mut self, message: FromKernel) {
        let sink = self.cell.sink.as_deref();
        match message {
            FromKernel::Done { cell, .. } | FromKernel::Unwound { cell, .. }
                if cell <= self.skipped => {}
            FromKernel::Ready => self.on_ready(),
            FromKernel::Done {
                cell,
                value,
                error,
                exit_code,
            } => self.on_done(cell, ending(value, error), exit_code),
            FromKernel::Unwound { clean, .. } => self.on_unwound(clean),
            FromKernel::Restored {
                sentences,
                children,
            } => self.on_restored(&sentences, children),
            FromKernel::NoCheckpoint(reason) => self.note_no_checkpoint(reason),
            FromKernel::Checkpointed(outcome) => self.on_checkpointed(outcome),
            FromKernel::Stack(stack) => self.report_stack(&stack),
            FromKernel::Phase(title) => sink.into_iter().for_each(|sink| sink.phase(&title)),
            FromKernel::Compiled(path) => self.dialect.note_compiled(path),
            FromKernel::Display {
                mime_type,
                data,
                text,
            } => {
                if let Some(sink) = sink {
                    let mut display = display(mime_type, data);
                    display.text = text;
                    sink.display(display);
                }
            }
            FromKernel::ListTools { id } => {
                let tools = sink.map(CellSink::tools).unwrap_or_default();
                let json = serde_json::to_string(&tools).unwrap_or_default();
                self.answer(id, Answer::Json(json));
            }
            FromKernel::CallTool {
                id,
                name,
                arguments,
            } => self.call_tool(id, &name, &arguments),
            FromKernel::Variables(json) => {
                for reply in self.variables_replies.drain(..) {
                    let _ = reply.send(json.clone());
                }
            }
            FromKernel::Data { json, is_finished } => {
                self.cell.data = Some(Data::new(
                    json.as_deref().map_err(String::clone),
                    is_finished,
                ));
            }
            FromKernel::Abandon { id } => self.calls.cancel(id),
        }
    }

    fn note_no_checkpoint(&mut self, reason: String) {
        if let Some(sink) = &self.cell.sink {
            sink.no_checkpoint(self.cell.no_checkpoint.insert(notes::printable(&reason)));
        }
    }

    fn report_stack(&mut self, stack: &str) {
        self.stack_deadline = None;
        let stack = &stack[..stack.floor_char_boundary(cellkeep_kernel::limits::TEXT_BYTES)];
        for reply in self.stack_replies.drain(..) {
            let _ = reply.send(stack.into());
        }
    }
}

/// What a kernel sent as a display's data, which is untrusted.
pub fn display(mime_type: String, data: String) -> Display {
    if mime_type != "application/json" {
        return Display::new(mime_type, Value::String(data));
    }
    // Parsed, JSON takes many times its size, so what the manager would drop is left as text.
    let fits = data.len() <= cellkeep_kernel::limits::DISPLAY_BYTES;
    let json = fits.then(|| Display::json(data.as_bytes())).flatten();
    json.unwrap_or_else(|| Display::new("text/plain", Value::String(data)))
}
