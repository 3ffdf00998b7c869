//! One kernel's instance and checkpoint, and what becomes of them when a cell goes wrong.

use std::path::Path;
use std::sync::Arc;

use cellkeep_kernel::{Bindings, CellRequest, Ending, KernelSpec, KernelState, Outcome, Verdict};
use wasmtime::{Result, Store, Trap};

use crate::callbacks::{self, interrupts, native_functions};
use crate::engine::{self, AllocationFailed, Owner};
use crate::event_loop::{EventLoop, error_at};
use crate::host::interrupt_state::{InterruptState, Killed};
use crate::host::memory_limit::OutOfMemory;
use crate::host::session::Session;
use crate::host::{Cell, Handles, Host, Js};
use crate::prelude::{self, Entries};
use crate::saved::{Offer, Past, Saved, Shelf};
use crate::threads::cell_control::CellControl;
use crate::{requests, tool_calls, traceback};

const ROLLBACK_IS_OFF: &str = "rollback is off";
const KEPT: &str = "Variables are kept, with whatever the cell had changed. Its timers and \
                    pending promises were cancelled.";
const ROLLED_BACK: &str = "so variables are as they were before it. Files that it wrote and tool \
                           calls that it made are not undone.";
const LOST: &str = "The next cell gets a fresh kernel: define your variables again.";
const EARLIER_WORK: &str = "The code that was running came from a timer or promise of an earlier \
                            cell, whose timers and pending promises were cancelled too.";

pub(crate) type Engine = engine::Engine<Host, Entries>;

/// The engine, with the prelude run into its image.
pub(crate) fn load_engine(cache_dir: &Path) -> Result<Engine> {
    Engine::load(cache_dir, callbacks::connect, |js| {
        let native = native_functions::install(js)?;
        prelude::install(js, native)
    })
}

pub(crate) struct Interpreter {
    engine: Arc<Engine>,
    /// `None` once the kernel is lost.
    store: Option<Store<Host>>,
    /// The state before the cell that runs or comes next, or why there is none.
    saved: Offer,
    shelf: Arc<Shelf>,
    is_saved_stale: bool,
    has_had_bare_tools: bool,
    rollback: bool,
    rollback_max_mb: u64,
    max_bytes: usize,
    /// The latest cell, and what it left of the kernel.
    owner: Owner,
    verdict: Verdict,
}

impl Interpreter {
    /// Starts empty, or as a copy.
    pub fn new(
        engine: Arc<Engine>,
        spec: KernelSpec,
        original: Option<Arc<Saved>>,
        shelf: Arc<Shelf>,
    ) -> Result<Self> {
        let mut session = Session::new(spec);
        let past = original.as_ref().and_then(|saved| saved.past.clone());
        let mut interpreter = Self {
            engine,
            store: None,
            saved: Err(ROLLBACK_IS_OFF.to_owned()),
            shelf,
            is_saved_stale: false,
            has_had_bare_tools: past.as_ref().is_some_and(|it| it.has_had_bare_tools),
            rollback: session.spec.rollback,
            rollback_max_mb: session.spec.rollback_max_mb,
            max_bytes: session.max_bytes(),
            owner: past.as_ref().map(|it| it.owner).unwrap_or_default(),
            verdict: Verdict::kept(),
        };
        let mut store = match original.as_ref().zip(past) {
            Some((saved, past)) => {
                let mut host = Host::default();
                (host.ended, host.sources, session.started) =
                    (past.ended, past.sources, past.started);
                interpreter.restore(saved, host)?
            }
            None => interpreter.engine.take_fresh()?,
        };
        if interpreter.rollback {
            interpreter.saved =
                original.map_or_else(|| interpreter.first_checkpoint().map(Arc::new), Ok);
        }
        store.data_mut().session = Some(session);
        interpreter.shelf.watch(store.data().memory.size.clone());
        interpreter.store = Some(store);
        Ok(interpreter)
    }

    fn memory_limit(&self) -> usize {
        self.max_bytes + self.engine.stack_bytes()
    }

    fn first_checkpoint(&self) -> std::result::Result<Saved, String> {
        Ok(Saved {
            memory: (self.engine.first_checkpoint(self.memory_limit())).map_err(no_room)?,
            handles: Handles::default(),
            past: None,
        })
    }

    /// Brings the checkpoint up to date. Best called after a cell's reply, before the next cell.
    pub fn save(&mut self) {
        if !std::mem::take(&mut self.is_saved_stale) {
            return;
        }
        let Some(mut store) = self.store.take() else {
            return;
        };
        self.engine.trim_stack(Js::of(&mut store).memory_mut());
        if self.rollback {
            self.saved = self.checkpoint(&mut Js::of(&mut store));
            self.shelf.put(self.saved.clone());
        }
        self.store = Some(store);
    }

    /// Copies are made from a checkpoint, so one is taken for them even with rollback off.
    pub fn offer_for_copies(&mut self) {
        self.save();
        let offer = match self.store.take() {
            None => Err("the JavaScript engine crashed".into()),
            Some(mut store) => {
                let taken = (!self.rollback).then(|| self.checkpoint(&mut Js::of(&mut store)));
                self.store = Some(store);
                taken.unwrap_or_else(|| self.saved.clone())
            }
        };
        self.shelf.put(offer);
    }

    fn checkpoint(&mut self, js: &mut Js<'_>) -> Offer {
        let earlier = std::mem::replace(&mut self.saved, Err(ROLLBACK_IS_OFF.to_owned()));
        let held = js.heap().allocated_bytes() as u64;
        if held > self.rollback_max_mb.saturating_mul(1 << 20) {
            return Err(format!(
                "the kernel holds {} MiB, over rollbackMaxMb ({})",
                held.div_ceil(1 << 20),
                self.rollback_max_mb
            ));
        }
        let unshared = earlier.ok().and_then(Arc::into_inner);
        let mut saved = unshared.map_or_else(|| self.first_checkpoint(), Ok)?;
        saved.memory.update(js.memory()).map_err(no_room)?;
        let host = js.host();
        saved.handles = host.handles.clone();
        saved.past = host.session.as_ref().map(|session| Past {
            owner: self.owner,
            ended: host.ended.clone(),
            sources: host.sources.clone(),
            started: session.started,
            has_had_bare_tools: self.has_had_bare_tools,
        });
        Ok(Arc::new(saved))
    }

    /// `None` if the cell was stopped: [`Self::stop`] then gives the verdict.
    pub fn run(&mut self, request: CellRequest, control: Arc<CellControl>) -> Option<Outcome> {
        self.save();
        let lack = |why: String| format!("the running cell has no checkpoint: {why}");
        self.shelf.put(self.saved.clone().map_err(lack));
        let outcome = self.run_saved(request, control);
        self.shelf.clear();
        outcome
    }

    fn run_saved(&mut self, request: CellRequest, control: Arc<CellControl>) -> Option<Outcome> {
        let Some(mut store) = self.store.take() else {
            let ending = Ending::KernelGone("the JavaScript engine crashed".to_owned());
            let verdict = self.verdict.clone();
            return Some(Outcome { ending, verdict });
        };
        if let (true, Err(reason)) = (self.rollback, &self.saved) {
            request.sink.no_checkpoint(reason);
        }
        self.owner = self.owner.next();
        self.is_saved_stale = true;

        let file = format!("<cell {}>", request.run_id);
        let code: Arc<str> = request.code.into();
        let host = store.data_mut();
        host.sources.add(&file, code.clone());
        host.owner = self.owner;
        host.ended.remove(&self.owner);
        host.memory.max_bytes = Some(self.memory_limit());
        host.memory.can_roll_back = self.saved.is_ok();
        host.cell = Some(Cell {
            owner: self.owner,
            sink: request.sink,
            interrupts: InterruptState::new(control.clone()),
            data: None,
            exit_code: None,
            displays: Default::default(),
            resolver: None,
            compiling: Vec::new(),
        });

        // Once there have been bare tools, a cell without any has to take them away.
        self.has_had_bare_tools |= !request.bindings.bare_tools.is_empty();
        let bindings = Some(&request.bindings)
            .filter(|it| self.has_had_bare_tools || **it != Bindings::default());
        let mut js = Js::of(&mut store);
        interrupts::pace_collector(&mut js);
        let result = control.ticker.attached_to(js, |js| {
            let event_loop = EventLoop::new(js, self.engine.entries, control.clone(), self.owner);
            event_loop.run(&code, request.language, &file, bindings)
        });
        control.finish();
        // An overflow wrecks the heap, so it is the cause of any trap that followed.
        let result = (self.engine.check_stack(Js::of(&mut store).memory())).and(result);
        let mut cell = store.data_mut().cell.take();
        let has_finished = cell.as_ref().is_some_and(Cell::has_finished);
        let exit_code = cell.as_ref().and_then(|cell| cell.exit_code);
        let data = cell.as_mut().and_then(|cell| cell.data.take());
        let mut ended_earlier_work = cell.is_some_and(|cell| cell.interrupts.ended_earlier_work);

        let ending = match result {
            Ok(ending) => {
                self.store = Some(store);
                self.verdict = match ending {
                    Some(_) => Verdict::kept(),
                    None => Verdict::new(KernelState::Kept, KEPT),
                };
                ending
            }
            Err(_) if control.is_abandoned() => None,
            Err(trap) => {
                let (cause, ending) = self.diagnose(&trap, &mut store);
                // Restored as it was, an earlier cell's timer would do the same to the next cell.
                let host = store.data_mut();
                ended_earlier_work |= host.owner != self.owner && host.ended.insert(host.owner);
                self.verdict = self.recover(cause, store.into_data());
                ending
            }
        };
        if let (true, Some(_), Some(note)) =
            (ended_earlier_work, &self.store, &mut self.verdict.note)
        {
            *note = format!("{note} {EARLIER_WORK}");
        }
        let mut verdict = self.verdict.clone();
        if has_finished {
            // What it left pending ends with it, and that is no news.
            verdict = Some(self.stop())
                .filter(|it| it.state != KernelState::Kept)
                .unwrap_or(verdict);
        }
        verdict.data = data;
        verdict.exit_code = exit_code;
        ending.map(|ending| Outcome { ending, verdict })
    }

    /// As JSON. It runs no code of a cell's, so it needs no way to be stopped.
    pub fn variables(&mut self) -> Result<String> {
        self.save();
        let Some(store) = &mut self.store else {
            return Ok("[]".into());
        };
        let mut js = Js::of(store);
        let listed = js.call(self.engine.entries.variables, &[])?;
        let text = listed.map_or(Ok(None), |text| js.text(text, usize::MAX))?;
        js.discard(listed)?;
        Ok(text.unwrap_or_default())
    }

    /// After a trap between cells. The checkpoint is as good as the instance was.
    pub fn lose_instance(&mut self) {
        if let Some(store) = self.store.take() {
            self.verdict = self.recover("The engine crashed", store.into_data());
        }
    }

    /// What a trap means, as the start of a note and as the cell's ending.
    fn diagnose(
        &self,
        trap: &wasmtime::Error,
        store: &mut Store<Host>,
    ) -> (&'static str, Option<Ending>) {
        if trap.is::<Killed>() {
            return ("The cell did not yield to the interrupt", None);
        }
        let frames = traceback::running_frames(&mut Js::of(store));
        if trap.is::<OutOfMemory>() || trap.is::<AllocationFailed>() {
            let message = format!(
                "the kernel needed more than its {} MiB (memoryMb). Work on less data at a time.",
                self.max_bytes >> 20
            );
            let error = error_at("MemoryError", &message, &frames);
            return (
                "The cell ran out of memory",
                Some(Ending::OutOfMemory(error)),
            );
        }
        let reason = match trap.downcast_ref() {
            Some(Trap::StackOverflow) => "its stack overflowed".to_owned(),
            _ => trap.root_cause().to_string(),
        };
        let message = format!("the JavaScript engine crashed: {reason}");
        let error = error_at("KernelCrash", &message, &frames);
        ("The cell crashed the engine", Some(Ending::Crashed(error)))
    }

    /// A trap leaves an instance half way through something, so a new one takes the checkpoint.
    fn recover(&mut self, cause: &str, host: Host) -> Verdict {
        let restored = self.saved.clone().and_then(|saved| {
            (self.restore(&saved, host)).map_err(|error| format!("restoring it failed: {error}"))
        });
        match restored {
            Ok(store) => {
                self.store = Some(store);
                Verdict::new(KernelState::RolledBack, format!("{cause}, {ROLLED_BACK}"))
            }
            Err(reason) => {
                let note = format!("{cause}, and there was no checkpoint: {reason}. {LOST}");
                self.saved = Err(reason);
                Verdict::new(KernelState::Lost, note)
            }
        }
    }

    fn restore(&self, saved: &Saved, mut host: Host) -> Result<Store<Host>> {
        host.handles = saved.handles.clone();
        host.memory.max_bytes = None;
        let mut store = self.engine.instantiate(host, Some(&saved.memory))?;
        // Requests have moved on since the checkpoint, and no body may go on with a gap.
        cancel_ended_work(&mut store, |_, _| true)?;
        Ok(store)
    }

    /// Ends what the latest cell left running, whether it was interrupted or had just ended.
    pub fn stop(&mut self) -> Verdict {
        if let Some(store) = &mut self.store
            && self.verdict.state == KernelState::Kept
        {
            self.is_saved_stale = true;
            self.shelf.clear();
            store.data_mut().ended.insert(self.owner);
            self.verdict.note.get_or_insert_with(|| KEPT.to_owned());
            if let Err(trap) = cancel_ended_work(store, Host::has_ended) {
                self.store = None;
                let note = format!("The JavaScript engine crashed: {trap}. {LOST}");
                self.verdict = Verdict::new(KernelState::Lost, note);
            }
        }
        self.verdict.clone()
    }
}

fn cancel_ended_work(
    store: &mut Store<Host>,
    loses_requests: fn(&Host, Owner) -> bool,
) -> Result<()> {
    let host = store.data_mut();
    let mut values = tool_calls::cancel_all(host);
    values.extend(requests::cancel(host, loses_requests));
    values.extend((host.handles.timers).clear_all_of(|owner| host.ended.contains(&owner)));
    let mut js = Js::of(store);
    values.into_iter().try_for_each(|value| js.free(value))
}

fn no_room(error: std::io::Error) -> String {
    format!("the system had no memory for it ({error})")
}

/// The verdict on a kernel whose thread failed.
pub(crate) fn lost() -> Verdict {
    let note = format!("The JavaScript kernel's thread failed. {LOST}");
    Verdict::new(KernelState::Lost, note)
}
