//! QuickJS under wasmtime: compiled once a process, and instantiated from one memory image.

mod api;
mod cache;
mod checkpoint;
mod code;
mod frame;
mod heap;
mod link;
mod memory_image;
mod owner;
mod placement;
mod system;
mod ticker;
mod value;

use std::io;
use std::ops::Range;
use std::path::Path;

use parking_lot::Mutex;
use wasmtime::{Result, Store, ensure};

pub(crate) use api::{AllocationFailed, Api, HostState, Js, PromiseState};
pub(crate) use checkpoint::Checkpoint;
pub(crate) use code::NATIVE_STACK;
pub(crate) use frame::{Frame, TOP_LEVEL};
pub(crate) use heap::{Evaluation, Sample};
pub(crate) use link::{Callbacks, Connect};
pub(crate) use owner::Owner;
pub(crate) use ticker::Ticker;
pub(crate) use value::{Completion, Value};

use code::Code;
use memory_image::Image;
use placement::Placement;

/// The zeros at the far end of the stack's slack.
const TRIPWIRE: usize = 16 << 10;
/// The top of the stack, which every cell uses, stays resident between cells.
const WARM_STACK: usize = 32 << 10;

/// What all kernels share. `H` is the state beside each instance.
pub(crate) struct Engine<H: HostState, Entries> {
    code: Code,
    image: Image,
    placement: Placement,
    connect: Connect<H>,
    /// What preparing the image gave, which holds in every instance.
    pub entries: Entries,
    /// An instance made ahead of need.
    spare: Mutex<Option<Store<H>>>,
}

impl<H: HostState, Entries> Engine<H, Entries> {
    /// Compiles the engine, or reads it from the cache, then makes the image of a first instance
    /// that `prepare` has set up.
    pub fn load(
        cache_dir: &Path,
        connect: Connect<H>,
        prepare: fn(&mut Js<'_, H>) -> Result<Entries>,
    ) -> Result<Self> {
        let code = Code::load(cache_dir)?;
        let mut store = Store::new(&code.engine, H::default());
        let placement = link::boot(&code, &mut store, connect)?;
        let mut js = Js::of(&mut store);
        let entries = prepare(&mut js)?;
        js.collect_garbage()?;
        let memory = js.memory();
        let image = Image::new(memory, &placement.live_ranges(memory.len()))?;
        Ok(Self {
            code,
            image,
            placement,
            connect,
            entries,
            spare: Mutex::default(),
        })
    }

    /// An instance in which no cell has run.
    pub fn take_fresh(&self) -> Result<Store<H>> {
        let spare = self.spare.lock().take();
        spare.map_or_else(|| self.instantiate(H::default(), None), Ok)
    }

    /// Does the work of the next [`Self::take_fresh`] now, which also reports any failure.
    pub fn prepare_fresh(&self) {
        if let Some(mut spare) = self.spare.try_lock().filter(|spare| spare.is_none()) {
            *spare = self.instantiate(H::default(), None).ok();
        }
    }

    /// A new instance, in the state of `checkpoint` or else of the image.
    pub fn instantiate(&self, host: H, checkpoint: Option<&Checkpoint>) -> Result<Store<H>> {
        let mut store = Store::new(&self.code.engine, host);
        let size = checkpoint.map_or(self.image.len(), Checkpoint::len);
        let memory = link::attach(&self.code, &mut store, self.connect, &self.placement, size)?;
        let memory = memory.data_mut(&mut store);
        self.image.map_over(memory)?;
        if let Some(checkpoint) = checkpoint {
            checkpoint.copy_into(&self.image, memory);
        }
        let mut seed = [0; 8];
        system::fill_random(&mut seed)?;
        heap::seed_random(memory, self.placement.context, u64::from_ne_bytes(seed));
        Ok(store)
    }

    /// The checkpoint of a new instance, whose memory may grow to `capacity` bytes.
    pub fn first_checkpoint(&self, capacity: usize) -> io::Result<Checkpoint> {
        Checkpoint::new(&self.image, self.placement.clone(), capacity)
    }

    /// The part of an instance's memory that is address space for stacks, and no cell's data.
    pub fn stack_bytes(&self) -> usize {
        heap::DATA_START + self.placement.stack.len()
    }

    /// Fails if C code ran past the stack's end, into the heap.
    pub fn check_stack(&self, memory: &[u8]) -> Result<()> {
        let tripwire = &memory[self.placement.stack.start..][..TRIPWIRE];
        ensure!(
            tripwire == [0; TRIPWIRE],
            "a built-in function overflowed the stack on deeply nested data"
        );
        Ok(())
    }

    /// Gives the pages of a deep recursion back to the system.
    pub fn trim_stack(&self, memory: &mut [u8]) {
        let Range { start, end } = self.placement.stack;
        memory_image::discard(&mut memory[start + TRIPWIRE..end - WARM_STACK]);
    }
}
