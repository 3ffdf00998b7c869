//! Builds the guest crate, for `src/lib.rs` to embed.

#[path = "../keeper/build_guest.rs"]
mod build_guest;

fn main() -> std::process::ExitCode {
    build_guest::main(&["examples/cellkeep-bash"], |_| Ok(()))
}
