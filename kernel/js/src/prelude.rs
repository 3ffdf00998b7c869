//! Runs the prelude, the JavaScript half of the kernel, in the first instance. The parts
//! that few kernels need are not in the image: each kernel loads them at first use.

use std::mem::replace;
use std::path::{Component, Path, PathBuf};

use wasmtime::{Result, bail, format_err};

use crate::engine::{Completion, PromiseState, Value};
use crate::host::Js;
use crate::host::file_errors::Failure;

include!(concat!(env!("OUT_DIR"), "/prelude.rs"));

/// Starts the name of each of the prelude's modules.
pub(crate) const SCHEME: &str = "cellkeep:";

/// The prelude's functions that the host calls; prelude/main.js describes them.
#[derive(Clone, Copy)]
pub(crate) struct Entries {
    pub bind: Value,
    pub send_data: Value,
    pub variables: Value,
    pub declare: Value,
    pub settle: Value,
    pub returned: Value,
    pub show: Value,
    pub describe: Value,
    pub report: Value,
    pub tidy: Value,
}

/// `native` is the object of the host's functions, in which the prelude leaves its entries.
pub(crate) fn install(js: &mut Js<'_>, native: Value) -> Result<Entries> {
    let mut result = js.eval_module("import './main.js'; import './library/scope.js'", SCHEME)?;
    while js.heap().next_job().is_some() {
        let job = js.run_job()?;
        js.discard(job)?;
    }
    if let Ok(promise) = result
        && js.promise_state(promise)? != Some(PromiseState::Fulfilled)
    {
        result = Err(js.promise_result(promise)?);
    }
    if let Err(thrown) = result {
        let mut read = |key| {
            let value = js.get(thrown, key)?;
            js.text(value, 4096).map(Option::unwrap_or_default)
        };
        bail!(
            "the prelude threw: {}\n{}",
            read("message")?,
            read("stack")?
        );
    }
    js.host().handles.rejections.take();
    let entries = js.get(native, "entries")?;
    Ok(Entries {
        bind: js.get(entries, "bind")?,
        send_data: js.get(entries, "sendData")?,
        variables: js.get(entries, "variables")?,
        declare: js.get(entries, "declare")?,
        settle: js.get(entries, "settle")?,
        returned: js.get(entries, "returned")?,
        show: js.get(entries, "show")?,
        describe: js.get(entries, "describe")?,
        report: js.get(entries, "report")?,
        tidy: js.get(entries, "tidy")?,
    })
}

/// The exports of one of the prelude's modules, which runs now unless it has.
pub(crate) fn load(js: &mut Js<'_>, file: &str) -> Result<Completion> {
    let mark = |js: &mut Js<'_>, is_loading| {
        (js.host().cell.as_mut())
            .is_some_and(|cell| replace(&mut cell.interrupts.is_loading_prelude, is_loading))
    };
    let was_loading = mark(js, true);
    let exports = match compile_import(js, &format!("{SCHEME}{file}"))? {
        Ok(import) => run_import(js, import, file)?,
        thrown => thrown,
    };
    mark(js, was_loading);
    Ok(exports)
}

/// Compiles a module that only imports the one of this name, and with it all that it needs.
pub(crate) fn compile_import(js: &mut Js<'_>, name: &str) -> Result<Completion> {
    let name = serde_json::to_string(name)?;
    js.compile_module(
        &format!("import * as it from {name}; export {{ it }}"),
        SCHEME,
    )
}

/// Runs what [`compile_import`] gave without the event loop, and gives the imported exports.
pub(crate) fn run_import(js: &mut Js<'_>, import: Value, name: &str) -> Result<Completion> {
    let promise = match js.evaluate(import)? {
        Ok(promise) => promise,
        thrown => return Ok(thrown),
    };
    let exports = match js.promise_state(promise)? {
        Some(PromiseState::Pending) => {
            let message = format!("Cannot require {name}: it awaits at its top level. Use import.");
            Err(Failure(message, "ERR_REQUIRE_ASYNC_MODULE").into_error(js)?)
        }
        Some(PromiseState::Rejected) => {
            let forgiven = js.host().handles.rejections.remove(promise);
            js.free(forgiven.unwrap_or(Value::UNDEFINED))?;
            Err(js.promise_result(promise)?)
        }
        _ => match js.namespace(import)? {
            Ok(own) => js
                .try_get(own, "it")
                .and_then(|it| js.free(own).map(|()| it))?,
            thrown => thrown,
        },
    };
    js.free(promise).map(|()| exports)
}

/// Keeping `RegExp.$1` and its kin slows every match, so that starts with the first source that
/// names one.
pub(crate) fn prepare_for(js: &mut Js<'_>, source: &str) -> Result<()> {
    const NAMES: [&str; 7] = [".$", ".last", ".input", ".left", ".right", "['$", "[\"$"];
    let mut members = source.split("RegExp").skip(1);
    if members.any(|rest| NAMES.iter().any(|name| rest.starts_with(name))) {
        let exports = load(js, "language/last_match.js")?;
        js.discard(exports)?;
    }
    Ok(())
}

/// The prelude's modules import each other by relative path. Any other name is resolved already.
pub(crate) fn resolve(importer: &str, specifier: &str) -> String {
    if !specifier.starts_with('.') {
        return specifier.to_owned();
    }
    let mut path = PathBuf::from(importer.trim_start_matches(SCHEME));
    path.pop();
    for part in Path::new(specifier).components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::Normal(name) => path.push(name),
            _ => {}
        }
    }
    format!("{SCHEME}{}", path.display())
}

pub(crate) fn source(name: &str) -> Result<&'static str> {
    let file = name.trim_start_matches(SCHEME);
    let found = PRELUDE.iter().find(|(known, _)| *known == file);
    (found.map(|(_, source)| *source)).ok_or_else(|| format_err!("the prelude has no {file}"))
}
