//! ES modules from the workspace and its packages.

use std::path::Path;

use serde::de::IgnoredAny;
use wasmtime::{Caller, Result, format_err};

use crate::engine::{Completion, Evaluation, Value};
use crate::host::file_errors::Failure;
use crate::host::module_resolver::Resolver;
use crate::host::module_versions::{Loaded, digest, read};
use crate::host::{Host, Js};
use crate::prelude;

/// Retires each module under `root` that changed, threw, or was stopped half way, and then those
/// that import one.
fn refresh(js: &mut Js<'_>, root: &Path) {
    let graph = js.host().handles.modules.graph(root);
    for path in &graph {
        let Some(loaded) = js.host().handles.modules.loaded(path) else {
            continue;
        };
        let evaluation = js.heap().evaluation(loaded.address);
        let host = js.host();
        let source = (host.session.as_ref()).and_then(|session| read(session, path).ok());
        if evaluation == Evaluation::Threw
            || (evaluation == Evaluation::Unfinished && host.has_ended(loaded.owner))
            || source.is_none_or(|source| digest(&source) != loaded.digest)
        {
            host.handles.modules.retire(path);
        }
    }
    let modules = &mut js.host().handles.modules;
    while let Some(path) = graph.iter().find(|path| modules.imports_retired(path)) {
        modules.retire(path);
    }
}

/// The engine's module name normalizer. Returns a C string, or null after throwing.
pub(crate) fn on_resolve(
    mut caller: Caller<'_, Host>,
    _context: u32,
    importer: u32,
    specifier: u32,
    _opaque: u32,
) -> Result<u32> {
    let mut js = Js::of(&mut caller);
    let (importer, specifier) = (js.c_string(importer)?, js.c_string(specifier)?);
    let host = js.host();
    let (Some(session), Some(cell)) = (&host.session, &mut host.cell) else {
        return js.new_c_string(&prelude::resolve(&importer, &specifier));
    };
    let file = host.handles.modules.path(&importer);
    let is_from_cell = file.is_none();
    if is_from_cell {
        cell.resolver = None;
    }
    let resolver = cell.resolver.get_or_insert_with(|| Resolver::new(session));
    match resolver.resolve(session, file, &specifier) {
        Ok(path) => {
            if is_from_cell {
                refresh(&mut js, &path);
            }
            let name = js.host().handles.modules.link(&importer, path);
            js.new_c_string(&name)
        }
        Err(failure) => {
            let error = failure.into_error(&mut js)?;
            js.throw(error).map(|_| 0)
        }
    }
}

/// The engine's module loader. Returns the compiled module's address, or null after throwing.
pub(crate) fn on_load(
    mut caller: Caller<'_, Host>,
    _context: u32,
    name: u32,
    _opaque: u32,
) -> Result<u32> {
    let mut js = Js::of(&mut caller);
    let name = js.c_string(name)?;
    let compiled = match js.host().session {
        Some(_) => load(&mut js, &name)?,
        None => js.compile_module(prelude::source(&name)?, &name)?,
    };
    match compiled {
        Ok(module) => Ok(module.address()),
        Err(thrown) => js.throw(thrown).map(|_| 0),
    }
}

fn load(js: &mut Js<'_>, name: &str) -> Result<Completion> {
    let host = js.host();
    let (session, path) = (host.session.as_ref())
        .zip(host.handles.modules.path(name).map(Path::to_owned))
        .ok_or_else(|| format_err!("{name} was never resolved"))?;
    let source = match read(session, &path) {
        Ok(source) => source,
        Err(failure) => return failure.into_error(js).map(Err),
    };
    let compiled = match as_module(js, &path, &source)? {
        Ok(code) => js.compile_module(code.as_deref().unwrap_or(&source), name)?,
        Err(failure) => return failure.into_error(js).map(Err),
    };
    if let Ok(module) = compiled {
        set_meta(js, module, &path)?;
    }
    // A file that does not compile is noted too, for the source line in its error.
    let loaded = Loaded {
        digest: digest(&source),
        address: compiled.map_or(0, Value::address),
        owner: js.host().owner,
    };
    js.host().handles.modules.set_loaded(path, loaded);
    Ok(compiled)
}

/// The code that stands for a file, unless that is the file's own.
fn as_module(
    js: &mut Js<'_>,
    path: &Path,
    source: &str,
) -> Result<std::result::Result<Option<String>, Failure>> {
    let shown = path.display();
    let is_commonjs = match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => {
            let literal = serde_json::to_string(source)?;
            return Ok(match serde_json::from_str::<IgnoredAny>(source) {
                Ok(_) => Ok(Some(format!("export default JSON.parse({literal})"))),
                Err(error) => Err(Failure(
                    format!("{shown} is not JSON: {error}"),
                    "ERR_INVALID_JSON",
                )),
            });
        }
        Some("ts" | "mts" | "cts" | "tsx" | "jsx" | "node" | "wasm" | "css") => {
            let message =
                format!("Cannot import {shown}: only JavaScript and JSON can be imported.");
            return Ok(Err(Failure(message, "ERR_UNKNOWN_FILE_EXTENSION")));
        }
        Some("mjs") => false,
        Some("cjs") => true,
        // As in Node, a file with `import` or `export` is a module, and no script can have those.
        _ => {
            let signs = ["module.exports", "exports.", "exports,", "require("];
            signs.iter().any(|sign| source.contains(sign)) && js.parses_as_script(source)?
        }
    };
    if is_commonjs {
        let message = format!(
            "Cannot import {shown}: it is CommonJS, and this kernel loads only ES modules. \
             Use a package with an ES module build, such as lodash-es for lodash, \
             or write the file with import and export."
        );
        return Ok(Err(Failure(message, "ERR_COMMONJS")));
    }
    Ok(Ok(None))
}

fn set_meta(js: &mut Js<'_>, module: Value, path: &Path) -> Result<()> {
    let meta = js.import_meta(module)?;
    let filename = path.display().to_string();
    let dirname = path.parent().unwrap_or(path).display().to_string();
    let mut url = String::from("file://");
    for byte in filename.bytes() {
        match byte {
            b'!' | b'$' | b'&'..=b';' | b'=' | b'@'..=b'Z' | b'_' | b'a'..=b'z' | b'~' => {
                url.push(byte.into());
            }
            _ => url += &format!("%{byte:02X}"),
        }
    }
    for (key, text) in [("url", url), ("filename", filename), ("dirname", dirname)] {
        let text = js.new_string(&text)?;
        js.define(meta, key, text)?;
    }
    js.free(meta)
}
