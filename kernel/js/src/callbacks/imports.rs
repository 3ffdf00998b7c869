//! Modules from the workspace and its packages, for `import` and for `require`.
//!
//! The engine keeps ES modules. prelude/node/commonjs.js keeps CommonJS ones, and Node's own.

use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use wasmtime::{Caller, Result, format_err};

use crate::engine::{Completion, Evaluation, Value};
use crate::host::file_errors::Failure;
use crate::host::module_resolver::{Resolver, Syntax, builtin};
use crate::host::module_versions::{Loaded, digest, read};
use crate::host::{Host, Js};
use crate::{prelude, typescript};

/// It shares the file's first line, so no line moves.
const WRAPPER: &str = "(function (exports, require, module, __filename, __dirname) {";

/// Retires each module under `root` that changed, threw, or was stopped half way, and then those
/// that import one.
fn refresh(js: &mut Js<'_>, root: &Path) {
    let graph = js.host().handles.modules.graph(root);
    for path in &graph {
        let Some(loaded) = js.host().handles.modules.loaded(path) else {
            continue;
        };
        let evaluation = (loaded.address).map_or(Evaluation::Done, |it| js.heap().evaluation(it));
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

/// The name of the module that `importer` asks for. That is a module's name, a file's path, or
/// anything else for a cell.
pub(super) fn resolve(
    js: &mut Js<'_>,
    importer: &str,
    specifier: &str,
    syntax: Syntax,
) -> std::result::Result<String, Failure> {
    let host = js.host();
    let (Some(session), Some(cell)) = (&host.session, &mut host.cell) else {
        return Err(Failure("No cell is running.".into(), "ERR_INVALID_STATE"));
    };
    let known = host.handles.modules.path(importer);
    if let Some(name) = builtin(specifier) {
        // A package may import one of the missing modules, as long as it calls nothing in it.
        let is_package = known.is_some_and(|file| file.iter().any(|part| part == "node_modules"));
        return Ok(format!(
            "node:{name}{}",
            if is_package { "#package" } else { "" }
        ));
    }
    let is_from_cell = known.is_none();
    if is_from_cell {
        cell.resolver = None;
    }
    let file = known.or(Some(Path::new(importer)).filter(|file| file.is_absolute()));
    let resolver = cell.resolver.get_or_insert_with(|| Resolver::new(session));
    let path = resolver.resolve(session, file, specifier, syntax)?;
    if is_from_cell {
        refresh(js, &path);
    }
    Ok(js.host().handles.modules.link(importer, path))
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
    if importer.starts_with(prelude::SCHEME) {
        return js.new_c_string(&prelude::resolve(&importer, &specifier));
    }
    match resolve(&mut js, &importer, &specifier, Syntax::Import) {
        Ok(name) => js.new_c_string(&name),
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
    let compiled = if name.starts_with(prelude::SCHEME) {
        js.compile_module(prelude::source(&name)?, &name)?
    } else if name.starts_with("node:") {
        compile_facade(&mut js, &name, Value::UNDEFINED)?
    } else {
        load(&mut js, &name)?
    };
    match compiled {
        Ok(module) => Ok(module.address()),
        Err(thrown) => js.throw(thrown).map(|_| 0),
    }
}

/// A module's file.
struct Source {
    path: PathBuf,
    digest: u64,
    /// JavaScript, or for JSON the expression that gives its value.
    code: String,
    format: Format,
}

#[derive(PartialEq)]
enum Format {
    Json,
    Module,
    CommonJs,
    /// As in Node, it is CommonJS if it compiles as that.
    Either,
}

/// Reads the file behind a name. `Err` is what to throw.
fn open(js: &mut Js<'_>, name: &str) -> Result<std::result::Result<Source, Value>> {
    let host = js.host();
    let (session, path) = (host.session.as_ref())
        .zip(host.handles.modules.path(name).map(Path::to_owned))
        .ok_or_else(|| format_err!("{name} was never resolved"))?;
    let source = format_of(&path).and_then(|format| {
        let mut code = read(session, &path)?;
        let digest = digest(&code);
        if format == Format::Json {
            code = json_expression(&path, &code)?;
        } else if (path.extension()).is_some_and(|it| it == "ts" || it == "mts" || it == "cts") {
            code = typescript::strip(&code).map_err(|error| {
                let place = format!("{}:{}:{}", path.display(), error.line, error.column);
                let message = format!("{place} is not TypeScript: {}", error.message);
                Failure(message, "ERR_INVALID_TYPESCRIPT_SYNTAX")
            })?;
        }
        Ok(Source {
            path,
            digest,
            code,
            format,
        })
    });
    Ok(match source {
        Ok(source) => prelude::prepare_for(js, &source.code).map(|()| Ok(source))?,
        Err(failure) => Err(failure.into_error(js)?),
    })
}

fn format_of(path: &Path) -> std::result::Result<Format, Failure> {
    let reason = match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => return Ok(Format::Json),
        Some("mjs" | "mts") => return Ok(Format::Module),
        Some("cjs" | "cts") => return Ok(Format::CommonJs),
        Some("node" | "wasm") => {
            "this kernel runs no native add-on and no WebAssembly. Run it with `node` in a bash cell"
        }
        Some("tsx" | "jsx" | "css") => "only JavaScript, TypeScript and JSON are modules",
        _ => return Ok(Format::Either),
    };
    let message = format!("Cannot load {}: {reason}.", path.display());
    Err(Failure(message, "ERR_UNKNOWN_FILE_EXTENSION"))
}

fn json_expression(path: &Path, text: &str) -> std::result::Result<String, Failure> {
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Ok(format!("JSON.parse({})", serde_json::Value::from(text))),
        Err(error) => {
            let message = format!("{} is not JSON: {error}", path.display());
            Err(Failure(message, "ERR_INVALID_JSON"))
        }
    }
}

/// A file that does not compile is noted too, for the source line in its error.
fn note_loaded(js: &mut Js<'_>, source: &Source, address: Option<u32>) {
    let host = js.host();
    let loaded = Loaded {
        digest: source.digest,
        address,
        owner: host.owner,
    };
    host.handles.modules.set_loaded(source.path.clone(), loaded);
}

fn load(js: &mut Js<'_>, name: &str) -> Result<Completion> {
    let source = match open(js, name)? {
        Ok(source) => source,
        Err(thrown) => return Ok(Err(thrown)),
    };
    let code = &source.code;
    let may_be_commonjs = match source.format {
        Format::Json | Format::Module => false,
        Format::CommonJs => true,
        Format::Either => code.contains("exports") || code.contains("require"),
    };
    let body = match may_be_commonjs {
        true => compile_body(js, name, &source)?,
        false => Ok(Value::UNDEFINED),
    };
    let compiled = match body {
        Ok(Value::UNDEFINED) => compile_module(js, name, &source)?,
        Ok(body) => compile_facade(js, name, body).and_then(|it| js.free(body).map(|()| it))?,
        thrown => thrown,
    };
    note_loaded(js, &source, Some(compiled.map_or(0, Value::address)));
    Ok(compiled)
}

fn compile_module(js: &mut Js<'_>, name: &str, source: &Source) -> Result<Completion> {
    if let Some(cell) = &mut js.host().cell {
        cell.compiling.push(source.path.clone());
    }
    let compiled = match source.format {
        Format::Json => js.compile_module(&format!("export default {}", source.code), name)?,
        _ => js.compile_module(&source.code, name)?,
    };
    if let Some(cell) = &mut js.host().cell {
        cell.compiling.pop();
    }
    if let Ok(module) = compiled {
        set_meta(js, module, &source.path)?;
    }
    Ok(compiled)
}

/// The function that runs a file as CommonJS, or undefined for an ES module.
fn compile_body(js: &mut Js<'_>, name: &str, source: &Source) -> Result<Completion> {
    let opening = match source.format {
        Format::Module => return Ok(Ok(Value::UNDEFINED)),
        Format::Json => "module.exports = ",
        _ if source.code.starts_with("#!") => "//",
        _ => "",
    };
    let body = js.eval_script(&format!("{WRAPPER}{opening}{}\n}})", source.code), name)?;
    if body.is_err() && source.format == Format::Either {
        return js.discard(body).map(|()| Ok(Value::UNDEFINED));
    }
    if js.host().handles.modules.loaded(&source.path).is_none() {
        note_loaded(js, source, None);
    }
    Ok(body)
}

/// An ES module with the exports of a CommonJS one, which has to run now for their names.
fn compile_facade(js: &mut Js<'_>, name: &str, body: Value) -> Result<Completion> {
    let commonjs = match prelude::load(js, "node/commonjs.js")? {
        Ok(exports) => exports,
        thrown => return Ok(thrown),
    };
    let (describe, shown) = (js.get(commonjs, "facade")?, js.new_string(name)?);
    let facade = js.call(describe, &[shown, body])?;
    [commonjs, describe, shown]
        .into_iter()
        .try_for_each(|it| js.free(it))?;
    let Ok(facade) = facade else {
        return Ok(facade);
    };
    let code = js.get(facade, "code")?;
    let text = js.text(code, usize::MAX)?.unwrap_or_default();
    js.free(code)?;
    let compiled = js.compile_module(&text, name)?;
    let Ok(module) = compiled else {
        return js.free(facade).map(|()| compiled);
    };
    let meta = js.import_meta(module)?;
    js.define(meta, "facade", facade)?;
    js.free(meta).map(|()| compiled)
}

/// For `require`: as [`compile_body`], by name.
pub(super) fn compile_commonjs(js: &mut Js<'_>, name: &str) -> Result<Completion> {
    match open(js, name)? {
        Ok(source) => compile_body(js, name, &source),
        Err(thrown) => Ok(Err(thrown)),
    }
}

/// For `require`: runs an ES module at once, and gives its exports.
pub(super) fn require_module(js: &mut Js<'_>, name: &str) -> Result<Completion> {
    let import = match prelude::compile_import(js, name)? {
        Ok(import) => import,
        thrown => return Ok(thrown),
    };
    // The engine cannot link to a module that it is still compiling or running.
    let modules = js.host().handles.modules.clone();
    let graph = modules.path(name).map(|path| modules.graph(path));
    for path in graph.unwrap_or_default() {
        let address = modules.loaded(&path).and_then(|loaded| loaded.address);
        if (js.host().cell.as_ref()).is_some_and(|cell| cell.compiling.contains(&path))
            || address.is_some_and(|address| js.heap().is_evaluating(address))
        {
            let shown = path.display();
            let message = format!("Cannot require {name} in a cycle with {shown}. Use import().");
            let failure = Failure(message, "ERR_REQUIRE_CYCLE_MODULE");
            return failure.into_error(js).map(Err);
        }
    }
    prelude::run_import(js, import, name)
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
