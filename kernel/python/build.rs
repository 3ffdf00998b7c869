//! Builds the guest crate and gathers the Python runtime, for `src/program.rs` to embed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

#[path = "../keeper/build_guest.rs"]
mod build_guest;

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=runtime");
    let products = ["libcellkeep_guest.so", "examples/cellkeep-starter"];
    build_guest::main(&products, gather_runtime)
}

/// One file of all modules: each path, a NUL, its source and a NUL.
fn gather_runtime(out: &Path) -> io::Result<()> {
    let mut sources = Vec::new();
    gather(Path::new("runtime"), "", &mut sources)?;
    let mut digest = DefaultHasher::new();
    sources.hash(&mut digest);
    println!("cargo::rustc-env=RUNTIME_DIGEST={:016x}", digest.finish());
    fs::write(out.join("sources"), sources)
}

fn gather(folder: &Path, prefix: &str, sources: &mut Vec<u8>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let name = format!("{prefix}/{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            gather(&entry.path(), &name, sources)?;
        } else if name.ends_with(".py") {
            sources.extend([name.as_bytes(), b"\0", &fs::read(entry.path())?, b"\0"].concat());
        }
    }
    Ok(())
}
