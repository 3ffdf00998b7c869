//! `eval`: one cell in the daemon, in a session that is set up as the caller is.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;

use cellkeep::{Cell, JsonText, Language, Settings};
use cellkeep_manager::limits::{CODE_BYTES, ID_BYTES};
use serde_json::{Value, json};

use super::streaming;
use super::transcript::Transcript;
use crate::config::{Config, SettingsArgs};
use crate::console::{Failure, Printer, lines, print, remark, until_interrupted};
use crate::daemon::StateFolder;
use crate::daemon::client::Client;
use crate::daemon::entry::{Entry, current_folder};
use crate::daemon::launch::is_listening;

/// Of the code, as a default summary.
const OPENING_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The cell's code; `-` reads it from standard input
    #[arg(allow_negative_numbers = true)]
    code: String,
    /// py, js, ts, bash, or a Jupyter kernel's name or language
    #[arg(short, long, value_name = "LANG", default_value = "py")]
    language: String,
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
    /// Run at once in a throw-away copy of the kernel, which changes no variable
    #[arg(long, conflicts_with = "reset")]
    scratch: bool,
    /// With own, a scratch cell changes no file either
    #[arg(long, value_name = "WHOSE", value_parser = ["shared", "own"], requires = "scratch")]
    files: Option<String>,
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
    let language = language_named(&args.language, &config).await?;
    let code = if args.code == "-" {
        read_code()?
    } else {
        args.code.clone()
    };
    let session = args.session.clone().map_or_else(folder_session, Ok)?;
    let mut entry = enter(&config, &session).await?;
    if args.session.is_none()
        && language == Language::Python
        && let Some(remark_text) = entry.other_interpreter()
    {
        remark(&remark_text).await;
    }
    let outcome = evaluate(&args, &config, &session, &code, &mut entry.daemon).await;
    if outcome.is_err() {
        entry.withdraw().await;
    }
    outcome
}

/// A daemon that is running may know Jupyter kernels that the caller's environment does not show.
async fn language_named(name: &str, config: &Config) -> Result<Language, Failure> {
    let known = name.parse().or_else(|_| {
        config.builder().jupyter_kernels();
        name.parse()
    });
    match known {
        Err(_) if is_listening(&StateFolder::of(config)?).await? => Language::named(name),
        known => known,
    }
    .map_err(Failure::usage)
}

/// The daemon, with the session open as `eval` opens it.
pub async fn enter(config: &Config, session: &str) -> Result<Entry, Failure> {
    // The limits of one run would otherwise stay with its session.
    let mut config = config.clone();
    let own = &mut config.settings;
    (own.timeout, own.on_timeout, own.hard_limit) = (None, None, None);
    Entry::new(&config, session, Settings::default()).await
}

async fn evaluate(
    args: &Args,
    config: &Config,
    session: &str,
    code: &str,
    daemon: &mut Client,
) -> Result<u8, Failure> {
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
        "scratch": args.scratch, "files": args.files,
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
            Some(transcript) => match streaming::run(daemon, &params, transcript).await {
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
        let code = args.printer.result(daemon, cell, transcript).await?;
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
