//! Builds the guest crate, for `src/lib.rs` to embed.

#[path = "../keeper/build_guest.rs"]
mod build_guest;

fn main() -> std::process::ExitCode {
    println!("cargo::rerun-if-changed=src/boot.rs");
    build_guest::main(&["examples/cellkeep-vm"], |_| Ok(()))
}
