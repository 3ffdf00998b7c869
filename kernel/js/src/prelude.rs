//! Runs the prelude, the JavaScript half of the kernel, in the first instance.

use std::path::{Component, Path, PathBuf};

use wasmtime::{Result, bail, format_err};

use crate::engine::{Completion, PromiseState, Value};
use crate::host::Js;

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
    pub close_groups: Value,
}

/// `native` is the object of the host's functions, in which the prelude leaves its entries.
pub(crate) fn install(js: &mut Js<'_>, native: Value) -> Result<Entries> {
    let mut result = js.eval_module("import './main.js'", SCHEME)?;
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
        close_groups: js.get(entries, "closeGroups")?,
    })
}

/// The library of web streams, as a function of `parameters`. Few kernels need it, so it is not in
/// the image.
pub(crate) fn compile_streams(js: &mut Js<'_>, parameters: &str) -> Result<Completion> {
    let source = format!("(function ({parameters}) {{{STREAMS}\n}})");
    js.eval_script(&source, &format!("{SCHEME}web-streams-polyfill"))
}

/// The prelude's modules import each other by relative path.
pub(crate) fn resolve(importer: &str, specifier: &str) -> String {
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
