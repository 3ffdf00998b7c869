//! The agent: inside a machine it starts kernels, and does with them what the host asks.

mod gateway;
mod sink;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cellkeep_kernel::{Bindings, CellRequest, JsonText, Kernel, KernelSpec, Language, Launcher};
use futures::FutureExt;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use self::gateway::{FarGateway, Ports};
use self::sink::{FarSink, OpenCalls};
use crate::boot;
use crate::link::{self, Outbox};
use crate::messages::{Cell, ClaimedOutcome, ClaimedVerdict, FromAgent, Launch, Question, ToAgent};
use crate::parts::IS_AGENT_TOO;

type Launchers = Vec<(Language, Arc<dyn Launcher>)>;

/// Called first in `main`. It returns unless a machine started this process, and from then on
/// machines use this program as their agent. `launchers` is given a folder for caches.
pub fn serve_if_agent(launchers: fn(&Path) -> Launchers) {
    IS_AGENT_TOO.store(true, Relaxed);
    let mut words = std::env::args_os();
    if words.next().is_none_or(|name| name != boot::AGENT) {
        return;
    }
    let version = env!("CARGO_PKG_VERSION");
    if words.next().is_none_or(|wanted| wanted != version) {
        eprintln!("the cellkeep command is of version {version}, and the library of another");
        std::process::exit(1);
    }
    cellkeep_kernel::keep_displays_as_text();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let serving = serve(launchers(Path::new(boot::CACHE)));
    match runtime.as_ref().map(|runtime| runtime.block_on(serving)) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => eprintln!("the agent failed: {error}"),
        Err(error) => eprintln!("the agent cannot start: {error}"),
    }
    std::process::exit(1)
}

struct Agent {
    outbox: Outbox,
    launchers: Launchers,
    kernels: Mutex<HashMap<u64, Slot>>,
    calls: Arc<OpenCalls>,
    ports: Arc<Ports>,
}

enum Slot {
    Starting(CancellationToken),
    Ready(Box<dyn Kernel>),
}

async fn serve(launchers: Launchers) -> io::Result<()> {
    let (outbox, mut inbox, writing) = link::open(rustix::stdio::stdin().try_clone_to_owned()?)?;
    let agent = Arc::new(Agent {
        launchers,
        kernels: Mutex::default(),
        calls: Arc::default(),
        ports: Arc::new(Ports::new(outbox.clone())),
        outbox,
    });
    let listening = async {
        while let Some(message) = inbox.next().await.map_err(io::Error::other)? {
            match message {
                ToAgent::Ask {
                    id,
                    kernel,
                    question,
                } => agent.obey(id, kernel, question),
                ToAgent::Answer { call, answer } => agent.calls.answer(call, answer),
                ToAgent::Remark { kernel, text } => agent.ports.remark(kernel, text),
                ToAgent::Flow { connection, flow } => agent.ports.tunnels.hear(connection, flow),
            }
        }
        Ok(())
    };
    tokio::select! {
        () = writing => Err(io::Error::other("the manager does not read")),
        ended = listening => ended,
    }
}

impl Agent {
    fn obey(self: &Arc<Self>, id: u64, number: u64, question: Question) {
        let mut kernels = self.kernels.lock();
        match (question, kernels.get_mut(&number)) {
            (Question::Launch(launch), _) => {
                let abandoned = CancellationToken::new();
                kernels.insert(number, Slot::Starting(abandoned.clone()));
                let launching = self.clone().launch(number, *launch);
                let launched = abandoned.run_until_cancelled_owned(launching);
                self.reply(
                    id,
                    launched.map(|it| it.unwrap_or(Err("it was abandoned".into()))),
                );
            }
            (Question::Shutdown, _) => {
                let slot = kernels.remove(&number);
                if let Some(Slot::Starting(abandoned)) = &slot {
                    abandoned.cancel();
                }
                self.reply(id, async {
                    if let Some(Slot::Ready(kernel)) = slot {
                        kernel.shutdown().await;
                    }
                    flush_files().await;
                });
            }
            (Question::Run(cell), Some(Slot::Ready(kernel))) => {
                let outcome = kernel.run(self.request(number, *cell));
                self.reply(id, async {
                    let outcome = outcome.await;
                    flush_files().await;
                    ClaimedOutcome {
                        ending: outcome.ending,
                        verdict: outcome.verdict.into(),
                    }
                });
            }
            (Question::Interrupt(turn), Some(Slot::Ready(kernel))) => {
                self.reply(id, kernel.interrupt(turn).map(ClaimedVerdict::from));
            }
            (Question::Stack(turn), Some(Slot::Ready(kernel))) => {
                self.reply(id, kernel.stack(turn))
            }
            (Question::Send { turn, text, eof }, Some(Slot::Ready(kernel))) => {
                self.reply(id, kernel.send(turn, text, eof));
            }
            (Question::Census, Some(Slot::Ready(kernel))) => {
                let census = kernel.census();
                self.reply(
                    id,
                    census.map(|it| (it.usage.cpu_ms, it.usage.memory_bytes, it.processes)),
                );
            }
            (Question::Variables, Some(Slot::Ready(kernel))) => self.reply(id, kernel.variables()),
            (Question::Sweep, Some(Slot::Ready(kernel))) => self.reply(id, kernel.sweep()),
            // The host asks nothing more of a kernel before it is ready, or after it has ended.
            _ => {}
        }
    }

    fn reply<T: Serialize>(&self, id: u64, reply: impl Future<Output = T> + Send + 'static) {
        let outbox = self.outbox.clone();
        tokio::spawn(async move {
            let sent = serde_json::value::to_raw_value(&reply.await)
                .is_ok_and(|reply| outbox.try_send(&FromAgent::Reply { id, reply }).is_ok());
            // The host kills the machine for this one, which is better than to have it wait.
            if !sent {
                let reply = Box::default();
                outbox.send(&FromAgent::Reply { id, reply });
            }
        });
    }

    async fn launch(self: Arc<Self>, number: u64, launch: Launch) -> Result<(), String> {
        let mut spec = KernelSpec::new(launch.policy);
        (spec.python, spec.installs) = (launch.python, launch.installs);
        (spec.rollback, spec.rollback_max_mb) = (launch.rollback, launch.rollback_max_mb);
        (spec.interrupt_grace, spec.parallel_width) =
            (launch.interrupt_grace, launch.parallel_width);
        spec.splits_streams = launch.splits_streams;
        spec.gateway = launch.gateway.map(|environment| {
            Arc::new(FarGateway {
                ports: self.ports.clone(),
                kernel: number,
                environment,
            }) as _
        });
        let launcher = self.launchers.iter().find(|it| it.0 == launch.language);
        let launching = launcher
            .ok_or("the agent lacks this language")?
            .1
            .launch(spec);
        let kernel = launching.await.map_err(|why| why.0)?;
        self.kernels.lock().insert(number, Slot::Ready(kernel));
        Ok(())
    }

    fn request(&self, kernel: u64, cell: Cell) -> CellRequest {
        let sink = Arc::new(FarSink {
            outbox: self.outbox.clone(),
            calls: self.calls.clone(),
            kernel,
            tools: cell.tools,
        });
        let mut request = CellRequest::new(
            cell.turn,
            cell.run_id,
            cell.language,
            cell.code,
            cell.stdin,
            sink,
        );
        let parse = |(name, json): (String, String)| Some((name, JsonText::exact(&json).ok()?));
        request.bindings = Bindings {
            inputs: cell.inputs.into_iter().filter_map(parse).collect(),
            pickles: cell.pickles,
            bare_tools: cell.bare_tools,
            wants_json: cell.wants_json,
        };
        request
    }
}

/// The host may read or sync the files as soon as it has the reply, and Linux holds some writes back.
async fn flush_files() {
    let _ = spawn_blocking(rustix::fs::sync).await;
}
