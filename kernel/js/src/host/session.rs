//! What a kernel knows of its session: the settings, and the files that cells may reach.

use std::time::Instant;

use cellkeep_kernel::KernelSpec;
use cellkeep_sandbox::Files;

/// With its stacks, an instance must fit the 4 GiB of wasm32.
const MAX_MEMORY_MB: u64 = 4088;

pub(crate) struct Session {
    pub spec: KernelSpec,
    pub files: Files,
    pub started: Instant,
}

impl Session {
    pub fn new(spec: KernelSpec) -> Self {
        Self {
            files: Files::new(&spec.policy),
            spec,
            started: Instant::now(),
        }
    }

    /// The limit on the kernel's data.
    pub fn max_bytes(&self) -> usize {
        (self.spec.policy.memory_mb.min(MAX_MEMORY_MB) << 20) as usize
    }

    /// Text from a file is held twice in the kernel while it becomes a string.
    pub fn max_file_bytes(&self) -> u64 {
        self.max_bytes() as u64 / 2
    }
}
