//! The host's side of one machine: it asks the agent, hears it, and kills it if need be.

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cellkeep_keeper::driver::{self, Calls};
use cellkeep_keeper::wire::{Answer, FrameError};
use cellkeep_kernel::{BoxFuture, CellSink, Kernel};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::link::{self, Inbox, Outbox};
use crate::messages::{Bytes, Flow, FromAgent, Question, Report, ToAgent};
use crate::monitor::{Console, Monitor};
use crate::tunnels::Tunnels;

/// The link closes a moment before the keeper says how the monitor ended.
const DEATH_PATIENCE: Duration = Duration::from_secs(2);
const DISK_PAUSE: Duration = Duration::from_millis(2);

pub struct Machine {
    pub outbox: Outbox,
    pub console: Arc<Console>,
    /// By kernel.
    pub residents: Mutex<HashMap<u64, Resident>>,
    last_number: AtomicU64,
    replies: Mutex<HashMap<u64, oneshot::Sender<Box<RawValue>>>>,
    /// `None` once it is being killed.
    monitor: Mutex<Option<Box<dyn Kernel>>>,
    /// Completes "the virtual machine ...".
    fate: OnceLock<String>,
    doomed: CancellationToken,
    gone: CancellationToken,
}

/// Where the messages of one kernel go.
#[derive(Default)]
pub struct Resident {
    /// That of its latest cell.
    pub sink: Option<Arc<dyn CellSink>>,
    /// Its gateway's port on the host's loopback.
    pub port: Option<u16>,
}

/// Dropping it kills the machine.
pub struct Lease(pub Arc<Machine>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.kill("was shut down");
    }
}

/// Forgets a question that nobody waits for.
struct Asked(Arc<Machine>, u64);

impl Drop for Asked {
    fn drop(&mut self) {
        self.0.replies.lock().remove(&self.1);
    }
}

impl Machine {
    /// Questions wait in the link until the machine has booted.
    pub fn adopt(monitor: Monitor) -> std::io::Result<Lease> {
        let (outbox, inbox, writing) = link::open(monitor.link)?;
        let machine = Arc::new(Self {
            outbox,
            console: monitor.console,
            residents: Mutex::default(),
            last_number: AtomicU64::new(0),
            replies: Mutex::default(),
            monitor: Mutex::new(Some(monitor.process)),
            fate: OnceLock::new(),
            doomed: CancellationToken::new(),
            gone: CancellationToken::new(),
        });
        tokio::spawn(machine.clone().serve(inbox, writing, monitor.death));
        Ok(Lease(machine))
    }

    pub fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Relaxed)
    }

    /// `why` completes "the virtual machine ...". The first reason stands.
    pub fn kill(&self, why: &str) {
        self.fate.get_or_init(|| why.into());
        self.doomed.cancel();
    }

    pub fn is_doomed(&self) -> bool {
        self.doomed.is_cancelled()
    }

    /// Resolves, once the monitor is gone, to a clause that says why.
    pub async fn end(&self) -> String {
        self.gone.cancelled().await;
        let fate = self.fate.get().map_or("ended", String::as_str);
        format!("the virtual machine {fate}")
    }

    /// The monitor's process, as the manager's `/proc` numbers it.
    pub async fn pid(&self) -> Option<u32> {
        let census = self.monitor.lock().as_mut()?.census();
        census.await.pid
    }

    /// Asks at once, unless the question fits no frame. The answer's error is that of [`end`](Self::end).
    pub fn ask<T: DeserializeOwned>(
        self: &Arc<Self>,
        kernel: u64,
        question: Question,
    ) -> Result<impl Future<Output = Result<T, String>> + Send + use<T>, FrameError> {
        let (id, (reply, replied)) = (self.next_number(), oneshot::channel());
        self.replies.lock().insert(id, reply);
        let asked = Asked(self.clone(), id);
        self.outbox.try_send(&ToAgent::Ask {
            id,
            kernel,
            question,
        })?;
        Ok(async move {
            let (machine, _asked) = (asked.0.clone(), asked);
            if let Some(Ok(reply)) = machine.gone.run_until_cancelled(replied).await {
                match serde_json::from_str(reply.get()) {
                    Ok(reply) => return Ok(reply),
                    Err(_) => machine.kill("was killed for sending an unknown reply"),
                }
            }
            Err(machine.end().await)
        })
    }

    /// As [`ask`](Self::ask), and kills a machine that has not answered in time.
    pub fn demand<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        kernel: u64,
        question: Question,
        patience: Duration,
    ) -> BoxFuture<'static, Result<T, String>> {
        let (machine, asked) = (self.clone(), self.ask(kernel, question));
        let answer = asked.map(|answer| timeout(patience, answer));
        // A task keeps the time, whether or not anyone waits.
        let answer = tokio::spawn(async move {
            let answer = answer.map_err(|error| format!("its settings make {error}"))?;
            if let Ok(answer) = answer.await {
                return answer;
            }
            let seconds = patience.as_secs();
            machine.kill(&format!("did not answer in {seconds} s, and was killed"));
            Err(machine.end().await)
        });
        Box::pin(async { (answer.await).unwrap_or_else(|error| Err(error.to_string())) })
    }

    async fn serve(
        self: Arc<Self>,
        inbox: Inbox,
        writing: impl Future<Output = ()>,
        mut death: BoxFuture<'static, String>,
    ) {
        let died = |how| format!("ended, as its monitor {how}");
        let fate = tokio::select! {
            biased;
            () = self.doomed.cancelled() => Some(String::new()),
            how = &mut death => Some(died(how)),
            () = writing => None,
            heard = self.listen(inbox) => heard.err().map(|it| format!("was killed for sending {it}")),
        };
        let fate = match fate {
            Some(fate) => fate,
            None => (timeout(DEATH_PATIENCE, death).await).map_or_else(
                |_| "was killed for closing or not reading its link".into(),
                died,
            ),
        };
        self.kill(&fate);
        let monitor = self.monitor.lock().take();
        if let Some(monitor) = monitor {
            monitor.shutdown().await;
        }
        self.gone.cancel();
    }

    async fn listen(&self, mut inbox: Inbox) -> Result<(), FrameError> {
        let send =
            |outbox: &Outbox, connection, flow| outbox.send(&ToAgent::Flow { connection, flow });
        let (tunnels, mut calls) = (Tunnels::new(self.outbox.clone(), send), Calls::default());
        loop {
            let answered = async {
                self.outbox.room().await;
                poll_fn(|context| calls.poll(context)).await
            };
            let message = tokio::select! {
                message = inbox.next() => message?,
                (call, answer) = answered => {
                    self.answer(call, answer);
                    continue;
                }
            };
            match message {
                Some(message) => self.hear(message, &mut calls, &tunnels).await,
                None => return Ok(()),
            }
            // A flood must not keep the runtime from its other sockets.
            tokio::task::yield_now().await;
        }
    }

    async fn hear(&self, message: FromAgent, calls: &mut Calls, tunnels: &Tunnels) {
        let sink = |kernel| self.residents.lock().get(&kernel)?.sink.clone();
        match message {
            FromAgent::Reply { id, reply } => {
                if let Some(waiter) = self.replies.lock().remove(&id) {
                    let _ = waiter.send(reply);
                }
            }
            FromAgent::Report { kernel, report } => {
                let Some(sink) = sink(kernel) else { return };
                deliver(report, &*sink);
                while sink.is_behind() {
                    sleep(DISK_PAUSE).await;
                }
            }
            FromAgent::Call {
                kernel,
                call,
                name,
                arguments,
            } => {
                let sink = sink(kernel).ok_or_else(|| "no cell is running".to_owned());
                if let Err(why) = sink.and_then(|it| calls.start(&*it, call, &name, &arguments)) {
                    self.answer(call, Answer::Error(why));
                }
            }
            FromAgent::Abandon { call } => calls.cancel(call),
            FromAgent::Connect { kernel, connection } => {
                let port = self.residents.lock().get(&kernel).and_then(|it| it.port);
                match port {
                    Some(port) => {
                        tunnels.open(connection, TcpStream::connect((Ipv4Addr::LOCALHOST, port)))
                    }
                    None => self.outbox.send(&ToAgent::Flow {
                        connection,
                        flow: Flow::Closed,
                    }),
                }
            }
            FromAgent::Flow { connection, flow } => tunnels.hear(connection, flow),
        }
    }

    fn answer(&self, call: u64, answer: Answer) {
        if (self.outbox.try_send(&ToAgent::Answer { call, answer })).is_err() {
            let answer = Answer::Error("the tool's result is too large for the kernel".into());
            self.outbox.send(&ToAgent::Answer { call, answer });
        }
    }
}

/// The sink bounds each of these.
fn deliver(report: Report, sink: &dyn CellSink) {
    match report {
        Report::Output(Bytes(bytes)) => sink.output(&bytes),
        Report::ErrorOutput(Bytes(bytes)) => sink.error_output(&bytes),
        Report::LateOutput(Bytes(bytes)) => sink.late_output(&bytes),
        Report::Display {
            mime_type,
            data,
            text,
        } => {
            let mut display = driver::display(mime_type, data);
            display.text = text;
            sink.display(display);
        }
        Report::Phase(title) => sink.phase(&title),
        Report::NoCheckpoint(reason) => sink.no_checkpoint(&reason),
    }
}
