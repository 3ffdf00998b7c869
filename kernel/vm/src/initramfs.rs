//! Packs a machine's first files: the guest, the libraries that it needs, and Linux's modules.

use std::ffi::{CStr, c_int, c_void};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::boot::{self, Boot};

/// What a Rust program without dependencies may link, over the releases of glibc.
const LIBRARIES: [&str; 8] = [
    "ld-linux",
    "libc.so",
    "libdl.so",
    "libgcc_s.so",
    "libm.so",
    "libpthread.so",
    "librt.so",
    "libutil.so",
];

/// The end of Linux's command line, which runs the guest with the libraries beside it.
pub fn command() -> String {
    format!(
        "rdinit=/ld-linux-x86-64.so.2 -- --library-path / /guest {}",
        boot::INIT
    )
}

/// Fills in the modules of `boot`. It blocks.
pub fn pack(guest: &[u8], modules: &[PathBuf], mut boot: Boot) -> io::Result<Vec<u8>> {
    let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    boot.modules = modules.iter().map(|it| name(it)).collect();
    let mut libraries = loaded_libraries();
    libraries.retain(|path| LIBRARIES.iter().any(|it| name(path).starts_with(it)));
    let mut archive = Vec::new();
    for path in modules.iter().chain(&libraries) {
        add(&mut archive, &name(path), &fs::read(path)?);
    }
    add(&mut archive, "guest", guest);
    add(&mut archive, boot::FILE, &serde_json::to_vec(&boot)?);
    add(&mut archive, "TRAILER!!!", &[]);
    Ok(archive)
}

/// Adds a file in cpio's `newc` format.
fn add(archive: &mut Vec<u8>, name: &str, content: &[u8]) {
    let (mode, links) = (0o100_700, 1);
    let fields = [
        0,
        mode,
        0,
        0,
        links,
        0,
        content.len(),
        0,
        0,
        0,
        0,
        name.len() + 1,
        0,
    ];
    let fields = fields.map(|field| format!("{field:08x}")).concat();
    for part in [format!("070701{fields}{name}\0").as_bytes(), content] {
        archive.extend_from_slice(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
}

/// The guest was built with this program, so the libraries that serve one serve the other.
fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn visit(it: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the C library names one loaded object for the time of the call, and `all` is the
        // list below.
        let (name, all) = unsafe {
            (
                CStr::from_ptr((*it).dlpi_name),
                &mut *all.cast::<Vec<PathBuf>>(),
            )
        };
        all.extend(name.to_str().map(PathBuf::from));
        0
    }
    let mut all: Vec<PathBuf> = Vec::new();
    // SAFETY: `visit` takes the pointer as the type that it has here.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut all).cast()) };
    all
}
