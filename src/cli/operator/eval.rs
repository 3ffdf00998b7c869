//! `eval`: one cell in the daemon, in a session that is set up as the caller is.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};

use cellkeep::{Cell, ErrorKind, Language, SandboxLevel, SessionInfo, Settings};
use cellkeep_manager::limits::{CODE_BYTES, ID_BYTES};
use cellkeep_sandbox::Interpreter;
use serde::Deserialize;
use serde_json::{Value, json};

use super::link::Trouble;
use super::managers::Managers;
use super::peer::Peer;
use super::printer::{Printer, remark, until_interrupted};
use crate::cli::Failure;
use crate::cli::config::{Config, SettingsArgs};
use crate::cli::daemon::launch;

const STARTS: usize = 3;
/// Of the code, as a default summary.
const OPENING_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The cell's code; `-` reads it from standard input
    #[arg(allow_negative_numbers = true)]
    code: String,
    /// py or js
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
    /// Let `cellkeep send` feed the cell's standard input (Python only)
    #[arg(long)]
    stdin: bool,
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
    let mut daemon = enter(&config, &session, &args).await?;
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
    });
    let parting = "The cell was not stopped. Use `cellkeep ps` and `cellkeep stop` for that.";
    until_interrupted(parting, async {
        let cell: Cell = daemon.link().await?.call("run", &params).await?;
        let was_sent_off = timeout == Some(0.0) && !cell.state.is_terminal();
        let code = args.printer.result(&mut daemon, cell).await?;
        Ok(if was_sent_off { 0 } else { code })
    })
    .await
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
async fn enter(config: &Config, session: &str, args: &Args) -> Result<Peer, Failure> {
    // A daemon that this starts gets only the operator's settings, and the limits of one run
    // would otherwise stay with its session.
    let (mut own, mut starter) = (config.settings.clone(), config.clone());
    starter.settings = Settings::default();
    starter.settings.state_dir = own.state_dir.take();
    starter.settings.hard_limit_max = own.hard_limit_max.take();
    starter.settings.sandbox_min = own.sandbox_min.take();
    starter.settings.spill_total_mb = own.spill_total_mb.take();
    (own.timeout, own.on_timeout, own.hard_limit) = (None, None, None);
    let asked = resolved(own.clone())?;
    let own = with_surroundings(own)?;
    let (wanted, opening) = (resolved(own.clone())?, launch::portable(own)?);

    let managers = Managers::new(starter.clone(), None)?;
    let mut daemon = managers.daemon();
    let mut opened = open(&mut daemon, session, &opening).await;
    for _ in 0..STARTS {
        // Another caller may end the daemon, or open the session, at the same moment.
        match &opened {
            Err(Trouble::Absent | Trouble::Lost) => launch::ensure(&starter, &[]).await?,
            Err(trouble) if trouble.is_refusal(ErrorKind::SessionConflict) => {}
            _ => break,
        }
        opened = open(&mut daemon, session, &opening).await;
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
        return Err(Failure::usage(format!(
            "The session is open with {name} set to {}. Use another with -s, or end it with {close}.",
            in_force[name]
        )));
    }
    if args.session.is_none()
        && args.language == Language::Python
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
        // JavaScript needs none.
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
async fn open(daemon: &mut Peer, session: &str, settings: &Value) -> Result<Value, Trouble> {
    #[derive(Deserialize)]
    struct Open {
        sessions: Vec<SessionInfo>,
    }
    let Open { sessions } = daemon.ask("session.list", json!({})).await?;
    if let Some(live) = sessions.into_iter().find(|open| open.session == session) {
        return Ok(json!(live.settings));
    }
    let params = json!({ "session": session, "settings": settings });
    Ok(daemon.ask::<Value>("session.open", params).await?["settings"].take())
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
