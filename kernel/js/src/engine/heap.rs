//! Reads the engine's own structures, for what its C interface does not tell: whose a job is, and
//! where a cell is, even in the middle of a built-in function.
//!
//! The offsets are those of QuickJS-NG 0.18.0 on wasm32, in the one build whose checksum build.rs
//! accepts. The memory is untrusted: every access is checked and every walk is bounded.

use std::iter::successors;

use super::code::TICK_SLOT;
use super::frame::Frame;
use super::owner::Owner;
use super::value::Value;

/// Below this lies the stack that the engine was linked with, which goes unused.
pub(super) const DATA_START: usize = 1 << 20;

const RUNTIME_ALLOCATED: u32 = 24;
const RUNTIME_ATOMS: u32 = 568;
const RUNTIME_GC_OBJECTS: u32 = 596;
const RUNTIME_GC_THRESHOLD: u32 = 624;
const RUNTIME_IN_OUT_OF_MEMORY: u32 = 656;
const RUNTIME_FRAME: u32 = 660;
const RUNTIME_JOBS: u32 = 692;
const CONTEXT_GLOBAL: u32 = 256;
const CONTEXT_LEXICALS: u32 = 264;
const CONTEXT_RANDOM: u32 = 280;
const CONTEXT_POLL_COUNTDOWN: u32 = 292;
const LIST_NEXT: u32 = 4;
const JOB_FUNCTION: u32 = 12;
const JOB_ARGUMENT_COUNT: u32 = 16;
const JOB_ARGUMENTS: u32 = 24;
/// These two lie before the address of what they describe.
const REFERENCE_COUNT_BEFORE: u32 = 4;
const GC_KIND_BEFORE: u32 = 5;
const GC_KIND_ASYNC_CALL: u8 = 4;
const OBJECT_CLASS: u32 = 10;
const OBJECT_DATA: u32 = 24;
/// The byte `is_handled`, then three bytes of padding, in which we keep the owner.
const PROMISE_FLAGS: u32 = 20;
const ASYNC_CALL_RESOLVE: u32 = 8;
const ASYNC_CALL_ACTIVE: u32 = 24;
const ASYNC_CALL_FRAME: u32 = 48;
const BOUND_DATA: u32 = 8;
const GENERATOR_REQUESTS: u32 = 72;
const REQUEST_PROMISE: u32 = 24;
const ITERATOR_KIND: u32 = 8;
const ITERATOR_RECORD: u32 = 12;
const FRAME_FUNCTION: u32 = 8;
const FRAME_PC: u32 = 28;
const BYTECODE_FLAGS: u32 = 8;
const BYTECODE_START: u32 = 12;
const BYTECODE_NAME: u32 = 20;
const BYTECODE_CAPTURES: u32 = 28;
/// In the high half.
const BYTECODE_CAPTURE_COUNT: u32 = 40;
const BYTECODE_FILE: u32 = 56;
const BYTECODE_LINE: u32 = 60;
const BYTECODE_COLUMN: u32 = 64;
const BYTECODE_LINE_TABLE_LEN: u32 = 72;
const BYTECODE_LINE_TABLE: u32 = 76;
const FUNCTION_VARIABLES: u32 = 28;
const CAPTURE_BYTES: u32 = 8;
const CAPTURE_NAME: u32 = 4;
const VARIABLE_VALUE: u32 = 12;
/// Of a variable whose declaration has not run.
const TAG_UNSET: i32 = 4;
const STRING_CHARACTERS: u32 = 24;
const MODULE_STATUS: u32 = 95;
const MODULE_THREW: u32 = 168;
const MODULE_EVALUATING: u8 = 3;
const MODULE_EVALUATED: u8 = 5;

const CLASS_NATIVE_WITH_DATA: u16 = 15;
const CLASSES_WITH_BYTECODE: [u16; 4] = [13, 17, 55, 59];
const CLASSES_OF_COLLECTION_ITERATORS: [u16; 2] = [44, 45];
const CLASS_PROXY: u16 = 51;
const CLASS_PROMISE: u16 = 52;
const CLASS_PROMISE_RESOLVE: u16 = 53;
const CLASS_ASYNC_RESUME: u16 = 56;
const CLASS_ASYNC_THROW: u16 = 57;
const CLASS_ASYNC_GENERATOR: u16 = 60;

const CROWDED_POLL: u32 = 64;
const MAX_FRAMES: usize = 100_000;
const MAX_NAME: u32 = 1024;

fn array<const N: usize>(memory: &[u8], address: u32) -> Option<[u8; N]> {
    memory.get(address as usize..)?.first_chunk().copied()
}

pub(super) fn word(memory: &[u8], address: u32) -> Option<u32> {
    array(memory, address).map(u32::from_le_bytes)
}

pub(super) fn seed_random(memory: &mut [u8], context: u32, seed: u64) {
    // The generator never leaves a state of zero.
    Heap::new(memory, 0, context).set(context, CONTEXT_RANDOM, &(seed | 1).to_le_bytes());
}

/// A host function that C code can call, by its place in the function table.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    Tick = TICK_SLOT as isize,
    Native,
    Interrupt,
    PromiseEvent,
    Rejection,
    ResolveModule,
    LoadModule,
    EmptyJob,
}

/// The first job of the microtask queue.
pub(crate) struct Job {
    address: u32,
    /// `None` for the engine's own jobs, such as finalizers.
    pub owner: Option<Owner>,
}

/// How far a module has got.
#[derive(PartialEq)]
pub(crate) enum Evaluation {
    Unfinished,
    Done,
    Threw,
}

/// What the innermost call is doing, to compare with a later look.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Sample {
    /// The frame and the last position that it recorded; `None` inside a built-in function.
    pub position: Option<(u32, u32)>,
    pub poll_countdown: Option<u32>,
}

pub(crate) struct Heap<'a> {
    memory: &'a mut [u8],
    runtime: u32,
    context: u32,
}

/// A captured variable's address, its name and its borrowed value.
type Capture = (u32, String, Value);

impl<'a> Heap<'a> {
    pub(super) fn new(memory: &'a mut [u8], runtime: u32, context: u32) -> Self {
        Self {
            memory,
            runtime,
            context,
        }
    }

    fn byte(&self, base: u32, offset: u32) -> Option<u8> {
        self.memory.get(base.checked_add(offset)? as usize).copied()
    }

    fn word(&self, base: u32, offset: u32) -> Option<u32> {
        word(self.memory, base.checked_add(offset)?)
    }

    fn pointer(&self, base: u32, offset: u32) -> Option<u32> {
        self.word(base, offset).filter(|address| *address != 0)
    }

    pub fn value(&self, base: u32, offset: u32) -> Option<Value> {
        let bytes = array(self.memory, base.checked_add(offset)?)?;
        Some(Value(u64::from_le_bytes(bytes)))
    }

    fn set(&mut self, base: u32, offset: u32, bytes: &[u8]) {
        let start = base as usize + offset as usize;
        if let Some(target) = self.memory.get_mut(start..start + bytes.len()) {
            target.copy_from_slice(bytes);
        }
    }

    pub(super) fn add_reference(&mut self, value: Value) {
        let address = value.address().wrapping_sub(REFERENCE_COUNT_BEFORE);
        if let Some(count) = self.word(address, 0) {
            self.set(address, 0, &count.wrapping_add(1).to_le_bytes());
        }
    }

    /// Borrows the global object.
    pub fn global(&self) -> Value {
        (self.value(self.context, CONTEXT_GLOBAL)).unwrap_or(Value::UNDEFINED)
    }

    /// Borrows the object that holds the top-level `let`, `const` and `class` bindings.
    pub fn lexicals(&self) -> Value {
        (self.value(self.context, CONTEXT_LEXICALS)).unwrap_or(Value::UNDEFINED)
    }

    /// Makes the next jump or call ask the interrupt handler, as only one in 10,000 does.
    pub fn poll_soon(&mut self) {
        self.set(self.context, CONTEXT_POLL_COUNTDOWN, &[0; 4]);
    }

    /// While set, the engine's own errors get no stack when they are made.
    pub(super) fn set_stacks_deferred(&mut self, deferred: bool) {
        self.set(self.runtime, RUNTIME_IN_OUT_OF_MEMORY, &[deferred.into()]);
    }

    /// What JavaScript values take now. Unlike the memory's size, it can fall.
    pub fn allocated_bytes(&self) -> usize {
        self.word(self.runtime, RUNTIME_ALLOCATED).unwrap_or(0) as usize
    }

    /// The engine collects cycles when the heap has grown by half, which may lie past `max_bytes`.
    /// Brings that forward, and near the limit polls often enough to do so after each collection.
    pub fn collect_before(&mut self, max_bytes: usize) {
        let allocated = self.allocated_bytes();
        let step = (max_bytes.saturating_sub(allocated) / 2).max(max_bytes / 64);
        let latest = u32::try_from(allocated + step).unwrap_or(u32::MAX);
        if self.word(self.runtime, RUNTIME_GC_THRESHOLD) > Some(latest) {
            self.set(self.runtime, RUNTIME_GC_THRESHOLD, &latest.to_le_bytes());
        }
        if allocated > max_bytes / 2 {
            self.set(
                self.context,
                CONTEXT_POLL_COUNTDOWN,
                &CROWDED_POLL.to_le_bytes(),
            );
        }
    }

    pub fn class(&self, value: Value) -> Option<u16> {
        let address = value.object_address()?.checked_add(OBJECT_CLASS)?;
        array(self.memory, address).map(u16::from_le_bytes)
    }

    pub fn is_proxy(&self, value: Value) -> bool {
        self.class(value) == Some(CLASS_PROXY)
    }

    /// The structure behind an object of one of these classes.
    fn data(&self, value: Value, classes: &[u16]) -> Option<u32> {
        self.class(value).filter(|class| classes.contains(class))?;
        self.pointer(value.address(), OBJECT_DATA)
    }

    /// Borrows the Map or Set of an iterator that has not begun, with the kind of what it yields.
    pub fn fresh_iterator(&self, iterator: Value) -> Option<(Value, i32)> {
        let data = self.data(iterator, &CLASSES_OF_COLLECTION_ITERATORS)?;
        let parts = (self.value(data, 0)?, self.word(data, ITERATOR_KIND)? as i32);
        (self.word(data, ITERATOR_RECORD)? == 0).then_some(parts)
    }

    /// Whether a function is strict, and what it captured. `None` unless it has bytecode.
    pub fn captured(&self, function: Value) -> Option<(bool, Vec<Capture>)> {
        let code = self.data(function, &CLASSES_WITH_BYTECODE)?;
        let variable = |index: u32| {
            let (captures, addresses) = (self.pointer(code, BYTECODE_CAPTURES))
                .zip(self.pointer(function.address(), FUNCTION_VARIABLES))?;
            let name = self.atom(self.word(captures, index * CAPTURE_BYTES + CAPTURE_NAME)?)?;
            let address = self.pointer(addresses, index * 4)?;
            let value = self.value(self.pointer(address, VARIABLE_VALUE)?, 0)?;
            let set = Some(value).filter(|value| value.tag() != TAG_UNSET);
            Some((address, name, set.unwrap_or(Value::UNDEFINED)))
        };
        let count = self.word(code, BYTECODE_CAPTURE_COUNT)? >> 16;
        let is_strict = self.byte(code, BYTECODE_FLAGS)? & 1 == 1;
        Some((is_strict, (0..count).filter_map(variable).collect()))
    }

    pub fn set_owner(&mut self, promise: Value, owner: Owner) {
        if let Some(data) = self.data(promise, &[CLASS_PROMISE]) {
            self.set(data, PROMISE_FLAGS + 1, &owner.bits().to_le_bytes()[..3]);
        }
    }

    pub fn owner(&self, promise: Value) -> Option<Owner> {
        let data = self.data(promise, &[CLASS_PROMISE])?;
        Owner::from_bits(self.word(data, PROMISE_FLAGS)? >> 8)
    }

    fn owner_of_resolver(&self, resolve: Value) -> Option<Owner> {
        self.owner(self.value(self.data(resolve, &[CLASS_PROMISE_RESOLVE])?, 0)?)
    }

    fn owner_of_async_call(&self, call: u32) -> Option<Owner> {
        self.owner_of_resolver(self.value(call, ASYNC_CALL_RESOLVE)?)
    }

    /// The owner of what goes on after an `await`. A generator runs for whoever asked for its
    /// next value.
    fn owner_of_continuation(&self, handler: Value) -> Option<Owner> {
        if let Some(call) = self.data(handler, &[CLASS_ASYNC_RESUME, CLASS_ASYNC_THROW]) {
            return self.owner_of_async_call(call);
        }
        let bound = self.value(self.data(handler, &[CLASS_NATIVE_WITH_DATA])?, BOUND_DATA)?;
        let generator = self.data(bound, &[CLASS_ASYNC_GENERATOR])?;
        let request = (self.list(generator.checked_add(GENERATOR_REQUESTS)?)).next()?;
        self.owner(self.value(request, REQUEST_PROMISE)?)
    }

    fn list(&self, head: u32) -> impl Iterator<Item = u32> {
        successors(self.pointer(head, LIST_NEXT), |entry| {
            self.pointer(*entry, LIST_NEXT)
        })
        .take_while(move |entry| *entry != head)
        .take(self.memory.len() / 8)
    }

    /// A job belongs to the owner of the promise that it works towards. That is its first argument
    /// or what that argument resolves, except after an `await`, where the third leads to it.
    pub fn next_job(&self) -> Option<Job> {
        let head = self.runtime + RUNTIME_JOBS;
        let address = self.pointer(head, LIST_NEXT).filter(|job| *job != head)?;
        let count = self.word(address, JOB_ARGUMENT_COUNT)?;
        let argument =
            |index| (index < count).then(|| self.value(address, JOB_ARGUMENTS + 8 * index))?;
        let owner = argument(0)
            .and_then(|first| self.owner_of_resolver(first).or_else(|| self.owner(first)))
            .or_else(|| self.owner_of_continuation(argument(2)?));
        Some(Job { address, owner })
    }

    /// Running the job will now only free its arguments.
    pub fn disarm(&mut self, job: &Job) {
        let empty = Slot::EmptyJob as u32;
        self.set(job.address, JOB_FUNCTION, &empty.to_le_bytes());
    }

    pub fn evaluation(&self, module: u32) -> Evaluation {
        if module == 0 || self.byte(module, MODULE_THREW) != Some(0) {
            Evaluation::Threw
        } else if self.byte(module, MODULE_STATUS) == Some(MODULE_EVALUATED) {
            Evaluation::Done
        } else {
            Evaluation::Unfinished
        }
    }

    /// Whether the module's code, or that of one it imports, is on the stack.
    pub fn is_evaluating(&self, module: u32) -> bool {
        module != 0 && self.byte(module, MODULE_STATUS) == Some(MODULE_EVALUATING)
    }

    pub fn sample(&self) -> Sample {
        let position = self.pointer(self.runtime, RUNTIME_FRAME).and_then(|frame| {
            self.bytecode(frame)?;
            Some((frame, self.word(frame, FRAME_PC)?))
        });
        Sample {
            position,
            poll_countdown: self.word(self.context, CONTEXT_POLL_COUNTDOWN),
        }
    }

    /// The calls under way, innermost first, without those of built-in functions.
    pub fn running_frames(&self) -> impl Iterator<Item = Frame> {
        let innermost = self.pointer(self.runtime, RUNTIME_FRAME);
        successors(innermost, |frame| self.pointer(*frame, 0))
            .take(MAX_FRAMES)
            .filter_map(|frame| self.describe(frame))
    }

    /// The async calls of `owner` that wait at an `await`, oldest first. Walks the whole heap.
    pub fn waiting_frames(&self, owner: Owner) -> impl Iterator<Item = Frame> {
        self.list(self.runtime + RUNTIME_GC_OBJECTS)
            .filter(move |&object| {
                let kind = self.byte(object.wrapping_sub(GC_KIND_BEFORE), 0);
                kind.is_some_and(|kind| kind & 0x7f == GC_KIND_ASYNC_CALL)
                    && self.byte(object, ASYNC_CALL_ACTIVE) == Some(1)
                    && self.owner_of_async_call(object) == Some(owner)
            })
            .take(MAX_FRAMES)
            .filter_map(|call| self.describe(call.checked_add(ASYNC_CALL_FRAME)?))
    }

    fn bytecode(&self, frame: u32) -> Option<u32> {
        self.data(self.value(frame, FRAME_FUNCTION)?, &CLASSES_WITH_BYTECODE)
    }

    fn describe(&self, frame: u32) -> Option<Frame> {
        let code = self.bytecode(frame)?;
        let mut position =
            (self.word(code, BYTECODE_LINE)).zip(self.word(code, BYTECODE_COLUMN))?;
        let start = self.word(code, BYTECODE_START)?;
        if let Some(after) = self.word(frame, FRAME_PC)?.checked_sub(start) {
            let table = self.word(code, BYTECODE_LINE_TABLE)? as usize;
            let len = self.word(code, BYTECODE_LINE_TABLE_LEN)? as usize;
            position = position_before(self.memory.get(table..table + len)?, position, after);
        }
        Some(Frame {
            function: self
                .atom(self.word(code, BYTECODE_NAME)?)
                .unwrap_or_default(),
            file: self.atom(self.word(code, BYTECODE_FILE)?)?,
            line: position.0,
            column: position.1,
        })
    }

    fn atom(&self, atom: u32) -> Option<String> {
        if atom == 0 {
            return None;
        }
        let atoms = self.pointer(self.runtime, RUNTIME_ATOMS)?;
        let string = self.pointer(atoms, atom.checked_mul(4)?)?;
        let header = self.word(string, 0)?;
        let (len, is_wide) = ((header & 0x7fff_ffff).min(MAX_NAME), header >> 31 == 1);
        let bytes = (self.memory).get(string as usize + STRING_CHARACTERS as usize..)?;
        Some(if is_wide {
            let (units, _) = bytes.get(..2 * len as usize)?.as_chunks();
            let units: Vec<u16> = units.iter().copied().map(u16::from_le_bytes).collect();
            String::from_utf16_lossy(&units)
        } else {
            let latin1 = bytes.get(..len as usize)?;
            latin1.iter().copied().map(char::from).collect()
        })
    }
}

/// The line and column of the instruction that ends at `end`, by a function's table of steps.
fn position_before(mut table: &[u8], mut position: (u32, u32), end: u32) -> (u32, u32) {
    let mut pc = 0_u32;
    while let Some((length, lines, columns)) = next_step(&mut table) {
        pc = pc.saturating_add(length);
        if pc >= end {
            break;
        }
        position = (
            position.0.wrapping_add_signed(lines),
            position.1.wrapping_add_signed(columns),
        );
    }
    position
}

fn next_step(table: &mut &[u8]) -> Option<(u32, i32, i32)> {
    let (length, lines) = match table.split_off_first()?.checked_sub(1) {
        Some(packed) => (u32::from(packed / 5), i32::from(packed % 5) - 1),
        None => (unsigned(table)?, signed(table)?),
    };
    Some((length, lines, signed(table)?))
}

fn unsigned(table: &mut &[u8]) -> Option<u32> {
    let mut number = 0;
    for shift in (0..32).step_by(7) {
        let byte = table.split_off_first()?;
        number |= u32::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

fn signed(table: &mut &[u8]) -> Option<i32> {
    unsigned(table).map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}
