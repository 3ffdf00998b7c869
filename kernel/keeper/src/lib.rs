//! Internal to cellkeep, with no stable interface: runs a kernel that is a process, in any language.
//!
//! Three processes take part. In the manager, `driver` follows the cells and stops them. The keeper,
//! in [`supervisor`], is the kernel's parent and does the signalling and killing. The kernel is a
//! language's own program: it speaks [`wire`]'s messages and notes its [`progress`].

#[cfg(feature = "driver")]
pub mod driver;
pub mod numbers;
pub mod os;
pub mod parked;
pub mod processor;
pub mod progress;
pub mod socket;
pub mod supervisor;
pub mod thread_image;
pub mod wire;
