//! Internal to cellkeep, with no stable interface: what a cell may reach, and how that is enforced.
//!
//! A [`Policy`] says what a session may reach. A kernel inside the manager goes through [`Files`].
//! For a kernel in a process of its own, the manager makes a [`Plan`] from its [`Needs`];
//! then come [`fork_keeper`], [`Outline::enter`], [`Plan::enter`] and a second fork, with the
//! [`Cage`] on both sides.

mod cage;
mod capabilities;
mod environment;
mod error;
mod files;
mod filter;
mod git;
mod grants;
mod host;
mod java;
mod judge;
pub mod kin;
mod layout;
pub mod monitor;
mod mounts;
mod namespaces;
mod needs;
pub mod once_writable;
pub mod own_files;
pub mod paths;
mod plan;
mod platform;
mod question;
mod rules;
mod syscall_rules;
mod system;
mod tally;
mod unconfined;
mod view;

pub use cage::Cage;
pub use cellkeep_kernel::{Level, OwnFiles, Policy};
pub use environment::{environment, zygote_environment};
use error::Explain;
pub use error::SandboxError;
pub use files::{FileError, Files};
pub use git::pass_on_git_identity;
pub use grants::{check_policy, may_read, refuse_planted_link};
pub use host::{Layer, choose_level, layers};
pub use judge::redirect_gateway;
pub use namespaces::{Outline, Outlined, fork_keeper};
pub use needs::{Needs, Reach};
pub use plan::{Plan, THREAD_ALLOWANCE};
pub use question::ask;
pub use system::is_system;
pub use tally::Tally;
pub use unconfined::{Denial, Warrant, may_run_unconfined};
pub use view::ReadOnlyView;
