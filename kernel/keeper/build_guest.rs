//! Part of a kernel's build script: builds the crate in its folder `guest`, to be embedded.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

const INPUTS: &[&str] = &[
    "guest/src",
    "guest/Cargo.toml",
    "../src",
    "../Cargo.toml",
    "../keeper/src",
    "../keeper/Cargo.toml",
    "../sandbox/src",
    "../sandbox/Cargo.toml",
];

/// Copies the guest's `products` to `OUT_DIR`, and then lets `finish` add to that folder.
pub fn main(products: &[&str], finish: fn(&Path) -> io::Result<()>) -> ExitCode {
    for input in INPUTS {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    match build_guest(&out, products).and_then(|()| finish(&out)) {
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

fn build_guest(out: &Path, products: &[&str]) -> io::Result<()> {
    let target = variable("TARGET");
    if !target.contains("linux-gnu") {
        return Err(io::Error::other(format!(
            "cellkeep needs Linux with glibc, and the target is {target}; build for a *-linux-gnu target"
        )));
    }
    if !Path::new("guest/Cargo.toml").exists() {
        return Err(io::Error::other(
            "the folder guest is missing; build from a whole checkout of cellkeep",
        ));
    }
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. Above PROFILE, check and build share the work.
    // Cargo would take a library that clippy has not seen for a linted one, so those lie apart.
    let name = match variable("RUSTC_WORKSPACE_WRAPPER").is_empty() {
        true => "guests",
        false => "linted-guests",
    };
    let folder = out.ancestors().nth(4).unwrap_or(out).join(name);
    let profile = variable("PROFILE");

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args([
        "build",
        "--manifest-path",
        "guest/Cargo.toml",
        "--target",
        &target,
    ]);
    cargo.args(["--examples"]);
    cargo.args(Path::new("guest/src/lib.rs").exists().then_some("--lib"));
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
            "a kernel's guest did not build, as shown above. It needs a C linker (the package \
             build-essential or gcc) and its crates; for an offline build, first run \
             `cargo fetch --manifest-path` on each kernel/*/guest/Cargo.toml",
        ));
    }
    let built = folder.join(target).join(profile);
    for product in products.iter().map(Path::new) {
        let name = product.file_name().unwrap_or_default();
        fs::copy(built.join(product), out.join(name))?;
    }
    Ok(())
}

/// What maturin or the outer cargo set for the outer build alone. Clippy is left to lint the guest.
fn is_for_outer_build(name: &OsStr) -> bool {
    const PREFIXES: &[&str] = &[
        "CARGO_CFG_",
        "CARGO_ENCODED_RUSTFLAGS",
        "CARGO_FEATURE_",
        "PYO3_",
        "RUSTC_BOOTSTRAP",
        "RUSTFLAGS",
    ];
    let name = name.to_string_lossy();
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
