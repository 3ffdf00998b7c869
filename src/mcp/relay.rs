//! Passes lines between an MCP client and the server in the daemon.
//!
//! Clients do not start a server again by themselves. So if the daemon ends, this fails the open
//! requests, and at the next one it repeats the client's handshake with a new daemon.

use std::collections::VecDeque;
use std::sync::Arc;

use cellkeep::Settings;
use rmcp::ErrorData;
use rmcp::model::RequestId;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::eval::Terms;
use super::{LAST_CALLS, LAST_REPLIES};
use crate::config::Config;
use crate::console::Failure;
use crate::console::stdio::{self, Input, Output};
use crate::daemon::entry::Entry;
use crate::daemon::{socket, visit};
use crate::mcp_transport::envelopes::Scanner;

/// A cancelled request is never answered, so beyond this many the oldest is forgotten.
const OPEN_REQUESTS: usize = 4096;
const HANDSHAKE_BYTES: usize = 64 << 10;
const INITIALIZED: &[u8] = b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n";
const DAEMON_ENDED: &str = "The cellkeep daemon ended before it answered, and its kernels with it. \
    The next call starts it again.";

struct Relay<'a> {
    config: &'a Config,
    defaults: Settings,
    terms: Terms,
    output: Arc<Mutex<Output>>,
    /// The client's `initialize` request, in the protocol versions that have one.
    handshake: Option<Vec<u8>>,
}

/// One connection to a daemon.
struct Link {
    to_daemon: OwnedWriteHalf,
    unanswered: Unanswered,
    answering: JoinHandle<()>,
}

/// `None` once the daemon has gone.
type Unanswered = Arc<parking_lot::Mutex<Option<VecDeque<RequestId>>>>;

pub async fn run(config: &Config, defaults: Settings, terms: Terms) -> Result<u8, Failure> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (input, output) = stdio::streams()?;
    let mut relay = Relay {
        config,
        defaults,
        terms,
        output: Arc::new(Mutex::new(output)),
        handshake: None,
    };
    tokio::select! {
        passed = relay.pass_requests(input) => passed?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(0)
}

impl Relay<'_> {
    async fn pass_requests(&mut self, input: Input) -> Result<(), Failure> {
        let mut input = BufReader::new(input);
        let mut link = Ok(self.connect().await?);
        while input.fill_buf().await.is_ok_and(|next| !next.is_empty()) {
            if !link.as_ref().is_ok_and(Link::is_alive) {
                link = self.connect().await;
            }
            let scanner = self.pass_line(&mut input, link.as_mut().ok()).await;
            let requests = scanner.envelopes.into_iter().filter(|it| it.has_method);
            let ids = requests.filter_map(|request| request.id);
            match &link {
                Ok(link) => fail(&self.output, link.note(ids), DAEMON_ENDED).await,
                Err(failure) => fail(&self.output, ids.collect(), &failure.message).await,
            }
            // The line ends only now, so that its answer cannot come before it is noted.
            if let Ok(link) = &mut link {
                let _ = link.to_daemon.write_all(b"\n").await;
            }
        }
        if let Ok(link) = link {
            drop(link.to_daemon);
            let _ = timeout(LAST_CALLS + LAST_REPLIES, link.answering).await;
        }
        Ok(())
    }

    /// Passes on one line of any length, without its line feed.
    async fn pass_line(
        &mut self,
        input: &mut BufReader<Input>,
        mut link: Option<&mut Link>,
    ) -> Scanner {
        let (mut scanner, mut start) = (Scanner::default(), Vec::new());
        while let Ok(available @ [_, ..]) = input.fill_buf().await {
            let end = available.iter().position(|byte| *byte == b'\n');
            let piece = &available[..end.unwrap_or(available.len())];
            scanner.feed(piece);
            if self.handshake.is_none() && start.len() < HANDSHAKE_BYTES {
                start.extend(piece);
            }
            if let Some(link) = &mut link {
                let _ = link.to_daemon.write_all(piece).await;
            }
            let length = piece.len() + usize::from(end.is_some());
            input.consume(length);
            if end.is_some() {
                break;
            }
        }
        if serde_json::from_slice::<Value>(&start).is_ok_and(|it| it["method"] == "initialize") {
            self.handshake = Some([&start[..], b"\n"].concat());
        }
        scanner
    }

    async fn connect(&self) -> Result<Link, Failure> {
        let entry = Entry::new(self.config, &self.terms.session, self.defaults.clone()).await?;
        let stream = socket::connect(&entry.daemon.address.socket).await?;
        let stream = stream.ok_or_else(|| Failure::new(DAEMON_ENDED))?;
        let (from_daemon, mut to_daemon) = stream.into_split();
        let (mut from_daemon, mut answer) = (BufReader::new(from_daemon), Vec::new());
        let mut terms = json!(self.terms);
        terms["opening"] = entry.opening.clone();
        let introduction = format!("{}{terms}\n", char::from(visit::MARK));
        to_daemon.write_all(introduction.as_bytes()).await?;
        from_daemon.read_until(b'\n', &mut answer).await?;
        if answer != b"\n" {
            entry.withdraw().await;
            return Err(Failure::new(
                "The daemon does not serve this session over MCP. If it is of another release, \
                 end it with `cellkeep shutdown`.",
            ));
        }
        if let Some(handshake) = &self.handshake {
            to_daemon.write_all(handshake).await?;
            from_daemon.read_until(b'\n', &mut answer).await?;
            to_daemon.write_all(INITIALIZED).await?;
        }
        let unanswered = Arc::new(parking_lot::Mutex::new(Some(VecDeque::new())));
        let answering = pass_answers(from_daemon, self.output.clone(), unanswered.clone());
        Ok(Link {
            to_daemon,
            unanswered,
            answering: tokio::spawn(answering),
        })
    }
}

impl Link {
    fn is_alive(&self) -> bool {
        self.unanswered.lock().is_some()
    }

    /// Gives the ids back if the daemon has gone.
    fn note(&self, ids: impl Iterator<Item = RequestId>) -> VecDeque<RequestId> {
        let Some(unanswered) = &mut *self.unanswered.lock() else {
            return ids.collect();
        };
        unanswered.extend(ids);
        unanswered.drain(..unanswered.len().saturating_sub(OPEN_REQUESTS));
        VecDeque::new()
    }
}

/// Only whole lines go to the client, so that a daemon's death cuts none.
async fn pass_answers(
    mut from_daemon: BufReader<OwnedReadHalf>,
    output: Arc<Mutex<Output>>,
    unanswered: Unanswered,
) {
    loop {
        let (mut line, mut scanner) = (Vec::new(), Scanner::default());
        let _ = from_daemon.read_until(b'\n', &mut line).await;
        if !line.ends_with(b"\n") {
            break;
        }
        scanner.feed(&line);
        for answer in scanner.envelopes.iter().filter(|it| !it.has_method) {
            if let Some(unanswered) = &mut *unanswered.lock() {
                unanswered.retain(|id| Some(id) != answer.id.as_ref());
            }
        }
        write(&output, &line).await;
    }
    let ids = unanswered.lock().take().unwrap_or_default();
    fail(&output, ids, DAEMON_ENDED).await;
}

async fn fail(output: &Mutex<Output>, ids: VecDeque<RequestId>, why: &str) {
    for id in ids {
        let error = ErrorData::internal_error(why.to_owned(), None);
        let answer = json!({"jsonrpc": "2.0", "id": id, "error": error});
        write(output, format!("{answer}\n").as_bytes()).await;
    }
}

/// A client that no longer reads ends its input too.
async fn write(output: &Mutex<Output>, line: &[u8]) {
    let mut output = output.lock().await;
    let _ = output.write_all(line).await;
    let _ = output.flush().await;
}
