//! `eval`: one cell in the daemon, in a session that is set up as the caller is.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cellkeep::{Cell, ErrorKind, JsonText, Language, Sandbox, SandboxLevel, SessionInfo, Settings};
use cellkeep_manager::limits::{CODE_BYTES, ID_BYTES};
use cellkeep_python::Interpreter;
use serde::Deserialize;
use serde_json::{Value, json};

use super::managers::Managers;
use super::streaming;
use super::transcript::Transcript;
use crate::config::{Config, SettingsArgs};
use crate::console::{Failure, Printer, lines, print, remark, until_interrupted};
use crate::daemon::client::Client;
use crate::daemon::connection::CallError;
use crate::daemon::launch;

const STARTS: usize = 3;
/// Of the code, as a default summary.
const OPENING_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The cell's code; `-` reads it from standard input
    #[arg(allow_negative_numbers = true)]
    code: String,
    /// py, js or bash
    #[arg(short, long, value_name = "LANG", default_value = "py")]
    language: Language,
    /// The session [default: the current folder's own]
    #[arg(short, long, value_name = "NAME")]
    session: Option<String>,
    /// What the cell is for, for `ps` and its notice [default: the start of its code]
    #[arg(long, value_name = "TEXT")]
    summary: Option<String>,
    /// An id of your own for the cell, beside its run id
    #[arg(long, value_name = "ID")]
    cell_id: Option<String>,
    /// Start from an empty kernel
    #[arg(long)]
    reset: bool,
    /// Let `cellkeep send` feed the cell's standard input (not for JavaScript)
    #[arg(long)]
    stdin: bool,
    /// Set a variable first, to JSON or else to text
    #[arg(long, value_name = "NAME=VALUE", value_parser = read_input)]
    input: Vec<(String, JsonText)>,
    /// With json, give the last expression as data
    #[arg(long, value_name = "FORM", value_parser = ["text", "json"])]
    result: Option<String>,
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let config = args.settings.load()?;
    let code = if args.code == "-" {
        read_code()?
    } else {
        args.code.clone()
    };
    let session = args.session.clone().map_or_else(folder_session, Ok)?;
    refuse_weak_sandbox(&config.settings)?;
    let mut opened_at = None;
    let outcome = evaluate(&args, &config, &session, &code, &mut opened_at).await;
    if let (Err(_), Some(opened_at)) = (&outcome, opened_at) {
        let daemon = Managers::new(config, None)?.daemon();
        let _ = close_if_unused(daemon, &session, opened_at).await;
    }
    outcome
}

/// The daemon, with the session open as `eval` would open it.
pub async fn enter_without_cell(config: Config, session: &str) -> Result<Client, Failure> {
    refuse_weak_sandbox(&config.settings)?;
    let mut opened_at = None;
    let entered = enter(&config, session, None, &mut opened_at).await;
    if let (Err(_), Some(opened_at)) = (&entered, opened_at) {
        let _ = close_if_unused(Managers::new(config, None)?.daemon(), session, opened_at).await;
    }
    entered
}

/// A daemon that is already running may have a lower `sandboxMin` than the caller.
fn refuse_weak_sandbox(settings: &Settings) -> Result<(), Failure> {
    let asked = match settings.sandbox {
        Some(Sandbox::Off) => SandboxLevel::Off,
        Some(Sandbox::Basic) => SandboxLevel::Basic,
        _ => return Ok(()),
    };
    match settings.sandbox_min.filter(|least| asked < *least) {
        None => Ok(()),
        Some(least) => Err(Failure::usage(format!(
            "sandbox is {}, but the operator's sandboxMin is {least}. Ask for {least} or auto.",
            asked.as_str(),
            least = least.as_str(),
        ))),
    }
}

/// Otherwise the next `eval` would inherit the settings of one that was refused.
async fn close_if_unused(
    mut daemon: Client,
    session: &str,
    opened_at: u64,
) -> Result<(), CallError> {
    let listed: Value = daemon
        .ask("list", json!({ "session": session, "limit": 1 }))
        .await?;
    if listed["cells"][0]["startedAtMs"].as_u64() < Some(opened_at) {
        daemon
            .ask::<Value>("session.close", json!({ "session": session }))
            .await?;
    }
    Ok(())
}

/// Sets `opened_at`, in milliseconds since the epoch, if it opens the session.
async fn evaluate(
    args: &Args,
    config: &Config,
    session: &str,
    code: &str,
    opened_at: &mut Option<u64>,
) -> Result<u8, Failure> {
    let mut daemon = enter(config, session, Some(args), opened_at).await?;
    let opening = || code.trim_start().chars().take(OPENING_CHARS).collect();
    let Settings {
        timeout,
        on_timeout,
        hard_limit,
        ..
    } = config.settings;
    let params = json!({
        "session": session, "language": args.language, "code": code, "cellId": args.cell_id,
        "summary": args.summary.clone().unwrap_or_else(opening), "reset": args.reset, "stdin": args.stdin,
        "timeout": timeout, "onTimeout": on_timeout, "hardLimit": hard_limit,
        "inputs": args.input.iter().cloned().collect::<BTreeMap<_, _>>(), "result": args.result,
    });
    let parting = "The cell was not stopped. Use `cellkeep ps` and `cellkeep stop` for that.";
    until_interrupted(parting, async {
        let is_sent_off = timeout == Some(0.0);
        let clips = ["head_bytes", "tail_bytes"].map(|name| args.settings.has_flag(name));
        let streams = !(args.printer.json || is_sent_off || clips.contains(&true));
        let mut transcript = streams.then(Transcript::default);
        let mut cell: Cell = match &mut transcript {
            None => daemon.connection().await?.call("run", &params).await?,
            Some(transcript) => match streaming::run(&mut daemon, &params, transcript).await {
                Ok(cell) => cell,
                Err(error) => {
                    let _ = transcript.flush().await;
                    return Err(error.into());
                }
            },
        };
        let was_sent_off = is_sent_off && !cell.state.is_terminal();
        if was_sent_off && !args.printer.json {
            print(&lines(&cell.run_id)).await?;
            args.printer.ending(&cell).await;
            return Ok(0);
        }
        if args.result.as_deref() == Some("json") && !args.printer.json {
            if let Some(why) = &cell.json_error {
                return Err(Failure::new(format!("The result is no data: {why}.")));
            }
            cell.value = cell.json.as_ref().map(JsonText::to_string);
        }
        let code = args.printer.result(&mut daemon, cell, transcript).await?;
        Ok(if was_sent_off { 0 } else { code })
    })
    .await
}

fn read_input(word: &str) -> Result<(String, JsonText), &'static str> {
    let (name, value) = word.split_once('=').ok_or("give NAME=VALUE")?;
    let json = JsonText::new(value.as_bytes());
    Ok((
        name.into(),
        json.unwrap_or_else(|_| Value::from(value).into()),
    ))
}

fn read_code() -> Result<String, Failure> {
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(CODE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > CODE_BYTES {
        let most = CODE_BYTES >> 20;
        return Err(Failure::usage(format!(
            "A cell may have {most} MiB of code. Put data in a file."
        )));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (code, _, false) => Ok(code.into_owned()),
        _ => Err(Failure::usage("The code on standard input is not UTF-8.")),
    }
}

fn current_folder() -> Result<PathBuf, Failure> {
    std::env::current_dir()
        .map_err(|error| Failure::new(format!("Cannot use the current folder: {error}.")))
}

/// The current folder's path; if that cannot be a name, a digest of it and its end.
pub fn folder_session() -> Result<String, Failure> {
    let folder = current_folder()?;
    if let Some(name) = folder.to_str().filter(|name| name.len() <= ID_BYTES) {
        return Ok(name.to_owned());
    }
    let mut digest = DefaultHasher::new();
    folder.hash(&mut digest);
    let name = folder.to_string_lossy();
    let end = &name[name.ceil_char_boundary(name.len().saturating_sub(ID_BYTES / 2))..];
    Ok(format!("{:016x}{end}", digest.finish()))
}

/// The daemon, started if need be, with the session open.
async fn enter(
    config: &Config,
    session: &str,
    cell: Option<&Args>,
    opened_at: &mut Option<u64>,
) -> Result<Client, Failure> {
    // A daemon that this starts gets only the operator's settings, and the limits of one run
    // would otherwise stay with its session.
    let (mut own, mut starter) = (config.settings.clone(), config.clone());
    starter.settings = own.split_off_operators();
    // A daemon that is already running may allow more of the network, and it respells hosts.
    let has_bound = starter.settings.network_max.is_some();
    if has_bound || own.allow_hosts.is_some() || own.secrets.is_some() || own.setup.is_some() {
        let in_force = config.settings.clone().in_force()?;
        own.allow_hosts = own.allow_hosts.and(in_force.allow_hosts);
        own.secrets = own.secrets.and(in_force.secrets);
        own.setup = in_force.setup;
    }
    (own.timeout, own.on_timeout, own.hard_limit) = (None, None, None);
    let asked = resolved(own.clone())?;
    let own = with_surroundings(own)?;
    let (wanted, opening) = (resolved(own.clone())?, launch::portable(own)?);

    let managers = Managers::new(starter.clone(), None)?;
    let mut daemon = managers.daemon();
    let mut opened = open(&mut daemon, session, &opening, opened_at).await;
    for _ in 0..STARTS {
        // Another caller may end the daemon, or open the session, at the same moment.
        match &opened {
            Err(CallError::Absent | CallError::Lost) => launch::auto_start(&starter).await?,
            Err(error) if error.is_refusal(ErrorKind::SessionConflict) => {}
            _ => break,
        }
        opened = open(&mut daemon, session, &opening, opened_at).await;
    }
    let mut in_force = opened?;
    let state_dir = managers.folder.path().canonicalize()?;
    if in_force["workspace"]
        .as_str()
        .is_some_and(|it| Path::new(it).starts_with(state_dir))
    {
        in_force["workspace"] = Settings::PRIVATE_WORKSPACE.into();
    }
    let close = format!(
        "`cellkeep close -s {}`",
        shlex::try_quote(session).unwrap_or_default()
    );
    if let Some(name) = conflict(&asked, &wanted, &in_force, config.settings.sandbox_min) {
        if opened_at.is_some() {
            return Err(Failure::usage(format!(
                "The daemon would set {name} to {}, so nothing ran. Give {name} a value that both allow.",
                in_force[name]
            )));
        }
        return Err(Failure::usage(format!(
            "The session is open with {name} set to {}. Use another with -s, or end it with {close}.",
            in_force[name]
        )));
    }
    if cell.is_some_and(|it| it.session.is_none() && it.language == Language::Python)
        && wanted["python"] != in_force["python"]
    {
        remark(&format!(
            "This session keeps its interpreter, {}, until {close}.",
            in_force["python"]
        ))
        .await;
    }
    Ok(daemon)
}

/// Adds the caller's folder and interpreter, which the daemon cannot know.
fn with_surroundings(mut settings: Settings) -> Result<Settings, Failure> {
    let workspace = match settings.workspace {
        Some(given) => given,
        None => Settings::workspace_for(&current_folder()?),
    };
    settings.python = match Interpreter::named(settings.python.as_deref(), &workspace) {
        Ok(found) => Some(found),
        Err(refusal) if settings.python.is_some() => return Err(Failure::usage(refusal.0)),
        // The other languages need none.
        Err(_) => None,
    };
    settings.workspace = Some(workspace);
    Ok(settings)
}

/// `settings` as an open session reports them, with no link in a granted path.
fn resolved(mut settings: Settings) -> Result<Value, Failure> {
    for path in launch::granted_paths(&mut settings) {
        *path = path.canonicalize().map_err(|error| {
            Failure::usage(format!(
                "A setting names {path:?}: {error}. Give a path that exists."
            ))
        })?;
    }
    launch::portable(settings)
}

/// The settings in force. A live session is left alone: opening it would take its host tools.
async fn open(
    daemon: &mut Client,
    session: &str,
    settings: &Value,
    opened_at: &mut Option<u64>,
) -> Result<Value, CallError> {
    #[derive(Deserialize)]
    struct Open {
        sessions: Vec<SessionInfo>,
    }
    let Open { sessions } = daemon.ask("session.list", json!({})).await?;
    if let Some(live) = sessions.into_iter().find(|open| open.session == session) {
        return Ok(json!(live.settings));
    }
    let params = json!({ "session": session, "settings": settings });
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut opened: Value = daemon.ask("session.open", params).await?;
    *opened_at = Some(now.as_millis() as u64);
    Ok(opened["settings"].take())
}

/// The first setting that the caller gave and the session does not meet.
fn conflict<'a>(
    asked: &'a Value,
    wanted: &Value,
    in_force: &Value,
    least: Option<SandboxLevel>,
) -> Option<&'a str> {
    let level: Option<SandboxLevel> = serde_json::from_value(in_force["sandbox"].clone()).ok();
    if level < least {
        return Some("sandbox");
    }
    asked
        .as_object()?
        .keys()
        .map(String::as_str)
        .find(|name| match wanted[name].as_str() {
            Some("auto") => level < Some(SandboxLevel::Basic),
            _ => wanted[name] != in_force[name],
        })
}
