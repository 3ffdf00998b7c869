//! Starts the daemon in the background.
//!
//! Its standard error is a pipe to the starter until it listens, so the end of that pipe means
//! either that it is ready or that the pipe holds the reason why not.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use cellkeep::Settings;
use cellkeep_manager::{FIELDS, variable_for};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::{LastStart, StateFolder, socket};
use crate::config::Config;
use crate::console::Failure;

const REASON_BYTES: u64 = 16 * 1024;

/// Like [`ensure`], for a command whose user did not ask for a daemon.
pub async fn auto_start(config: &Config) -> Result<(), Failure> {
    let folder = StateFolder::of(config)?;
    let reason = match LastStart::read(&folder) {
        _ if config.forbids_auto_start => "auto_start is false",
        Some(last) if last.forbids_auto_start => "the last one ran with auto_start set to false",
        _ => return ensure(config, &[]).await,
    };
    if is_listening(&folder).await? {
        return Ok(());
    }
    Err(Failure::new(format!(
        "No daemon is running, and none was started, because {reason}. \
         Start its service, or run `cellkeep serve`."
    )))
}

/// Returns once a daemon listens. If one has to be started, it gets `config` and `flags`.
pub async fn ensure(config: &Config, flags: &[&str]) -> Result<(), Failure> {
    let folder = StateFolder::of(config)?;
    if is_listening(&folder).await? {
        return Ok(());
    }
    keep_descriptors_from_children();
    let mut daemon = command(config, &folder)?.args(flags).spawn()?;
    let mut reason = Vec::new();
    if let Some(pipe) = daemon.stderr.take() {
        pipe.take(REASON_BYTES).read_to_end(&mut reason).await?;
    }
    // It may be another's, which won the race.
    if is_listening(&folder).await? {
        return Ok(());
    }
    let ending = daemon.wait().await?;
    let reason = String::from_utf8_lossy(&reason);
    let message = match reason.trim() {
        "" => format!(
            "The daemon ended as it started ({ending}). See {:?}.",
            folder.log()
        ),
        reason => reason.trim_start_matches("cellkeep: ").to_owned(),
    };
    Err(if ending.code() == Some(2) {
        Failure::usage(message)
    } else {
        Failure::new(message)
    })
}

pub async fn is_listening(folder: &StateFolder) -> Result<bool, Failure> {
    let path = folder.socket();
    match socket::connect(&path).await {
        Ok(stream) => Ok(stream.is_some()),
        Err(error) => Err(Failure::new(format!(
            "Cannot use the socket {path:?}: {error}."
        ))),
    }
}

/// The daemon serves every folder, so it takes neither its starter's folder nor its venv.
fn command(config: &Config, folder: &StateFolder) -> Result<Command, Failure> {
    let mut settings = config.settings.clone();
    settings.state_dir = Some(folder.path().to_owned());
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--launched-with", &portable(settings)?.to_string()]);
    if let Some(file) = &config.file {
        command.arg("--config").arg(file);
    }
    for field in FIELDS.iter() {
        command.env_remove(variable_for(field.name));
    }
    command.env_remove("VIRTUAL_ENV").current_dir("/");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    Ok(command)
}

pub fn granted_paths(settings: &mut Settings) -> impl Iterator<Item = &mut PathBuf> {
    let workspace = settings.workspace.iter_mut();
    let workspace = workspace.filter(|path| *path != Path::new(Settings::PRIVATE_WORKSPACE));
    workspace.chain(
        settings
            .read
            .iter_mut()
            .chain(&mut settings.write)
            .flatten(),
    )
}

/// `settings` as JSON that means the same to a process in another folder. Links stay, since the
/// sandbox has to see whether a cell could have planted them.
pub fn portable(mut settings: Settings) -> Result<serde_json::Value, Failure> {
    for path in granted_paths(&mut settings) {
        *path = std::path::absolute(&path)?;
        if path.to_str().is_none() {
            return Err(Failure::usage(format!(
                "The path {path:?} is not UTF-8. Rename it, or set another workspace."
            )));
        }
    }
    if let Some(image) = &mut settings.vm_kernel {
        *image = std::path::absolute(&image)?;
    }
    // A bare name is for a search of PATH.
    if let Some(python) = &mut settings.python
        && python.components().count() > 1
    {
        *python = std::path::absolute(&python)?;
    }
    serde_json::to_value(settings).map_err(|error| Failure::usage(format!("Bad setting: {error}.")))
}

/// A pipe or a lock that our own starter left open would otherwise last as long as the daemon.
fn keep_descriptors_from_children() {
    for entry in std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten()
    {
        let number = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok());
        if let Some(number @ 3..) = number {
            // SAFETY: it is open, as the listing shows, and no other thread closes descriptors yet.
            let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
            let _ = fcntl_setfd(descriptor, FdFlags::CLOEXEC);
        }
    }
}
