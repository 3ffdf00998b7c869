//! Starts a Jupyter kernel, and waits until it answers.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use cellkeep_keeper::os;
use cellkeep_keeper::wire::Setup;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use zeromq::ZmqResult;

use crate::client::{Channel, Client, SOCKETS};
use crate::implementation::Implementation;
use crate::outputs::plain;
use crate::ports::PREFIX_VARIABLE;
use crate::runner::Runner;
use crate::start::{self, Start};

const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// After its reply, a kernel's broadcast has this long to come before the kernel is asked again.
const BROADCAST_PATIENCE: Duration = Duration::from_millis(50);
const LAST_WORDS_BYTES: usize = 2000;

pub struct Started {
    pub runner: Runner,
    pub client: Client,
    pub implementation: Implementation,
    pub interrupts_by_message: bool,
}

/// What the kernel is told to listen on. It gets Unix sockets either way.
#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Unix,
    Tcp,
}

enum Failure {
    /// It ended without having made a socket, perhaps because it knows only TCP.
    NoSockets(String),
    Other(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

/// `library` is the one that `lib.rs` makes.
pub async fn start(setup: &Setup, splits_streams: bool, library: &OwnedFd) -> io::Result<Started> {
    let described = setup.environment.iter().find(|it| it.0 == start::VARIABLE);
    let start: Start = serde_json::from_str(described.map_or("", |it| &it.1))?;
    let mut attempted = attempt(setup, &start, splits_streams, library, Transport::Unix).await;
    if let Err(Failure::NoSockets(_)) = attempted {
        attempted = attempt(setup, &start, splits_streams, library, Transport::Tcp).await;
    }
    attempted.map_err(|(Failure::NoSockets(why) | Failure::Other(why))| io::Error::other(why))
}

async fn attempt(
    setup: &Setup,
    start: &Start,
    splits_streams: bool,
    library: &OwnedFd,
    transport: Transport,
) -> Result<Started, Failure> {
    let folder = setup.scratch.join(&start.folder);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder)?;
    env::set_current_dir(&folder)?;
    // A socket's path may have only 107 bytes, and this one is short wherever the folder is.
    let sockets = format!("/proc/{}/cwd/{SOCKETS}", os::pid());
    let file = folder.join("connection.json");

    let mut command = Command::new(&setup.executable);
    let fill = |word: &String| word.replace("{connection_file}", &file.to_string_lossy());
    command.args(start.arguments.iter().map(fill));
    command.current_dir(&setup.workspace).env_clear();
    command.env("NO_COLOR", "1");
    command.envs(setup.environment.iter().cloned());
    command.env_remove(start::VARIABLE);
    let mut client = Client::new()?;
    if transport == Transport::Tcp || setup.level.needs_judge() && !setup.network {
        let mut preloaded = format!("/proc/{}/fd/{}", os::pid(), library.as_raw_fd());
        let users = setup.environment.iter().filter(|it| it.0 == "LD_PRELOAD");
        preloaded.extend(users.map(|(_, libraries)| format!(":{libraries}")));
        command.env("LD_PRELOAD", preloaded);
    }
    let (transport, address) = match transport {
        Transport::Unix => ("ipc", sockets.as_str()),
        Transport::Tcp => {
            command.env(PREFIX_VARIABLE, &sockets);
            ("tcp", "127.0.0.1")
        }
    };
    fs::write(
        &file,
        client.connection_file(&start.name, transport, address),
    )?;
    let mut runner = Runner::spawn(command, splits_streams)?;

    let mut words = Vec::new();
    let greeted = tokio::select! {
        Ok(implementation) = greet(&mut client) => Ok(implementation),
        why = watch(&mut runner, &mut words) => Err(why),
    };
    // What it says as it starts belongs to no cell.
    runner.read(|_, bytes| keep_end(&mut words, bytes));
    let implementation = greeted.map_err(|why| {
        let words = plain(&String::from_utf8_lossy(&words));
        let has_sockets = Path::new(&format!("{SOCKETS}-{}", Channel::Shell as u16)).exists();
        let text = match words.trim() {
            "" => why,
            words => format!("{why}, and said:\n{words}"),
        };
        match runner.ending().is_some() && !has_sockets {
            true => Failure::NoSockets(text),
            false => Failure::Other(text),
        }
    })?;
    runner.note_ready();
    Ok(Started {
        runner,
        client,
        implementation,
        interrupts_by_message: start.interrupts_by_message,
    })
}

/// Broadcasts are dropped until the subscription has arrived, so it asks until one comes.
async fn greet(client: &mut Client) -> ZmqResult<Implementation> {
    client.connect().await?;
    loop {
        let asked = (client.request(Channel::Shell, "kernel_info_request", json!({}))).await;
        let (mut implementation, mut has_broadcast) = (None, false);
        loop {
            let patience = implementation.map_or(PATIENCE, |_| BROADCAST_PATIENCE);
            let Ok(message) = timeout(patience, client.receive()).await else {
                break;
            };
            let message = message?;
            has_broadcast |= message.kind() == "status";
            if message.kind() == "kernel_info_reply" && message.answers(&asked) {
                implementation = Some(Implementation::of(&message.content));
            }
            if let Some(implementation) = implementation.filter(|_| has_broadcast) {
                return Ok(implementation);
            }
        }
    }
}

/// Resolves when there is no more hope, with the reason.
async fn watch(runner: &mut Runner, words: &mut Vec<u8>) -> String {
    let began = Instant::now();
    loop {
        runner.read(|_, bytes| keep_end(words, bytes));
        if let Some(ending) = runner.ending() {
            return format!("it ended as it started ({ending})");
        }
        if began.elapsed() > PATIENCE {
            return format!("it did not answer within {} s", PATIENCE.as_secs());
        }
        sleep(LOOK_EVERY).await;
    }
}

fn keep_end(words: &mut Vec<u8>, bytes: &[u8]) {
    words.extend(bytes);
    words.drain(..words.len().saturating_sub(LAST_WORDS_BYTES));
}
