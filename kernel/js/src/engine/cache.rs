//! Keeps compiled modules on disk. A missing, damaged or unwritable cache only costs time.

use std::fs::{DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use wasmtime::{Engine, Module, Result, ensure, format_err};

pub(super) fn module(engine: &Engine, name: &str, wasm: &[u8], cache_dir: &Path) -> Result<Module> {
    let mut key = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut key);
    crc32fast::hash(wasm).hash(&mut key);
    let path = cache_dir.join(format!("{name}-{:016x}.cwasm", key.finish()));

    match read(engine, &path) {
        Ok(module) => return Ok(module),
        Err(error) => tracing::debug!(?path, %error, "compiling a part of the JavaScript engine"),
    }
    let module = Module::from_binary(engine, wasm)?;
    if let Err(error) = write(&module, cache_dir, &path) {
        tracing::warn!(?path, %error, "cannot cache the compiled JavaScript engine");
    }
    Ok(module)
}

fn read(engine: &Engine, path: &Path) -> Result<Module> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(
        metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0,
        "another user can write the file"
    );
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let (code, checksum) = (bytes.split_last_chunk()).ok_or_else(|| format_err!("empty file"))?;
    ensure!(
        crc32fast::hash(code).to_le_bytes() == *checksum,
        "the file is damaged"
    );
    // SAFETY: these bytes are what `write` got from `Module::serialize`: only this user can write
    // the file, the sandbox keeps cells out of its folder, and the checksum matches.
    unsafe { Module::deserialize(engine, code) }
}

/// Racing processes each rename a whole file into place.
fn write(module: &Module, cache_dir: &Path, path: &Path) -> Result<()> {
    let mut folder = DirBuilder::new();
    folder.recursive(true).mode(0o700).create(cache_dir)?;
    let code = module.serialize()?;
    let mut file = tempfile::NamedTempFile::new_in(cache_dir)?;
    file.write_all(&code)?;
    file.write_all(&crc32fast::hash(&code).to_le_bytes())?;
    file.persist(path)?;
    Ok(())
}
