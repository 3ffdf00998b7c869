//! Builds the guest crate and gathers the Python runtime, for `src/program.rs` to embed.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

const INPUTS: &[&str] = &[
    "runtime",
    "src/wire",
    "guest/src",
    "guest/Cargo.toml",
    "../src",
    "../Cargo.toml",
    "../sandbox/src",
    "../sandbox/Cargo.toml",
];

fn main() -> ExitCode {
    for input in INPUTS {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    match build_guest(&out).and_then(|()| gather_runtime(&out)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn build_guest(out: &Path) -> io::Result<()> {
    let target = variable("TARGET");
    if !target.contains("linux-gnu") {
        return Err(io::Error::other(format!(
            "cellkeep needs Linux with glibc, and the target is {target}; build for a *-linux-gnu target"
        )));
    }
    if !Path::new("guest/Cargo.toml").exists() {
        return Err(io::Error::other(
            "kernel/python/guest is missing; build from a whole checkout of cellkeep",
        ));
    }
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. Above PROFILE, check and build share the work.
    let folder = out.ancestors().nth(4).unwrap_or(out).join("python-guest");
    let profile = variable("PROFILE");

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args([
        "build",
        "--manifest-path",
        "guest/Cargo.toml",
        "--target",
        &target,
    ]);
    cargo.args(["--lib", "--examples"]);
    cargo.arg("--target-dir").arg(&folder);
    // A `build-dir` in a config file is the outer build's, which holds its lock.
    cargo.env("CARGO_BUILD_BUILD_DIR", &folder);
    cargo.args((profile == "release").then_some("--release"));
    for (name, _) in env::vars_os().filter(|(name, _)| is_for_outer_build(name)) {
        cargo.env_remove(name);
    }
    // The stable ABI lets one module serve every interpreter, so none is needed to build it.
    cargo
        .env("PYO3_NO_PYTHON", "1")
        .env("PYO3_BUILD_EXTENSION_MODULE", "1");
    if !cargo.stdout(io::stderr()).status()?.success() {
        return Err(io::Error::other(
            "the Python guest did not build, as shown above. It needs a C linker (the package \
             build-essential or gcc) and its crates; for an offline build, first run \
             `cargo fetch --manifest-path kernel/python/guest/Cargo.toml`",
        ));
    }
    let built = folder.join(target).join(profile);
    fs::copy(built.join("libcellkeep_guest.so"), out.join("guest"))?;
    fs::copy(built.join("examples/cellkeep-starter"), out.join("starter"))?;
    Ok(())
}

/// What clippy, maturin or the outer cargo set for the outer build alone.
fn is_for_outer_build(name: &OsStr) -> bool {
    const PREFIXES: &[&str] = &[
        "CARGO_CFG_",
        "CARGO_ENCODED_RUSTFLAGS",
        "CARGO_FEATURE_",
        "CLIPPY_",
        "PYO3_",
        "RUSTC_BOOTSTRAP",
        "RUSTC_WORKSPACE_WRAPPER",
        "RUSTFLAGS",
    ];
    let name = name.to_string_lossy();
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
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
