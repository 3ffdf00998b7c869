//! The [`Kernel`] that the manager holds for one inside a machine.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use cellkeep_keeper::driver::lost;
use cellkeep_kernel::{
    BoxFuture, CellError, CellRequest, Census, Copied, Ending, Gateway, GatewayUser,
    InterruptHandle, KILL_PATIENCE, Kernel, KernelState, Outcome, Turn, Usage, Variable, Verdict,
    limits,
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::link::Outbox;
use crate::machine::{Lease, Machine, Resident};
use crate::messages::{
    Cell, ClaimedOutcome, ClaimedVerdict, Launch, Question, ToAgent, bounded, one_line,
};

/// It includes the boot, which emulation on a busy host makes slow.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(300);
/// The longest that a kernel waits by itself before it kills.
const LONGEST_GRACE: Duration = Duration::from_secs(5);
const QUESTION_PATIENCE: Duration = Duration::from_secs(3);
/// The rest of the manager's patience is for killing the machine.
const SHUTDOWN_PATIENCE: Duration = KILL_PATIENCE.saturating_sub(Duration::from_secs(3));
/// Far more than is true of any kernel, and little enough to add up.
const MOST_CLAIMED: u64 = 1 << 48;
const SILENT: &str = "the virtual machine does not answer";

pub struct MachineKernel {
    machine: Arc<Machine>,
    number: u64,
    grace: Duration,
    /// The machine ends with its last kernel. `None` once this one has been told to shut down.
    lease: Option<Arc<Lease>>,
    _gateway: Option<Box<dyn Send>>,
}

impl MachineKernel {
    pub async fn launch(
        lease: Arc<Lease>,
        launch: Launch,
        gateway: Option<Arc<dyn Gateway>>,
    ) -> Result<Self, String> {
        let (machine, number) = (lease.0.clone(), lease.0.next_number());
        let serve = |gateway: Arc<dyn Gateway>| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let user = Arc::new(User(machine.outbox.clone(), number));
            std::io::Result::Ok((listener.local_addr()?.port(), gateway.serve(listener, user)))
        };
        let served = gateway.map(serve).transpose();
        let (port, serving) =
            (served.map_err(|why| format!("its gateway cannot listen: {why}"))?).unzip();
        (machine.residents.lock()).insert(number, Resident { sink: None, port });
        let kernel = Self {
            machine: machine.clone(),
            number,
            grace: launch.interrupt_grace.unwrap_or(LONGEST_GRACE),
            lease: Some(lease),
            _gateway: serving,
        };
        let question = Question::Launch(Box::new(launch));
        let launched = machine.demand::<Result<(), String>>(number, question, LAUNCH_PATIENCE);
        let with_last_words = |why: String| match machine.console.last_words() {
            words if words.is_empty() => why,
            words => format!("{why}: {words}"),
        };
        let launched = launched.await.map_err(with_last_words).flatten();
        launched.map(|()| kernel).map_err(one_line)
    }

    fn inquire<T: DeserializeOwned + 'static>(
        &self,
        question: Question,
    ) -> BoxFuture<'static, Option<T>> {
        let answer = self.machine.ask(self.number, question).ok();
        Box::pin(async { timeout(QUESTION_PATIENCE, answer?).await.ok()?.ok() })
    }

    fn try_to<T: DeserializeOwned + 'static>(
        &self,
        question: Question,
    ) -> BoxFuture<'static, Result<T, String>> {
        let answer = self.inquire::<Result<T, String>>(question);
        Box::pin(async { answer.await.ok_or(SILENT)?.map_err(one_line) })
    }
}

/// A kernel that the agent could not end may still run, so the machine is ended in its place.
async fn judge(machine: &Machine, claimed: Result<ClaimedVerdict, String>) -> Verdict {
    match claimed {
        Ok(verdict) if verdict.state == KernelState::Unknown => {
            machine.kill("was killed, as a kernel in it would not end");
            lost(&machine.end().await)
        }
        Ok(verdict) => verdict.checked(),
        Err(why) => lost(&why),
    }
}

impl Kernel for MachineKernel {
    fn run(&mut self, request: CellRequest) -> BoxFuture<'static, Outcome> {
        let machine = self.machine.clone();
        if machine.is_doomed() {
            return Box::pin(async move {
                let why = machine.end().await;
                Outcome {
                    verdict: lost(&why),
                    ending: Ending::KernelGone(why),
                }
            });
        }
        let bindings = request.bindings;
        let inputs = bindings.inputs.into_iter();
        let cell = Cell {
            turn: request.turn,
            run_id: request.run_id,
            language: request.language,
            code: request.code,
            stdin: request.stdin,
            inputs: inputs
                .map(|(name, json)| (name, json.to_string()))
                .collect(),
            pickles: bindings.pickles,
            bare_tools: bindings.bare_tools,
            wants_json: bindings.wants_json,
            tools: request.sink.tools(),
        };
        (machine.residents.lock().entry(self.number).or_default()).sink = Some(request.sink);
        let asked = machine.ask::<ClaimedOutcome>(self.number, Question::Run(Box::new(cell)));
        Box::pin(async move {
            let answer = match asked {
                Ok(answer) => answer.await,
                Err(error) => {
                    let error = CellError::frameless("OSError", format!("the cell makes {error}"));
                    let (ending, verdict) = (Ending::Raised(error), Verdict::kept());
                    return Outcome { ending, verdict };
                }
            };
            let (ending, claimed) = match answer {
                Ok(ClaimedOutcome {
                    ending: Ending::KernelGone(why),
                    verdict,
                }) => (Ending::KernelGone(one_line(why)), Ok(verdict)),
                Ok(outcome) => (outcome.ending, Ok(outcome.verdict)),
                Err(why) => (
                    Ending::Crashed(CellError::frameless("KernelCrash", &why)),
                    Err(why),
                ),
            };
            let verdict = judge(&machine, claimed).await;
            Outcome { ending, verdict }
        })
    }

    fn interrupt(&mut self, turn: Turn) -> InterruptHandle {
        let (machine, patience) = (self.machine.clone(), self.grace + KILL_PATIENCE);
        let claimed = machine.demand(self.number, Question::Interrupt(turn), patience);
        InterruptHandle::from_future(async move { Some(judge(&machine, claimed.await).await) })
    }

    fn stack(&mut self, turn: Turn) -> BoxFuture<'static, Option<String>> {
        let stack = self.inquire::<Option<String>>(Question::Stack(turn));
        Box::pin(async { stack.await?.map(bounded) })
    }

    fn send(
        &mut self,
        turn: Turn,
        text: String,
        eof: bool,
    ) -> BoxFuture<'static, Result<(), String>> {
        self.try_to(Question::Send { turn, text, eof })
    }

    fn usage(&mut self) -> BoxFuture<'static, Usage> {
        let census = self.census();
        Box::pin(async { census.await.usage })
    }

    fn census(&mut self) -> BoxFuture<'static, Census> {
        let (machine, claimed) = (
            self.machine.clone(),
            self.inquire::<[u64; 3]>(Question::Census),
        );
        Box::pin(async move {
            let (claimed, pid) = tokio::join!(claimed, machine.pid());
            let [cpu_ms, memory_bytes, processes] =
                claimed.unwrap_or_default().map(|it| it.min(MOST_CLAIMED));
            Census {
                usage: Usage::new(Duration::from_millis(cpu_ms), memory_bytes),
                processes: processes as usize,
                pid,
            }
        })
    }

    fn variables(&mut self) -> BoxFuture<'static, Result<Vec<Variable>, String>> {
        let listed = self.try_to::<Vec<Variable>>(Question::Variables);
        Box::pin(async { Ok(listed.await?.into_iter().take(limits::VARIABLES).collect()) })
    }

    fn sweep(&mut self) -> BoxFuture<'static, Result<usize, String>> {
        let swept = self.try_to::<u32>(Question::Sweep);
        Box::pin(async { Ok(swept.await? as usize) })
    }

    fn copy(&mut self) -> BoxFuture<'static, Result<Copied, String>> {
        let why = "the vm sandbox has no forks, scratch cells, undo or saves";
        Box::pin(async { Err(why.into()) })
    }

    fn shutdown(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        let (machine, lease) = (self.machine.clone(), self.lease.take());
        let ended = machine.demand::<()>(self.number, Question::Shutdown, SHUTDOWN_PATIENCE);
        Box::pin(async move {
            let _ = ended.await;
            drop((self, lease));
            if machine.is_doomed() {
                machine.end().await;
            }
        })
    }
}

impl Drop for MachineKernel {
    fn drop(&mut self) {
        self.machine.residents.lock().remove(&self.number);
        if self.lease.is_some() {
            drop(self.machine.ask::<()>(self.number, Question::Shutdown));
        }
    }
}

/// The link, and the kernel's number on it.
struct User(Outbox, u64);

impl GatewayUser for User {
    fn remark(&self, text: String) {
        let Self(outbox, kernel) = self;
        if !outbox.is_behind() {
            outbox.send(&ToAgent::Remark {
                kernel: *kernel,
                text,
            });
        }
    }

    fn inner_socket(&self) -> BoxFuture<'static, Option<OwnedFd>> {
        Box::pin(async { None })
    }
}
