//! Fetches the JavaScript engine and its libraries, checks them, and embeds them with the prelude.

mod tuning;

use std::collections::HashMap;
use std::error::Error;
use std::fmt::Write as _;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use sha2::{Digest, Sha256};
use wasmparser::{ConstExpr, DataKind, Dylink0Subsection, KnownCustom, Operator, Parser, Payload};

struct Package {
    name: &'static str,
    version: &'static str,
    sha256: &'static str,
    /// Names a copy of the tarball, for a build without the network.
    offline_variable: &'static str,
}

/// src/engine/heap.rs and tuning/quickjs.rs describe this very build: check them against any other.
const ENGINE: Package = Package {
    name: "quickjs-wasi",
    version: "3.7.1",
    sha256: "8c3aaf3e2ec0caaa6c025631dbb1454217454ce82ec5b196520adc00ddfb9156",
    offline_variable: "QUICKJS_WASI_TARBALL",
};
/// prelude/web/streams.js lists the globals that this version names.
const STREAMS: Package = Package {
    name: "web-streams-polyfill",
    version: "4.5.1",
    sha256: "5d7862804fd5a3e018a84b78631159368ecdd683c71725a02758cfed3f827a03",
    offline_variable: "WEB_STREAMS_POLYFILL_TARBALL",
};
/// prelude/node/modules.js says which of its modules serve, and the files beside it mend them.
const NODE_MODULES: Package = Package {
    name: "@jspm/core",
    version: "2.1.0",
    sha256: "03f58f124bc351a4d965291ab4d961794508b612ec116ad215700a28e3b43b44",
    offline_variable: "JSPM_CORE_TARBALL",
};
const NODE_FILES: &str = "assert buffer diagnostics_channel events path punycode querystring \
    stream string_decoder url util zlib \
    chunk-BlJi4mNy chunk-CcCWfKp1 chunk-CkFCi-G1 chunk-DtcTpLWz chunk-DtuTasat";
/// The other files that those import, with the name of the export and the prelude's module that
/// gives it. Besides `process`, they are older copies of modules, which only zlib uses.
const REPLACED_FILES: [(&str, &str, &str); 4] = [
    ("chunk-DEMDiNwt", "p", "process"),
    ("chunk-B6-G-Ftj", "e", "stream"),
    ("chunk-CjPlbOtt", "e", "assert"),
    ("chunk-D3uu3VYh", "X", "util"),
];
/// What only the older copies need.
const EMPTIED_FILES: &str =
    "chunk-CbQqNoLO chunk-DtDiafJB chunk-tHuMsdT0 chunk-B738Er4n chunk-b0rmRow7";
/// The globals that the libraries name, which a cell may have hidden by the time one is loaded.
const LIBRARY_SCOPE: &str = "AbortController, Array, ArrayBuffer, BigInt, Boolean, DataView, Date, \
    Error, Function, JSON, Map, Math, Number, Object, Promise, RangeError, Reflect, RegExp, Set, \
    String, Symbol, TypeError, URL, Uint8Array, WeakMap, console, queueMicrotask, globalThis";
/// The engine's test of a spread call's length, and the number in its message. The limit of 65,535
/// guards nothing of that width, and becomes 131,071: a little over Node's.
const ARGUMENT_LIMIT: [&[u8]; 2] = [
    b"\x41\x80\x80\x04\x4f\x04\x40\x20\x06\x41\xff\xff\x03",
    b"\x41\x80\x80\x08\x4f\x04\x40\x20\x06\x41\xff\xff\x07",
];
const EXTENSIONS: [&str; 4] = ["url", "encoding", "headers", "crypto"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=prelude");
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let files = unpack(&fetch(&ENGINE, &out)?)?;

    let engine = with_longer_calls(&files["package/quickjs.wasm"])?;
    let main = embed_part(&out, "quickjs", &engine, tuning::engine)?;
    let mut code = format!("pub(super) static MAIN: Part = {main};\n");
    for (name, value) in tuning::CONSTANTS {
        writeln!(code, "pub(super) const {name}: u32 = {value};")?;
    }
    code += "static EXTENSIONS: &[Part] = &[\n";
    for name in EXTENSIONS {
        let wasm = &files[&format!("package/extensions/{name}/{name}.so")];
        let part = embed_part(&out, name, wasm, |code, _| tuning::extension(code))?;
        writeln!(code, "{part},")?;
    }
    fs::write(out.join("engine.rs"), code + "];\n")?;

    let mut code = String::from("static PRELUDE: &[(&str, &str)] = &[\n");
    for (name, source) in libraries(&out)? {
        let path = out.join(&name);
        fs::write(&path, source)?;
        writeln!(code, "(\"library/{name}\", include_str!({path:?})),")?;
    }
    let prelude = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("prelude");
    for path in scripts(&prelude)? {
        let name = path.strip_prefix(&prelude)?;
        writeln!(code, "({name:?}, include_str!({path:?})),")?;
    }
    Ok(fs::write(out.join("prelude.rs"), code + "];\n")?)
}

fn with_longer_calls(engine: &[u8]) -> Result<Vec<u8>> {
    let [old, new] = ARGUMENT_LIMIT;
    let start = (engine.windows(old.len()).position(|bytes| bytes == old))
        .ok_or("the engine's limit on arguments is not where it was")?;
    Ok([&engine[..start], new, &engine[start + old.len()..]].concat())
}

/// The name and source of each module in the prelude's folder `library`.
fn libraries(out: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let import = format!("import {{ {LIBRARY_SCOPE} }} from './scope.js';");
    let scoped = |source: &[u8]| [import.as_bytes(), source].concat();
    let scope = format!("export const {{ {LIBRARY_SCOPE} }} = global");
    let streams = &unpack(&fetch(&STREAMS, out)?)?["package/dist/ponyfill.mjs"];
    let mut modules = vec![
        ("scope.js".to_owned(), scope.into()),
        ("web-streams.js".to_owned(), scoped(streams)),
    ];
    for (name, export, module) in REPLACED_FILES {
        let source = format!("export {{ default as {export} }} from '../node/{module}.js'");
        modules.push((format!("{name}.js"), source.into()));
    }
    modules.extend((EMPTIED_FILES.split(' ')).map(|name| (format!("{name}.js"), Vec::new())));
    let files = unpack(&fetch(&NODE_MODULES, out)?)?;
    for name in NODE_FILES.split(' ') {
        let source = &files[&format!("package/nodelibs/browser/{name}.js")];
        modules.push((format!("{name}.js"), scoped(source)));
    }
    Ok(modules)
}

fn fetch(package: &Package, out: &Path) -> Result<Vec<u8>> {
    let Package {
        name,
        version,
        offline_variable,
        ..
    } = package;
    let pinned = format!("{name}@{version}");
    let stem = name.trim_start_matches('@').replace('/', "-");
    let tarball = format!("{stem}-{version}.tgz");
    println!("cargo::rerun-if-env-changed={offline_variable}");
    if let Some(path) = env::var_os(offline_variable) {
        return read_checked(package, Path::new(&path));
    }
    if let Ok(earlier) = read_checked(package, &out.join(&tarball)) {
        return Ok(earlier);
    }
    let offline = format!("set {offline_variable} to the absolute path of a copy of {tarball}");
    let packed = Command::new("npm")
        .args(["pack", &pinned, "--ignore-scripts", "--loglevel=error"])
        .current_dir(out)
        .output()
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => format!(
                "npm is not on PATH, and the build gets the JavaScript engine with it. \
                 Install Node.js, which includes npm, or {offline}."
            ),
            _ => format!("cannot run npm: {error}. Repair it, or {offline}."),
        })?;
    if !packed.status.success() {
        let said = String::from_utf8_lossy(&packed.stderr);
        return Err(format!(
            "`npm pack {pinned}` failed. Check the network, or {offline}. npm said:\n{said}"
        )
        .into());
    }
    read_checked(package, &out.join(&tarball))
}

fn read_checked(package: &Package, path: &Path) -> Result<Vec<u8>> {
    let Package {
        name,
        version,
        sha256,
        ..
    } = package;
    let remedy = format!("Get the file with `npm pack {name}@{version}`.");
    let bytes =
        fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}. {remedy}"))?;
    let found: String = Sha256::digest(&bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    if found != *sha256 {
        return Err(format!("{path:?} has SHA-256 {found}, not {sha256}. {remedy}").into());
    }
    Ok(bytes)
}

fn unpack(tarball: &[u8]) -> Result<HashMap<String, Vec<u8>>> {
    let mut files = HashMap::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(tarball)).entries()? {
        let mut entry = entry?;
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        files.insert(entry.path()?.display().to_string(), bytes);
    }
    Ok(files)
}

/// Parts a module's code from its static data, so that a new instance copies nothing: it maps the
/// prepared memory image instead. Returns the Rust expression for the `Part`.
fn embed_part(
    out: &Path,
    name: &str,
    wasm: &[u8],
    tune: fn(Vec<u8>, &[u8]) -> Result<Vec<u8>>,
) -> Result<String> {
    let (mut code, mut data) = (Vec::new(), Vec::new());
    let mut data_offset = None;
    let (mut memory_size, mut table_size) = (0, 0);
    let mut section_start = 0;
    for payload in Parser::new(0).parse_all(wasm) {
        let payload = payload?;
        let section_end = match &payload {
            Payload::Version { range, .. } => range.end,
            other => match other.as_section() {
                Some((_, range)) => range.end,
                None => continue,
            },
        };
        match payload {
            Payload::DataSection(segments) => {
                for segment in segments {
                    let segment = segment?;
                    let DataKind::Active { offset_expr, .. } = segment.kind else {
                        return Err(format!("{name} has a passive data segment").into());
                    };
                    let offset = constant_part(&offset_expr)?;
                    data.resize(offset - *data_offset.get_or_insert(offset), 0);
                    data.extend_from_slice(segment.data);
                }
            }
            Payload::CustomSection(section) => {
                if let KnownCustom::Dylink0(subsections) = section.as_known() {
                    for subsection in subsections {
                        if let Dylink0Subsection::MemInfo(info) = subsection? {
                            (memory_size, table_size) = (info.memory_size, info.table_size);
                        }
                    }
                }
            }
            Payload::DataCountSection { .. } => {}
            _ => code.extend_from_slice(&wasm[section_start..section_end]),
        }
        section_start = section_end;
    }
    let code_path = out.join(format!("{name}.wasm"));
    let data_path = out.join(format!("{name}.data"));
    let data_offset = data_offset.unwrap_or(0);
    let memory = [&vec![0; data_offset][..], &data].concat();
    fs::write(&code_path, tune(code, &memory)?)?;
    fs::write(&data_path, data)?;
    Ok(format!(
        "Part {{ name: {name:?}, code: include_bytes!({code_path:?}), \
         data: include_bytes!({data_path:?}), data_offset: {data_offset}, \
         memory_size: {memory_size}, table_size: {table_size} }}"
    ))
}

/// A segment's address is a constant, added to `__memory_base` in an extension.
fn constant_part(address: &ConstExpr<'_>) -> Result<usize> {
    for operator in address.get_operators_reader() {
        if let Operator::I32Const { value } = operator? {
            return Ok(value.try_into()?);
        }
    }
    Ok(0)
}

fn scripts(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(scripts(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "js") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
