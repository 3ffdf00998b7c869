//! The host's functions that the prelude calls; prelude/native.js gives their types.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use cellkeep_kernel::limits::{JSON_BYTES, TEXT_BYTES};
use cellkeep_kernel::{Data, Display};
use wasmtime::{Caller, Result, format_err};

use super::{date_text, file_calls, hashes, imports};
use crate::engine::{AllocationFailed, Completion, PromiseState, Value};
use crate::host::file_errors::{Failure, decode};
use crate::host::module_resolver::Syntax;
use crate::host::open_requests::Unsent;
use crate::host::pending_calls::{ToolCall, Waiter};
use crate::host::session::Session;
use crate::host::timers::Timer;
use crate::host::{Host, Js};
use crate::{intl, prelude, requests, tool_calls, traceback};

const ARITY: usize = 4;
/// Longer than any path that the system takes, so a cut path is refused.
const PATH_BYTES: usize = 8192;
const READ_BUFFER: usize = 64 << 10;
/// The most that is read of a text to format or to compare.
const INTL_BYTES: usize = 1 << 20;
const NOTHING: Result<Completion> = Ok(Ok(Value::UNDEFINED));

/// The arguments are borrowed.
type Native = fn(&mut Js<'_>, [Value; ARITY]) -> Result<Completion>;

const NATIVES: &[(&str, Native)] = &[
    ("write", write),
    ("writeError", write_error),
    ("data", data),
    ("promiseState", promise_state),
    ("promiseResult", promise_result),
    ("proxyTarget", proxy_target),
    ("proxyHandler", proxy_handler),
    ("className", class_name),
    ("freshIterator", fresh_iterator),
    ("captured", captured),
    ("lexicals", lexicals),
    ("frames", frames),
    ("setTimer", set_timer),
    ("clearTimer", clear_timer),
    ("refTimer", ref_timer),
    ("display", display),
    ("phase", phase),
    ("readFile", read_file),
    ("writeFile", write_file),
    ("environment", environment),
    ("parallelWidth", parallel_width),
    ("tools", list_tools),
    ("callTool", call_tool),
    ("sendRequest", send_request),
    ("readResponse", read_response),
    ("closeRequest", close_request),
    ("load", load),
    ("resolveModule", resolve_module),
    ("compileCommonJs", compile_commonjs),
    ("requireModule", require_module),
    ("exit", exit),
    ("system", system),
    ("file", file),
    ("hash", hash),
    ("isoDate", iso_date),
    ("intl", intl),
    ("compare", compare),
];

/// Leaves the object of all natives in a global, which the prelude takes away.
pub(crate) fn install(js: &mut Js<'_>) -> Result<Value> {
    let native = js.new_object()?;
    for (index, (name, _)) in (0..).zip(NATIVES) {
        let function = js.new_native(name, ARITY as u32, index)?;
        js.define(native, name, function)?;
    }
    let global = js.heap().global();
    js.define(global, "native", native)?;
    Ok(js.duplicate(native))
}

pub(crate) fn dispatch(
    mut caller: Caller<'_, Host>,
    _context: u32,
    _this: u64,
    _count: u32,
    list: u32,
    index: u32,
) -> Result<u64> {
    let mut js = Js::of(&mut caller);
    let (_, native) = (NATIVES.get(index as usize)).ok_or_else(|| format_err!("no such native"))?;
    let heap = js.heap();
    let arguments = std::array::from_fn(|n| heap.value(list, 8 * n as u32));
    let result = match native(&mut js, arguments.map(|it| it.unwrap_or(Value::UNDEFINED))) {
        Ok(Ok(value)) => value,
        Ok(Err(thrown)) => js.throw(thrown)?,
        Err(error) if error.is::<AllocationFailed>() => js.throw_out_of_memory()?,
        Err(trap) => return Err(trap),
    };
    Ok(result.0)
}

fn session<'a>(js: &'a mut Js<'_>) -> Result<&'a Session> {
    (js.host().session.as_ref()).ok_or_else(|| format_err!("the prelude has no session"))
}

fn write(js: &mut Js<'_>, [text, ..]: [Value; ARITY]) -> Result<Completion> {
    js.with_bytes(text, |bytes, host| host.print(bytes))?;
    NOTHING
}

fn write_error(js: &mut Js<'_>, [text, ..]: [Value; ARITY]) -> Result<Completion> {
    js.with_bytes(text, |bytes, host| {
        host.print_to(bytes, |sink, bytes| sink.error_output(bytes))
    })?;
    NOTHING
}

fn data(js: &mut Js<'_>, [is_json, text, is_finished, _]: [Value; ARITY]) -> Result<Completion> {
    let text = js.text(text, JSON_BYTES + 4)?.unwrap_or_default();
    let json = if is_json == Value::bool(true) {
        Ok(&*text)
    } else {
        Err(text.clone())
    };
    let data = Data::new(json, is_finished == Value::bool(true));
    let host = js.host();
    let Some(cell) = host.cell.as_mut().filter(|cell| cell.owner == host.owner) else {
        return Ok(Ok(Value::bool(false)));
    };
    cell.data = Some(data);
    js.heap().poll_soon();
    Ok(Ok(Value::bool(true)))
}

fn promise_state(js: &mut Js<'_>, [promise, ..]: [Value; ARITY]) -> Result<Completion> {
    Ok(Ok(match js.promise_state(promise)? {
        Some(PromiseState::Pending) => Value::int(0),
        Some(PromiseState::Fulfilled) => Value::int(1),
        Some(PromiseState::Rejected) => Value::int(2),
        None => Value::UNDEFINED,
    }))
}

fn promise_result(js: &mut Js<'_>, [promise, ..]: [Value; ARITY]) -> Result<Completion> {
    js.promise_result(promise).map(Ok)
}

fn proxy_target(js: &mut Js<'_>, [proxy, ..]: [Value; ARITY]) -> Result<Completion> {
    proxy_part(js, proxy, Js::proxy_target)
}

fn proxy_handler(js: &mut Js<'_>, [proxy, ..]: [Value; ARITY]) -> Result<Completion> {
    proxy_part(js, proxy, Js::proxy_handler)
}

fn proxy_part<'a>(
    js: &mut Js<'a>,
    proxy: Value,
    part: fn(&mut Js<'a>, Value) -> Result<Completion>,
) -> Result<Completion> {
    if !js.heap().is_proxy(proxy) {
        return NOTHING;
    }
    match part(js, proxy)? {
        Ok(part) => Ok(Ok(part)),
        Err(revoked) => js.free(revoked).and(NOTHING),
    }
}

fn class_name(js: &mut Js<'_>, [value, ..]: [Value; ARITY]) -> Result<Completion> {
    if js.heap().is_proxy(value) {
        return js.new_string("Proxy").map(Ok);
    }
    match js.heap().class(value) {
        Some(class) => js.class_name(class).map(Ok),
        None => js.new_string("").map(Ok),
    }
}

fn fresh_iterator(js: &mut Js<'_>, [iterator, part, ..]: [Value; ARITY]) -> Result<Completion> {
    match (js.heap().fresh_iterator(iterator), part.as_int()) {
        (Some((collection, _)), Some(0)) => Ok(Ok(js.duplicate(collection))),
        (Some((_, kind)), _) => Ok(Ok(Value::int(kind))),
        (None, _) => NOTHING,
    }
}

fn captured(js: &mut Js<'_>, [function, ..]: [Value; ARITY]) -> Result<Completion> {
    let Some((is_strict, found)) = js.heap().captured(function) else {
        return NOTHING;
    };
    let (answer, variables) = (js.new_object()?, js.new_object()?);
    for (index, (address, name, value)) in found.into_iter().enumerate() {
        let (entry, name, value) = (js.new_object()?, js.new_string(&name)?, js.duplicate(value));
        js.define(entry, "id", Value::int(address as i32))?;
        js.define(entry, "name", name)?;
        js.define(entry, "value", value)?;
        js.define(variables, &index.to_string(), entry)?;
    }
    js.define(answer, "isStrict", Value::bool(is_strict))?;
    js.define(answer, "variables", variables)?;
    Ok(Ok(answer))
}

fn lexicals(js: &mut Js<'_>, _: [Value; ARITY]) -> Result<Completion> {
    let lexicals = js.heap().lexicals();
    Ok(Ok(js.duplicate(lexicals)))
}

fn frames(js: &mut Js<'_>, [stack, ..]: [Value; ARITY]) -> Result<Completion> {
    let stack = js.text(stack, 2 * TEXT_BYTES)?.unwrap_or_default();
    let text = traceback::render(js.host(), traceback::parse(&stack));
    js.new_string(&text).map(Ok)
}

fn set_timer(
    js: &mut Js<'_>,
    [id, callback, delay, repeats]: [Value; ARITY],
) -> Result<Completion> {
    let timer = Timer {
        callback: js.duplicate(callback),
        owner: js.host().owner,
        delay: Duration::from_millis(count(delay).unwrap_or(0)),
        repeats: repeats == Value::bool(true),
        is_referenced: true,
    };
    let replaced = js
        .host()
        .handles
        .timers
        .set(id.as_int().unwrap_or(0), timer);
    js.free(replaced.unwrap_or(Value::UNDEFINED)).and(NOTHING)
}

fn clear_timer(js: &mut Js<'_>, [id, ..]: [Value; ARITY]) -> Result<Completion> {
    let callback = id
        .as_int()
        .and_then(|id| js.host().handles.timers.clear(id));
    js.free(callback.unwrap_or(Value::UNDEFINED)).and(NOTHING)
}

fn ref_timer(js: &mut Js<'_>, [id, is_referenced, ..]: [Value; ARITY]) -> Result<Completion> {
    let timers = &mut js.host().handles.timers;
    if let Some(timer) = id.as_int().and_then(|id| timers.get_mut(id)) {
        timer.is_referenced = is_referenced == Value::bool(true);
    }
    NOTHING
}

fn count(value: Value) -> Option<u64> {
    value.as_int()?.try_into().ok()
}

/// Returns false for JSON that cannot be passed on, which is then better shown as text.
fn display(js: &mut Js<'_>, [mime_type, data, ..]: [Value; ARITY]) -> Result<Completion> {
    let mime_type = js.text(mime_type, 255)?.unwrap_or_default();
    let taken = js.with_bytes(data, |bytes, host| {
        let cell = host.cell.as_mut()?;
        if let Err(reason) = cell.displays.spend(bytes.len()) {
            if cell.displays.refusal != reason {
                (cell.sink).output(format!("[display dropped: {reason}]\n").as_bytes());
                cell.displays.refusal = reason;
            }
            return Some(());
        }
        cell.sink.display(match mime_type.as_str() {
            "application/json" => Display::json(bytes)?,
            _ => Display::new(mime_type, String::from_utf8_lossy(bytes).into()),
        });
        Some(())
    })?;
    Ok(Ok(Value::bool(taken.flatten().is_some())))
}

fn phase(js: &mut Js<'_>, [title, ..]: [Value; ARITY]) -> Result<Completion> {
    let title = js.text(title, 1024)?.unwrap_or_default();
    if let Some(cell) = &js.host().cell {
        cell.sink.phase(&title);
    }
    NOTHING
}

/// Whether the cell has been asked to stop, for work that no tick reaches.
fn stop_check(js: &mut Js<'_>) -> impl Fn() -> bool + use<> {
    let control = (js.host().cell.as_ref()).map(|cell| cell.interrupts.control.clone());
    move || (control.as_ref()).is_some_and(|control| control.stop().is_some())
}

fn read_file(js: &mut Js<'_>, [path, offset, limit, _]: [Value; ARITY]) -> Result<Completion> {
    let path = js.text(path, PATH_BYTES)?.unwrap_or_default();
    let is_stopped = stop_check(js);
    let lines = (count(offset).unwrap_or(1), count(limit));
    let text = read_lines(session(js)?, &path, lines, is_stopped);
    text_or_throw(js, text)
}

fn read_lines(
    session: &Session,
    path: &str,
    (first, limit): (u64, Option<u64>),
    is_stopped: impl Fn() -> bool,
) -> std::result::Result<String, Failure> {
    let failed = |error: io::Error| Failure(format!("cannot read {path}: {error}"), "EIO");
    let mut file = BufReader::with_capacity(READ_BUFFER, session.files.open(path)?);
    let mut line = 1;
    while line < first && !file.fill_buf().map_err(failed)?.is_empty() {
        // No tick reaches this, and the file may be huge.
        if is_stopped() {
            return Err(failed(io::ErrorKind::Interrupted.into()));
        }
        let mut buffered = file.buffer();
        let skipped = buffered.skip_until(b'\n').map_err(failed)?;
        line += u64::from(file.buffer()[skipped - 1] == b'\n');
        file.consume(skipped);
    }

    let max_bytes = session.max_file_bytes();
    let mut file = file.take(max_bytes + 1);
    let mut bytes = Vec::new();
    match limit {
        None => drop(file.read_to_end(&mut bytes).map_err(failed)?),
        Some(limit) => {
            for _ in 0..limit {
                if file.read_until(b'\n', &mut bytes).map_err(failed)? == 0 {
                    break;
                }
            }
        }
    }
    if bytes.len() as u64 > max_bytes {
        let message = format!(
            "{path} is over {} MiB, half of memoryMb. Read it in parts, with offset and limit.",
            max_bytes >> 20
        );
        return Err(Failure(message, "EFBIG"));
    }
    let mut text = decode(path, bytes)?;
    if text.contains('\r') {
        text = text.replace("\r\n", "\n");
    }
    Ok(text)
}

fn write_file(js: &mut Js<'_>, [path, text, append, _]: [Value; ARITY]) -> Result<Completion> {
    let path = js.text(path, PATH_BYTES)?.unwrap_or_default();
    let written = js.with_bytes(text, |bytes, host| {
        let files = &host.session.as_ref()?.files;
        Some(match append == Value::bool(true) {
            true => files.append(&path, bytes),
            false => files.write(&path, bytes),
        })
    })?;
    match written.flatten() {
        Some(Err(error)) => Failure::from(error).into_error(js).map(Err),
        _ => NOTHING,
    }
}

fn environment(js: &mut Js<'_>, _: [Value; ARITY]) -> Result<Completion> {
    let spec = &session(js)?.spec;
    let mut variables = BTreeMap::from_iter(cellkeep_sandbox::environment(&spec.policy));
    variables.extend(spec.gateway.iter().flat_map(|gateway| gateway.stand_ins()));
    let json = serde_json::to_string(&Vec::from_iter(variables))?;
    js.new_string(&json).map(Ok)
}

fn parallel_width(js: &mut Js<'_>, _: [Value; ARITY]) -> Result<Completion> {
    let width = session(js)?.spec.parallel_width;
    Ok(Ok(Value::int(width.clamp(1, i32::MAX as u32) as i32)))
}

fn list_tools(js: &mut Js<'_>, _: [Value; ARITY]) -> Result<Completion> {
    let tools = js.host().cell.as_ref().map(|cell| cell.sink.tools());
    let json = serde_json::to_string(&tools.unwrap_or_default())?;
    js.new_string(&json).map(Ok)
}

fn call_tool(js: &mut Js<'_>, [name, arguments, settle, _]: [Value; ARITY]) -> Result<Completion> {
    let call = ToolCall {
        name: js.duplicate(name),
        arguments: js.duplicate(arguments),
        waiter: waiter(js, settle),
    };
    tool_calls::call(js, call).and(NOTHING)
}

fn waiter(js: &mut Js<'_>, settle: Value) -> Waiter {
    Waiter {
        settle: js.duplicate(settle),
        owner: js.host().owner,
    }
}

fn send_request(js: &mut Js<'_>, [head, body, settle, _]: [Value; ARITY]) -> Result<Completion> {
    let request = Unsent {
        head: js.duplicate(head),
        body: js.duplicate(body),
        waiter: waiter(js, settle),
    };
    requests::send(js, request).map(|id| Ok(Value::int(id)))
}

fn read_response(js: &mut Js<'_>, [id, settle, ..]: [Value; ARITY]) -> Result<Completion> {
    let waiter = waiter(js, settle);
    requests::read(js.host(), id.as_int().unwrap_or(0), waiter);
    NOTHING
}

fn close_request(js: &mut Js<'_>, [id, ..]: [Value; ARITY]) -> Result<Completion> {
    for value in requests::close(js.host(), id.as_int().unwrap_or(0)) {
        js.free(value)?;
    }
    NOTHING
}

fn load(js: &mut Js<'_>, [file, ..]: [Value; ARITY]) -> Result<Completion> {
    let file = js.text(file, PATH_BYTES)?.unwrap_or_default();
    prelude::load(js, &file)
}

fn resolve_module(js: &mut Js<'_>, [importer, wanted, ..]: [Value; ARITY]) -> Result<Completion> {
    let importer = js.text(importer, PATH_BYTES)?.unwrap_or_default();
    let wanted = js.text(wanted, PATH_BYTES)?.unwrap_or_default();
    let name = imports::resolve(js, &importer, &wanted, Syntax::Require);
    text_or_throw(js, name)
}

fn text_or_throw(
    js: &mut Js<'_>,
    text: std::result::Result<String, Failure>,
) -> Result<Completion> {
    match text {
        Ok(text) => js.new_string(&text).map(Ok),
        Err(failure) => failure.into_error(js).map(Err),
    }
}

fn compile_commonjs(js: &mut Js<'_>, [name, ..]: [Value; ARITY]) -> Result<Completion> {
    let name = js.text(name, PATH_BYTES)?.unwrap_or_default();
    imports::compile_commonjs(js, &name)
}

fn require_module(js: &mut Js<'_>, [name, ..]: [Value; ARITY]) -> Result<Completion> {
    let name = js.text(name, PATH_BYTES)?.unwrap_or_default();
    imports::require_module(js, &name)
}

fn exit(js: &mut Js<'_>, [code, ..]: [Value; ARITY]) -> Result<Completion> {
    let host = js.host();
    let Some(cell) = host.cell.as_mut().filter(|cell| cell.owner == host.owner) else {
        return Ok(Ok(Value::bool(false)));
    };
    cell.exit_code = code.as_int().or(Some(0));
    js.heap().poll_soon();
    Ok(Ok(Value::bool(true)))
}

fn system(js: &mut Js<'_>, _: [Value; ARITY]) -> Result<Completion> {
    let (session, names) = (session(js)?, rustix::system::uname());
    let facts = serde_json::json!({
        "workspace": session.spec.policy.workspace.to_string_lossy(),
        "memory": session.max_bytes(),
        "pid": std::process::id(),
        "machine": names.machine().to_string_lossy(),
        "release": names.release().to_string_lossy(),
        "hostname": names.nodename().to_string_lossy(),
        "used": js.heap().allocated_bytes(),
    });
    js.new_string(&facts.to_string()).map(Ok)
}

fn file(js: &mut Js<'_>, [call, bytes, ..]: [Value; ARITY]) -> Result<Completion> {
    // Two paths, whose JSON may take six bytes for one.
    let call = js.text(call, 13 * PATH_BYTES)?.unwrap_or_default();
    let files = session(js)?.files.clone();
    let answer = js.with_array(bytes, |bytes, _| file_calls::answer(&files, &call, bytes))?;
    let answer = answer.unwrap_or_else(|| file_calls::answer(&files, &call, &mut []));
    text_or_throw(js, answer)
}

fn hash(js: &mut Js<'_>, [algorithm, data, ..]: [Value; ARITY]) -> Result<Completion> {
    let algorithm = js.text(algorithm, 32)?.unwrap_or_default();
    let is_stopped = stop_check(js);
    let digest = js.with_array(data, |data, _| {
        hashes::digest(&algorithm, data, &is_stopped)
    })?;
    match digest.flatten() {
        Some(digest) => js.new_bytes(&digest).map(Ok),
        None => js.new_error("The hash was interrupted", "EINTR").map(Err),
    }
}

fn iso_date(js: &mut Js<'_>, [text, ..]: [Value; ARITY]) -> Result<Completion> {
    let iso = js.with_bytes(text, |text, _| date_text::to_iso(text))?;
    js.new_string(&iso.flatten().unwrap_or_default()).map(Ok)
}

fn intl(js: &mut Js<'_>, [request, ..]: [Value; ARITY]) -> Result<Completion> {
    let request = js.text(request, INTL_BYTES)?.unwrap_or_default();
    let answer = intl::answer(&request).map_err(|error| Failure(error.to_string(), "ERR_INTL"));
    text_or_throw(js, answer)
}

fn compare(js: &mut Js<'_>, [options, one, other, _]: [Value; ARITY]) -> Result<Completion> {
    let [options, one, other] = [options, one, other].map(|text| js.text(text, INTL_BYTES));
    let [options, one, other] = [options?, one?, other?].map(Option::unwrap_or_default);
    match intl::compare(&options, &one, &other) {
        Ok(order) => Ok(Ok(Value::int(order as i32))),
        Err(error) => Failure(error.to_string(), "ERR_INTL")
            .into_error(js)
            .map(Err),
    }
}
