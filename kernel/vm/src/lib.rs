//! Internal to cellkeep, with no stable interface: runs a session's kernels in a virtual machine.
//!
//! On the host, `monitor` has a keeper confine QEMU, and `machine` and `kernel` pass the manager's
//! calls over a `link`. In the machine, `guest/` mounts the host's files and runs the `agent`, which
//! starts kernels as a manager does. The host believes nothing that comes over the link.

mod agent;
mod boot;
mod initramfs;
mod kernel;
mod launcher;
mod link;
mod machine;
mod messages;
mod monitor;
mod parts;
mod tunnels;

pub use agent::serve_if_agent;
pub use launcher::Machines;
pub use parts::check_parts;
