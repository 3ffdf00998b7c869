//! Builds the guest crate, for `src/launcher.rs` to embed.

#[path = "../keeper/build_guest.rs"]
mod build_guest;

fn main() -> std::process::ExitCode {
    let products = ["examples/cellkeep-jupyter", "libcellkeep_unix_ports.so"];
    build_guest::main(&products, |_| Ok(()))
}
