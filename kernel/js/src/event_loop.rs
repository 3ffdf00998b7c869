//! Runs one cell: its code, then the event loop until its value is known.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use cellkeep_kernel::limits::TEXT_BYTES;
use cellkeep_kernel::{Bindings, CellError, Ending, Language};
use wasmtime::{Result, bail};

use crate::engine::{Completion, Frame, Owner, PromiseState, Value};
use crate::host::Js;
use crate::host::interrupt_state::Killed;
use crate::host::pending_calls::{Answer, Reply, Waiter};
use crate::prelude::{self, Entries};
use crate::threads::cell_control::CellControl;
use crate::{requests, rewrite, tool_calls, traceback, typescript};

/// A rejection may get its handler after an `await`, so strays are reported when the cell ends,
/// or when this many have piled up.
const STRAY_BATCH: usize = 100;
/// How long a cell that has its result waits for tool calls and requests that are still open.
const LINGER: Duration = Duration::from_secs(1);
/// When a stopped cell has queued more jobs than can be dropped in this time, it is rolled back.
const WIND_DOWN_PATIENCE: Duration = Duration::from_secs(2);
const CUT_MARK: &str = "… [cut]";
const DEADLOCK: &str = "the cell awaits a promise that nothing can settle: no timer, request or \
                        tool call is pending. Variables are kept.";

/// Why the event loop leaves a cell early.
enum Halt {
    /// It was stopped, or called `finish` or `process.exit`.
    Stopped,
    Trapped(wasmtime::Error),
}

impl From<wasmtime::Error> for Halt {
    fn from(trap: wasmtime::Error) -> Self {
        Self::Trapped(trap)
    }
}

type Step<T> = std::result::Result<T, Halt>;

pub(crate) struct EventLoop<'a> {
    js: Js<'a>,
    entries: Entries,
    control: Arc<CellControl>,
    owner: Owner,
    /// References that are freed when the cell ends, however it does.
    held: Vec<Value>,
    /// The prelude has been told of the cell's declarations, and not yet how it ended.
    has_declared: bool,
}

impl<'a> EventLoop<'a> {
    pub fn new(js: Js<'a>, entries: Entries, control: Arc<CellControl>, owner: Owner) -> Self {
        Self {
            js,
            entries,
            control,
            owner,
            held: Vec::new(),
            has_declared: false,
        }
    }

    /// `None` if the cell was stopped and its state kept.
    pub fn run(
        mut self,
        code: &str,
        language: Language,
        file: &str,
        bindings: Option<&Bindings>,
    ) -> Result<Option<Ending>> {
        let ending = match self.evaluate(code, language, file, bindings) {
            Ok(ending) => Some(ending),
            Err(Halt::Trapped(trap)) => return Err(trap),
            Err(Halt::Stopped) => {
                self.wind_down()?;
                self.control.stop().is_none().then(|| self.early_ending())
            }
        };
        let closed = self.js.call(self.entries.tidy, &[])?;
        self.js.discard(closed)?;
        for value in std::mem::take(&mut self.held) {
            self.js.free(value)?;
        }
        Ok(ending)
    }

    fn early_ending(&mut self) -> Ending {
        match self.js.host().cell.as_ref().and_then(|cell| cell.exit_code) {
            None | Some(0) => Ending::Completed { value: None },
            Some(code) => {
                let message = format!("the cell called process.exit({code}). Variables are kept.");
                Ending::Raised(CellError::frameless("ProcessExit", &message))
            }
        }
    }

    fn evaluate(
        &mut self,
        code: &str,
        language: Language,
        file: &str,
        bindings: Option<&Bindings>,
    ) -> Step<Ending> {
        self.check_stop()?;
        if let Some(bindings) = bindings {
            let json = self
                .js
                .new_string(&serde_json::to_string(bindings).unwrap_or_default())?;
            self.held.push(json);
            if let Err(thrown) = self.call(self.entries.bind, &[json])? {
                return self.describe(thrown).map(Ending::Raised);
            }
        }
        let stripped = (language == Language::TypeScript).then(|| typescript::strip(code));
        let stripped = match stripped.transpose() {
            Ok(stripped) => stripped,
            Err(error) => return Ok(Ending::Raised(self.syntax_error(error, file))),
        };
        let parsed = match rewrite::parse(stripped.as_deref().unwrap_or(code)) {
            Ok(parsed) => parsed,
            Err(error) => return Ok(Ending::Raised(self.syntax_error(error, file))),
        };
        prelude::prepare_for(&mut self.js, code)?;
        let start = Instant::now();
        while self.fire_timer(start)? {}

        let answer = match parsed.declarations() {
            Some(declarations) => match self.declare(&declarations)? {
                Ok(answer) => answer,
                Err(thrown) => return self.describe(thrown).map(Ending::Raised),
            },
            None => String::new(),
        };
        let script = parsed.script(&answer);
        self.js.host().handles.timers.start_task();
        let started = self.enter(self.owner, |js| js.eval_cell(&script, file))?;
        let result = self.result_of(started)?;
        self.run_jobs()?;
        self.settle(matches!(result, Some(Ok(_))))?;

        let ending = match result {
            Some(Ok(value)) => {
                if bindings.is_some_and(|it| it.wants_json) {
                    let _sent = self.call(self.entries.send_data, &[value])?;
                }
                Ending::Completed {
                    value: self.show(value)?,
                }
            }
            Some(Err(thrown)) => Ending::Raised(self.describe(thrown)?),
            None => {
                let frames = traceback::waiting_frames(&mut self.js);
                // The rest of a failed cell must not run if a later one settles what it awaits.
                let (Ok(promise) | Err(promise)) = started;
                self.js.heap().set_owner(promise, Owner::NOBODY);
                Ending::Raised(error_at("DeadlockError", DEADLOCK, &frames))
            }
        };
        self.run_jobs()?;
        self.finish_calls()?;
        self.report_strays()?;
        self.note_pending_work();
        Ok(ending)
    }

    /// Node would wait for them, so without a word their work would seem to be lost.
    fn note_pending_work(&mut self) {
        let requests = self.own_requests().count();
        let host = self.js.host();
        let timers = host.handles.timers.referenced_by(self.owner);
        for (count, what) in [
            (requests, "requests left pending, which go on"),
            (timers, "timers left pending, which fire"),
        ] {
            if count > 0 {
                host.print(format!("[{what} only during a later cell: {count}]\n").as_bytes());
            }
        }
    }

    fn own_requests(&mut self) -> impl Iterator<Item = Owner> {
        let owner = self.owner;
        (self.js.host().handles.requests.owners()).filter(move |it| *it == owner)
    }

    /// A forgotten `await` should not cost a quick call, nor a lost race hold the cell for long.
    fn finish_calls(&mut self) -> Step<()> {
        let deadline = Instant::now() + LINGER;
        let waker = Waker::from(self.control.clone());
        while !self.js.host().handles.tool_calls.is_empty() || self.own_requests().next().is_some()
        {
            self.check_stop()?;
            if Instant::now() >= deadline {
                break;
            }
            if !self.deliver_answers(&waker)? {
                self.sleep(Some(deadline));
            }
        }
        let host = self.js.host();
        let open = host.handles.tool_calls.len();
        if open > 0 {
            let note =
                format!("[host tool calls cancelled, as the cell did not await them: {open}]\n");
            host.print(note.as_bytes());
            self.held.extend(tool_calls::cancel_all(host));
        }
        Ok(())
    }

    fn sleep(&mut self, deadline: Option<Instant>) {
        if self.control.wants_stack() {
            let stack = traceback::waiting_stack(&mut self.js);
            self.control.answer_stack(&stack);
        }
        if let Some(cell) = &mut self.js.host().cell {
            cell.sink.set_computing(false);
            cell.interrupts.share.rest(deadline);
            cell.sink.set_computing(true);
        }
    }

    /// The cell's value or what it threw, held; `None` for a deadlock.
    fn result_of(&mut self, started: Completion) -> Step<Option<Completion>> {
        let promise = match self.hold(started) {
            Ok(promise) => promise,
            thrown => return Ok(Some(thrown)),
        };
        let wrapper = match self.wait_for(promise)? {
            Some(Ok(wrapper)) => wrapper,
            Some(Err(thrown)) => match self.call(self.entries.returned, &[thrown])? {
                Ok(wrapper) if wrapper != Value::UNDEFINED => wrapper,
                _ => return Ok(Some(Err(thrown))),
            },
            None => return Ok(None),
        };
        let value = self.enter(self.owner, |js| js.try_get(wrapper, "value"))?;
        match self.hold(value) {
            Ok(value) if self.js.promise_state(value)?.is_some() => self.wait_for(value),
            result => Ok(Some(result)),
        }
    }

    /// The event loop.
    fn wait_for(&mut self, promise: Value) -> Step<Option<Completion>> {
        self.js.mark_handled(promise)?;
        let forgiven = self.js.host().handles.rejections.remove(promise);
        self.js.free(forgiven.unwrap_or(Value::UNDEFINED))?;
        let waker = Waker::from(self.control.clone());
        loop {
            self.run_jobs()?;
            let state = self.js.promise_state(promise)?;
            if state != Some(PromiseState::Pending) {
                let result = self.js.promise_result(promise)?;
                return Ok(Some(self.hold(match state {
                    Some(PromiseState::Rejected) => Err(result),
                    _ => Ok(result),
                })));
            }
            if self.js.host().handles.rejections.len() >= STRAY_BATCH {
                self.report_strays()?;
                continue;
            }
            // No kind of event may starve another.
            if self.deliver_answers(&waker)? | self.fire_timer(Instant::now())? {
                continue;
            }
            let handles = &self.js.host().handles;
            let next_timer = handles.timers.next_due();
            if next_timer.is_none() && handles.tool_calls.is_empty() && handles.requests.is_empty()
            {
                return Ok(None);
            }
            self.sleep(next_timer);
        }
    }

    fn fire_timer(&mut self, time: Instant) -> Step<bool> {
        self.check_stop()?;
        let Some(timer) = self.js.host().handles.timers.take_due(time) else {
            return Ok(false);
        };
        if timer.repeats {
            self.js.duplicate(timer.callback);
        }
        let result = self.run_as(timer.owner, |js| js.call(timer.callback, &[]))?;
        self.js.free(timer.callback)?;
        self.end_task(result)?;
        self.run_jobs().map(|()| true)
    }

    /// Delivers at most one from a host tool and one from the network.
    fn deliver_answers(&mut self, waker: &Waker) -> Step<bool> {
        let mut delivered = false;
        for take in [tool_calls::take_answered, requests::take_answered] {
            if let Some((waiter, answer)) = take(&mut self.js, waker)? {
                self.deliver(waiter, answer)?;
                delivered = true;
            }
        }
        Ok(delivered)
    }

    fn deliver(&mut self, Waiter { settle, owner }: Waiter, answer: Answer) -> Step<()> {
        let succeeded = Value::bool(answer.is_ok());
        let reply = match answer {
            Ok(Reply::Text(text)) | Err(text) => self.js.new_string(&text)?,
            Ok(Reply::Bytes(bytes)) => self.js.new_bytes(&bytes)?,
            Ok(Reply::End) => Value::UNDEFINED,
        };
        self.js.host().handles.timers.start_task();
        let result = self.run_as(owner, |js| js.call(settle, &[succeeded, reply]))?;
        self.js.free(settle)?;
        self.js.free(reply)?;
        self.end_task(result)?;
        self.run_jobs()
    }

    /// Drains the microtask queue.
    fn run_jobs(&mut self) -> Step<()> {
        self.check_stop()?;
        while let Some(result) = self.run_job()? {
            self.end_task(result)?;
        }
        Ok(())
    }

    /// Runs the next job, or drops it if its cell has ended. `None` if there is none.
    fn run_job(&mut self) -> Result<Option<Completion>> {
        let Some(job) = self.js.heap().next_job() else {
            return Ok(None);
        };
        let owner = job.owner.unwrap_or(self.owner);
        if !self.js.host().has_ended(owner) {
            return self.run_as(owner, Js::run_job).map(Some);
        }
        self.js.heap().disarm(&job);
        if let Some(cell) = &mut self.js.host().cell {
            cell.interrupts.restart_cpu_grace();
        }
        self.js.run_job().map(Some)
    }

    /// What a timer or a job throws is printed, and fails nothing.
    fn end_task(&mut self, result: Completion) -> Step<()> {
        let reported = match result {
            Ok(_) => self.check_stop(),
            Err(thrown) => self.report(thrown, Value::bool(false)),
        };
        if !matches!(reported, Err(Halt::Trapped(_))) {
            self.js.discard(result)?;
        }
        reported
    }

    fn report(&mut self, thrown: Value, is_rejection: Value) -> Step<()> {
        let report = self.entries.report;
        let result = self.enter(self.owner, |js| js.call(report, &[thrown, is_rejection]))?;
        Ok(self.js.discard(result)?)
    }

    fn report_strays(&mut self) -> Step<()> {
        let first = self.held.len();
        self.held.extend(self.js.host().handles.rejections.take());
        for index in first..self.held.len() {
            let promise = self.held[index];
            let owner = self.js.heap().owner(promise);
            if !owner.is_some_and(|owner| self.js.host().has_ended(owner)) {
                let reason = self.js.promise_result(promise)?;
                self.held.push(reason);
                self.report(reason, Value::bool(true))?;
            }
        }
        for value in self.held.split_off(first) {
            self.js.free(value)?;
        }
        Ok(())
    }

    /// Ends all of a stopped cell's work. Jobs of earlier cells still run.
    fn wind_down(&mut self) -> Result<()> {
        self.js.host().ended.insert(self.owner);
        self.js.clear_exception()?;
        self.settle(false)?;
        let start = Instant::now();
        while let Some(result) = self.run_job()? {
            self.js.discard(result)?;
            self.js.clear_exception()?;
            if self.js.host().memory.can_roll_back && start.elapsed() > WIND_DOWN_PATIENCE {
                bail!(Killed);
            }
        }
        Ok(())
    }

    /// Frees the cell's top-level names for it to declare. Gives the rewrite's answer.
    fn declare(&mut self, declarations: &str) -> Step<std::result::Result<String, Value>> {
        let json = self.js.new_string(declarations)?;
        self.held.push(json);
        self.has_declared = true;
        let answer = self.js.call(self.entries.declare, &[json])?;
        Ok(match self.hold(answer) {
            Ok(answer) => Ok(self.js.text(answer, usize::MAX)?.unwrap_or_default()),
            Err(thrown) => self.settle(false).map(|()| Err(thrown))?,
        })
    }

    fn settle(&mut self, completed: bool) -> Result<()> {
        if std::mem::take(&mut self.has_declared) {
            let result = (self.js).call(self.entries.settle, &[Value::bool(completed)])?;
            self.js.discard(result)?;
        }
        Ok(())
    }

    fn show(&mut self, value: Value) -> Step<Option<String>> {
        if value == Value::UNDEFINED {
            return Ok(None);
        }
        Ok(Some(match self.call(self.entries.show, &[value])? {
            Ok(text) => self.bounded(text)?,
            Err(_) => "[a value that cannot be shown]".to_owned(),
        }))
    }

    fn describe(&mut self, thrown: Value) -> Step<CellError> {
        let Ok(description) = self.call(self.entries.describe, &[thrown])? else {
            let message = "the cell threw a value that cannot be shown";
            return Ok(CellError::frameless("Error", message));
        };
        let mut field = |key| {
            let text = self.js.get(description, key)?;
            self.held.push(text);
            self.bounded(text)
        };
        let (name, message) = (field("name")?, field("message")?);
        Ok(CellError::new(name, message, field("traceback")?))
    }

    fn syntax_error(&mut self, error: rewrite::SyntaxError, file: &str) -> CellError {
        let frame = Frame {
            function: String::new(),
            file: file.to_owned(),
            line: error.line as u32,
            column: error.column as u32,
        };
        let frames = traceback::render(self.js.host(), [frame]);
        error_at("SyntaxError", &error.message, &frames)
    }

    fn bounded(&mut self, text: Value) -> Result<String> {
        Ok(cut(self.js.text(text, TEXT_BYTES + 1)?.unwrap_or_default()))
    }

    fn hold(&mut self, completion: Completion) -> Completion {
        let (Ok(value) | Err(value)) = completion;
        self.held.push(value);
        completion
    }

    /// Calls one of the prelude's functions that may run the cell's code. The result is held.
    fn call(&mut self, function: Value, arguments: &[Value]) -> Step<Completion> {
        let result = self.enter(self.owner, |js| js.call(function, arguments))?;
        Ok(self.hold(result))
    }

    /// Runs code unless the cell is stopped, and drops the result if it was stopped meanwhile.
    fn enter(
        &mut self,
        owner: Owner,
        code: impl FnOnce(&mut Js<'a>) -> Result<Completion>,
    ) -> Step<Completion> {
        self.check_stop()?;
        let result = self.run_as(owner, code)?;
        if self.check_stop().is_err() {
            self.js.discard(result)?;
            return Err(Halt::Stopped);
        }
        Ok(result)
    }

    /// Every line that a cell wrote runs in here, where a stop can reach it.
    fn run_as(
        &mut self,
        owner: Owner,
        code: impl FnOnce(&mut Js<'a>) -> Result<Completion>,
    ) -> Result<Completion> {
        self.switch(owner, true);
        let result = code(&mut self.js)?;
        self.switch(self.owner, false);
        Ok(result)
    }

    fn switch(&mut self, owner: Owner, interruptible: bool) {
        let host = self.js.host();
        host.owner = owner;
        if let Some(cell) = &mut host.cell {
            cell.interrupts.interruptible = interruptible;
        }
    }

    fn check_stop(&mut self) -> Step<()> {
        let has_finished = (self.js.host().cell.as_ref()).is_some_and(|it| it.has_finished());
        match has_finished || self.control.stop().is_some() {
            true => Err(Halt::Stopped),
            false => Ok(()),
        }
    }
}

/// An error of the kernel's own, above rendered frames.
pub(crate) fn error_at(name: &str, message: &str, frames: &str) -> CellError {
    let traceback = cut(format!("{name}: {message}{frames}"));
    CellError::new(name, cut(message.to_owned()), traceback)
}

fn cut(mut text: String) -> String {
    if text.len() > TEXT_BYTES {
        text.truncate(text.floor_char_boundary(TEXT_BYTES - CUT_MARK.len()));
        text += CUT_MARK;
    }
    text
}
