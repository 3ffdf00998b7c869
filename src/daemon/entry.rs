//! Opens a session in the daemon that is set up as the caller is.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cellkeep::{ErrorKind, Sandbox, SandboxLevel, SessionInfo, Settings};
use cellkeep_python::Interpreter;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::connection::CallError;
use super::{StateFolder, launch};
use crate::config::Config;
use crate::console::Failure;

const STARTS: usize = 3;

/// The daemon, with one session open.
pub struct Entry {
    pub daemon: Client,
    /// The settings with which this caller opens the session.
    pub opening: Value,
    session: String,
    in_force: Value,
    /// In milliseconds since the epoch, if the session was not open before.
    opened_at: Option<u64>,
}

impl Entry {
    /// Starts the daemon and opens the session, if need be. A session that is open already must
    /// have the settings of `config`, and need not have the `defaults`.
    pub async fn new(config: &Config, session: &str, defaults: Settings) -> Result<Self, Failure> {
        refuse_weak_sandbox(&config.settings)?;
        // A daemon that this starts gets only the operator's settings.
        let (mut own, mut starter) = (config.settings.clone(), config.clone());
        starter.settings = own.split_off_operators();
        // A daemon that is already running may allow more of the network, and it respells hosts.
        let has_bound = starter.settings.network_max.is_some();
        if has_bound || own.allow_hosts.is_some() || own.secrets.is_some() || own.setup.is_some() {
            // `setup` may name one of them.
            config.builder().jupyter_kernels();
            let in_force = config.settings.clone().in_force()?;
            own.allow_hosts = own.allow_hosts.and(in_force.allow_hosts);
            own.secrets = own.secrets.and(in_force.secrets);
            own.setup = in_force.setup;
        }
        let asked = resolved(own.clone())?;
        let own = with_surroundings(own.or(defaults))?;
        let (wanted, opening) = (resolved(own.clone())?, launch::portable(own)?);

        let folder = StateFolder::of(&starter)?;
        let mut entry = Self {
            daemon: Client::of_daemon(&folder),
            opening,
            session: session.to_owned(),
            in_force: Value::Null,
            opened_at: None,
        };
        let mut opened = entry.open().await;
        for _ in 0..STARTS {
            // Another caller may end the daemon, or open the session, at the same moment.
            match &opened {
                Err(CallError::Absent | CallError::Lost) => launch::auto_start(&starter).await?,
                Err(error) if error.is_refusal(ErrorKind::SessionConflict) => {}
                _ => break,
            }
            opened = entry.open().await;
        }
        entry.in_force = opened?;
        let state_dir = folder.path().canonicalize()?;
        let workspace = &mut entry.in_force["workspace"];
        if (workspace.as_str()).is_some_and(|it| Path::new(it).starts_with(state_dir)) {
            *workspace = Settings::PRIVATE_WORKSPACE.into();
        }
        let least = config.settings.sandbox_min;
        let Some(name) = conflict(&asked, &wanted, &entry.in_force, least) else {
            return Ok(entry);
        };
        let value = &entry.in_force[name];
        let refusal = match entry.opened_at {
            Some(_) => format!(
                "The daemon would set {name} to {value}, so nothing ran. Give {name} a value that both allow."
            ),
            None => format!(
                "The session is open with {name} set to {value}. Use another with -s, or end it with {}.",
                entry.close_command()
            ),
        };
        entry.withdraw().await;
        Err(Failure::usage(refusal))
    }

    /// A remark, if the session's interpreter is not the one that the caller would get.
    pub fn other_interpreter(&self) -> Option<String> {
        let (python, close) = (&self.in_force["python"], self.close_command());
        (self.opening["python"] != *python)
            .then(|| format!("This session keeps its interpreter, {python}, until {close}."))
    }

    /// Closes the session if this entry opened it and no cell has run since. The next caller would
    /// otherwise inherit the settings of one that was refused.
    pub async fn withdraw(mut self) {
        let Some(opened_at) = self.opened_at else {
            return;
        };
        // A request that failed may have left the connection unfit.
        self.daemon.disconnect();
        let params = json!({ "session": self.session, "limit": 1 });
        if let Ok(listed) = self.daemon.ask::<Value>("list", params).await
            && listed["cells"][0]["startedAtMs"].as_u64() < Some(opened_at)
        {
            let params = json!({ "session": self.session });
            let _ = self.daemon.ask::<Value>("session.close", params).await;
        }
    }

    fn close_command(&self) -> String {
        let name = shlex::try_quote(&self.session).unwrap_or_default();
        format!("`cellkeep close -s {name}`")
    }

    /// The settings in force. A live session is left alone: opening it would take its host tools.
    async fn open(&mut self) -> Result<Value, CallError> {
        #[derive(Deserialize)]
        struct Open {
            sessions: Vec<SessionInfo>,
        }
        let Open { sessions } = self.daemon.ask("session.list", json!({})).await?;
        if let Some(live) = sessions.into_iter().find(|it| it.session == self.session) {
            return Ok(json!(live.settings));
        }
        let params = json!({ "session": self.session, "settings": self.opening });
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut opened: Value = self.daemon.ask("session.open", params).await?;
        self.opened_at = Some(now.as_millis() as u64);
        Ok(opened["settings"].take())
    }
}

/// A daemon that is already running may have a lower `sandboxMin` than the caller.
fn refuse_weak_sandbox(settings: &Settings) -> Result<(), Failure> {
    let asked = match settings.sandbox {
        Some(Sandbox::Off) => SandboxLevel::Off,
        Some(Sandbox::Basic) => SandboxLevel::Basic,
        Some(Sandbox::Strict) => SandboxLevel::Strict,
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

pub fn current_folder() -> Result<PathBuf, Failure> {
    std::env::current_dir()
        .map_err(|error| Failure::new(format!("Cannot use the current folder: {error}.")))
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
    settings.vm_kernel = (settings.vm_kernel).map(|image| image.canonicalize().unwrap_or(image));
    launch::portable(settings)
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
