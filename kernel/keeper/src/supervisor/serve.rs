//! The keeper's loop for one ward.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cellkeep_sandbox::Plan;
use rustix::event::{PollFd, PollFlags, poll};

use super::copies::Users;
use super::descendants::{self, Process};
use super::fittings::Fittings;
use super::freezer::Freezer;
use super::limits::{Finding, Memory, Watch};
use super::manager::Manager;
use super::ward::Ward;
use crate::numbers::{CROWDED_SIGNAL, DUMP_SIGNAL, RESERVE_SIGNAL, STACK_SIGNAL, STOP_SIGNAL};
use crate::os;
use crate::progress::{self, Progress};
use crate::socket::{self, timespec};
use crate::wire::{Death, DeathCause, FromKeeper, ToKeeper};

/// The most processes that one walk of the tree takes in.
pub const WALK: usize = 4096;
const STACK_BYTES: usize = 512 * 1024;
/// The longest that one sweep keeps the keeper from the manager's next request.
const SWEEP_PATIENCE: Duration = Duration::from_millis(50);
/// Processes over a limit get this many sweeps' time to go, before the kernel goes with them.
const SWEEPS: u32 = 10;
const DUMP_PATIENCE: Duration = Duration::from_millis(300);
const DUMP_PAUSE: Duration = Duration::from_millis(20);

pub struct Keeper {
    pub manager: Manager,
    pub plan: &'static Plan,
    pub ward: Arc<Ward>,
    pub progress: &'static Progress,
    /// `None` from a death until the promotion, and in a copy that has not been woken.
    pub kernel: Option<i32>,
    pub watch: Watch,
    pub orders: OwnedFd,
    pub users: Arc<Users>,
    dumps: OwnedFd,
    freezer: Option<Freezer>,
}

impl Keeper {
    pub fn new(
        manager: Manager,
        plan: &'static Plan,
        progress: &'static Progress,
        fittings: Fittings,
    ) -> io::Result<Self> {
        let ward = Ward::new()?;
        Ok(Self {
            manager,
            plan,
            watch: Watch::new(plan, ward.clone()),
            ward,
            progress,
            kernel: None,
            orders: fittings.orders,
            users: Arc::default(),
            dumps: fittings.dumps,
            freezer: Some(fittings.freezer),
        })
    }

    /// Starts the ward's thread, which serves if `prepare` succeeds.
    pub fn start(
        mut self,
        prepare: impl FnOnce(&mut Self) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let work = move || match prepare(&mut self) {
            Ok(()) => self.serve(),
            Err(error) => self.manager.tell(&FromKeeper::Refused(error.to_string())),
        };
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn(work).map(drop)
    }

    /// Returns when the manager has closed its socket.
    fn serve(&mut self) {
        let (Some(mut freezer), ward) = (self.freezer.take(), self.ward.clone()) else {
            return;
        };
        loop {
            loop {
                if self.kernel.is_none() {
                    freezer.forget_requests();
                }
                match self.manager.next_request() {
                    Ok(Some(request)) => self.obey(request),
                    Ok(None) => break,
                    Err(_) => return,
                }
            }
            freezer.serve(&ward, self.kernel, &mut || self.enforce_limits());
            self.reap();
            self.enforce_limits();
            let mut watched = [
                PollFd::new(&self.manager.socket, PollFlags::IN),
                PollFd::new(&ward.bell, PollFlags::IN),
                PollFd::new(&freezer.requests, PollFlags::IN),
            ];
            if !ward.has_news() {
                let _ = poll(&mut watched, Some(&timespec(self.watch.until_next_look())));
            }
        }
    }

    fn obey(&mut self, request: ToKeeper) {
        match request {
            ToKeeper::Start { .. } => {}
            ToKeeper::Watch => self.watch.alert(),
            ToKeeper::Interrupt { cell } => {
                self.progress.stopped.store(cell, SeqCst);
                let was_late = self.progress.ended.load(SeqCst) >= cell;
                // Listed first, so that nothing which the cell starts as it cleans up is hit.
                let children = self.started_by(cell);
                self.signal_cell(cell, STOP_SIGNAL);
                // Told after its children, a runner would take their end for its cue to go on.
                if let Some(runner) = self.own_runner().filter(|_| self.is_running(cell)) {
                    os::kill(runner, libc::SIGINT);
                    os::kill(runner, libc::SIGCONT);
                }
                for child in children {
                    os::kill(child.pid, libc::SIGINT);
                }
                // A kernel that has been suspended would hear nothing.
                os::kill(self.kernel.unwrap_or(0), libc::SIGCONT);
                self.manager.tell(&FromKeeper::Interrupted { was_late });
            }
            ToKeeper::Nudge {
                cell,
                kill_children,
            } => {
                self.signal_cell(cell, STOP_SIGNAL);
                if kill_children {
                    self.kill_started_by(cell);
                }
            }
            ToKeeper::Sweep { cell } => {
                let clean = self.sweep(cell);
                self.manager.tell(&FromKeeper::Swept { clean });
            }
            ToKeeper::KillCell { cell } if self.progress.started.load(SeqCst) < cell => {
                self.manager.tell(&FromKeeper::NotStarted);
            }
            ToKeeper::Kill | ToKeeper::KillCell { .. } => self.bury(DeathCause::Killed),
            ToKeeper::Promote => self.promote(),
            ToKeeper::AskStack => {
                self.signal_cell(self.progress.started.load(SeqCst), STACK_SIGNAL)
            }
            ToKeeper::DumpStack => self.manager.tell(&FromKeeper::Dump(self.dump_stack())),
            ToKeeper::Socket => self.manager.hand_over_socket(),
            ToKeeper::Usage => self.manager.tell(&self.usage()),
            ToKeeper::Clear { cell } => self.manager.tell(&FromKeeper::Cleared(self.clear(cell))),
            ToKeeper::Copy { after } => self.copy(after),
            ToKeeper::Wake {
                files,
                is_apart,
                has_rollback,
                gateway_port,
            } => {
                cellkeep_sandbox::redirect_gateway(self.ward.mark, gateway_port);
                let files = self.manager.take_descriptors(files);
                if let Err(error) = self.wake(is_apart, has_rollback, files) {
                    self.manager.tell(&FromKeeper::Refused(error.to_string()));
                }
            }
        }
    }

    fn is_running(&self, cell: u64) -> bool {
        self.progress.started.load(SeqCst) == cell && self.progress.is_running()
    }

    /// The runner that the kernel names, if that really is a child of the kernel's.
    fn runner(&self) -> Option<i32> {
        let claimed = Some(self.progress.runner.load(SeqCst)).filter(|pid| *pid > 0)?;
        let process = Process::read(claimed)?;
        (process.alive && Some(process.parent) == self.kernel).then_some(claimed)
    }

    /// The runner, if it knows the keeper's signals.
    fn own_runner(&self) -> Option<i32> {
        (self.runner()).filter(|_| self.progress.runner_is_foreign.load(SeqCst) == 0)
    }

    /// The processes that are the kernel itself, and not what its cells started.
    fn own_parts(&self) -> [Option<i32>; 3] {
        [self.kernel, self.runner(), self.checkpoint()]
    }

    /// Signals the kernel if it is running this cell. What ends the cell reaches its runner too.
    fn signal_cell(&self, cell: u64, signal: i32) {
        if let Some(kernel) = self.kernel.filter(|_| self.is_running(cell)) {
            os::signal_main_thread(kernel, signal);
            if let (STOP_SIGNAL | CROWDED_SIGNAL, Some(runner)) = (signal, self.own_runner()) {
                os::kill(runner, STOP_SIGNAL);
            }
        }
    }

    /// The processes that a cell started. What older threads and processes start is theirs.
    fn started_by(&self, cell: u64) -> Vec<Process> {
        let started = self.progress.started.load(SeqCst) == cell;
        let Some(kernel) = self.kernel.filter(|_| started) else {
            return Vec::new();
        };
        let start = self.progress.cell_start();
        let is_new = |process: &Process| start.precedes(process.start_tick, process.pid);
        let parent = self.runner().unwrap_or(kernel);
        let is_cells =
            |thread| thread == parent || Process::read(thread).is_none_or(|t| is_new(&t));
        let mut roots = Vec::new();
        for (thread, child) in descendants::children(parent) {
            if child.alive && is_new(&child) && is_cells(thread) {
                roots.push(child);
            }
        }
        // Read second, to catch the orphans of children that ended meanwhile.
        let orphans = self.ward.children().into_iter();
        let ours = [kernel, self.progress.checkpoint_pid.load(SeqCst)];
        roots.extend(orphans.filter(|child| is_new(child) && !ours.contains(&child.pid)));
        descendants::families(roots, WALK)
    }

    /// Whether there were any.
    fn kill_started_by(&self, cell: u64) -> bool {
        let victims = self.started_by(cell);
        for victim in &victims {
            os::kill(victim.pid, libc::SIGKILL);
        }
        !victims.is_empty()
    }

    fn sweep(&mut self, cell: u64) -> bool {
        let deadline = Instant::now() + SWEEP_PATIENCE;
        while self.kill_started_by(cell) {
            if Instant::now() > deadline {
                return false;
            }
            self.ward.pause(Duration::from_micros(300));
            self.reap();
        }
        self.reap();
        true
    }

    fn reap(&mut self) {
        let mut death = None;
        self.ward.reap(|pid, cause| {
            forget_checkpoint(self.progress, pid);
            death = death.or(self.kernel.filter(|kernel| *kernel == pid).and(Some(cause)));
        });
        if let Some(cause) = death {
            self.bury(cause);
        }
    }

    /// The checkpoint that the kernel names, if that really is this ward's.
    pub fn checkpoint(&self) -> Option<i32> {
        self.claimed_checkpoint().filter(|pid| self.ward.owns(*pid))
    }

    /// The same, if it is a child of the keeper's.
    pub fn claimed_checkpoint(&self) -> Option<i32> {
        let claimed = self
            .progress
            .checkpoint()
            .filter(|pid| Some(*pid) != self.kernel)?;
        let process = Process::read(claimed)?;
        (process.alive && process.is_ours()).then_some(claimed)
    }

    /// The command lines of the processes that cells started, or only of those older than the last.
    pub fn older_processes(&self, but_the_last_cells: bool) -> Vec<String> {
        let start = self.progress.cell_start();
        let is_new = |p: &Process| but_the_last_cells && start.precedes(p.start_tick, p.pid);
        let own = self.checkpoint().or(self.kernel).and_then(Process::read);
        let own_command = own.map(|p| p.command_line());
        let ours = [self.kernel, Some(self.progress.runner.load(SeqCst))];
        (self.ward.processes(64).iter())
            .filter(|p| p.alive && !is_new(p) && !ours.contains(&Some(p.pid)))
            .map(|process| (process.is_ours(), process.command_line()))
            // Checkpoints, old and new, look like the kernel.
            .filter(|(ours, line)| {
                !(line.is_empty() || *ours && Some(line) == own_command.as_ref())
            })
            .map(|(_, line)| line)
            .collect()
    }

    /// Ends all but the checkpoint, and reports it.
    fn bury(&mut self, cause: DeathCause) {
        if self.kernel.is_none() {
            return;
        }
        let (checkpoint, older_processes) = (self.checkpoint(), self.older_processes(true));
        self.progress.runner.store(0, SeqCst);
        (self.ward).kill_all_but(checkpoint, |pid, _| forget_checkpoint(self.progress, pid));
        self.kernel = None;
        let after = self.progress.checkpoint_after.load(SeqCst);
        self.manager.tell(&FromKeeper::Died(Death {
            cause,
            started: self.progress.started.load(SeqCst),
            checkpoint_after: self.checkpoint().map(|_| after),
            older_processes,
        }));
    }

    fn promote(&mut self) {
        self.kernel = self.checkpoint();
        let Some(kernel) = self.kernel else {
            return self.manager.tell(&FromKeeper::Died(Death {
                cause: DeathCause::Killed,
                started: self.progress.started.load(SeqCst),
                checkpoint_after: None,
                older_processes: Vec::new(),
            }));
        };
        self.progress.checkpoint_pid.store(0, SeqCst);
        os::kill(kernel, libc::SIGCONT);
        self.progress.order.fetch_or(progress::PROMOTE, SeqCst);
        self.progress.ring();
    }

    fn enforce_limits(&mut self) {
        if !self.watch.until_next_look().is_zero() {
            return;
        }
        let (checkpoint, running) = (self.checkpoint(), self.progress.is_running());
        let room_before = self.progress.begin_count();
        let (finding, room) = self.watch.look(checkpoint, self.kernel.filter(|_| running));
        if self.progress.room_wanted.swap(0, SeqCst) != 0 {
            self.watch.look_again_soon();
        }
        self.progress.offer_room(room_before, room);
        match finding {
            Finding::Within => {}
            Finding::HeapFull => {
                self.signal_cell(self.progress.started.load(SeqCst), RESERVE_SIGNAL)
            }
            Finding::WritesStopped(why) => self.manager.tell(&FromKeeper::WritesStopped(why)),
            Finding::CheckpointTooCostly => {
                if let Some(pid) = checkpoint {
                    forget_checkpoint(self.progress, pid);
                    os::kill(pid, libc::SIGKILL);
                    self.manager.tell(&FromKeeper::CheckpointDropped);
                }
            }
            Finding::Over(cause) => {
                // Else a kernel could stay over a limit by always having one more child to lose.
                if let Some(own) = self.kernel.and_then(|kernel| self.watch.excess_of(kernel)) {
                    return self.bury(own);
                }
                let spared = match cause {
                    _ if !running => self.kill_children(cause),
                    DeathCause::ProcessLimit => self.thin_out(),
                    _ => false,
                };
                if !spared {
                    self.bury(cause);
                }
            }
        }
    }

    /// Kills the running cell's processes and raises in it. Older ones go only if that is not enough.
    fn thin_out(&mut self) -> bool {
        let Some(kernel) = self.kernel else {
            return false;
        };
        // Held still, the cell can neither add more nor end before it has heard of this.
        let runner = self.runner().unwrap_or(kernel);
        let signal_with_group =
            |signal| [kernel, -kernel, runner, -runner].map(|target| os::kill(target, signal));
        signal_with_group(libc::SIGSTOP);
        let cell = self.progress.started.load(SeqCst);
        let has_its_own = !self.started_by(cell).is_empty();
        if has_its_own {
            self.signal_cell(cell, CROWDED_SIGNAL);
        }
        let swept = has_its_own && (0..SWEEPS).any(|_| self.sweep(cell));
        if let Some(runner) = self.runner() {
            // Killed children count until their parent has waited for them.
            os::kill(runner, libc::SIGCONT);
            let deadline = Instant::now() + SWEEPS * SWEEP_PATIENCE;
            while !self.watch.all_fit(self.checkpoint()) && Instant::now() < deadline {
                self.ward.pause(Duration::from_millis(1));
                self.sweep(cell);
            }
        }
        let thinned = (swept && self.watch.all_fit(self.checkpoint()))
            || self.kill_children(DeathCause::ProcessLimit);
        if thinned {
            signal_with_group(libc::SIGCONT);
        }
        thinned
    }

    /// False if there were none, or if they multiply faster than they can be killed.
    fn kill_children(&mut self, cause: DeathCause) -> bool {
        let spared = self.own_parts();
        let deadline = Instant::now() + SWEEPS * SWEEP_PATIENCE;
        let mut killed = false;
        loop {
            let mut victims = self.ward.processes(WALK);
            victims.retain(|process| process.alive && !spared.contains(&Some(process.pid)));
            if victims.is_empty() {
                return killed;
            }
            if Instant::now() > deadline {
                return false;
            }
            if !std::mem::replace(&mut killed, true) {
                self.manager.tell(&FromKeeper::ChildrenKilled(cause));
            }
            for victim in victims {
                os::kill(victim.pid, libc::SIGKILL);
            }
            self.ward.pause(Duration::from_millis(1));
        }
    }

    /// The live descendants other than the kernel and its checkpoints.
    fn leftovers(&self) -> Vec<Process> {
        let is_copying = || self.progress.order.load(SeqCst) != self.progress.parked.load(SeqCst);
        let was_copying = is_copying();
        let mut found = self.ward.processes(WALK);
        let may_be_copying = was_copying || is_copying();
        let spared = self.own_parts();
        let kernel = self.kernel.and_then(Process::read);
        // A checkpoint that was forked a moment ago has neither its name nor its place on the shared page.
        let is_new_copy = |process: &Process| {
            may_be_copying
                && process.cpu_ticks == 0
                && kernel.as_ref().map(Process::command_line) == Some(process.command_line())
        };
        found.retain(|process| {
            let is_copy =
                process.is_ours() && (process.is_named_checkpoint || is_new_copy(process));
            process.alive && !is_copy && !spared.contains(&Some(process.pid))
        });
        found
    }

    fn clear(&self, last_cell: u64) -> Result<usize, String> {
        let deadline = Instant::now() + SWEEPS * SWEEP_PATIENCE;
        let mut killed = HashSet::new();
        loop {
            let victims = self.leftovers();
            if victims.is_empty() {
                return Ok(killed.len());
            }
            // This is read after the list, so that the list holds nothing of a later cell's.
            if self.progress.started.load(SeqCst) > last_cell {
                return Err("a new cell has started".into());
            }
            if Instant::now() > deadline {
                return Err("they are slow to end, or new ones keep coming".into());
            }
            for victim in victims {
                os::kill(victim.pid, libc::SIGKILL);
                killed.insert(victim.pid);
            }
            self.ward.pause(Duration::from_millis(1));
        }
    }

    fn usage(&self) -> FromKeeper {
        let descendants = self.ward.processes(WALK);
        let ticks: u64 = descendants.iter().map(|p| p.cpu_ticks).sum();
        let buried_ms = self.ward.buried_micros.load(SeqCst) / 1000;
        FromKeeper::Usage {
            cpu_ms: buried_ms + ticks * 1000 / rustix::param::clock_ticks_per_second(),
            memory_bytes: descendants.iter().map(|p| Memory::of(p).share).sum(),
            processes: self.leftovers().len()
                + [self.kernel, self.runner()].iter().flatten().count(),
            kernel: self.kernel,
        }
    }

    fn dump_stack(&self) -> String {
        if !self.progress.is_running() {
            return String::new();
        }
        let mut text = vec![0; 64 * 1024];
        let _stale = rustix::io::read(&self.dumps, &mut text[..]);
        self.signal_cell(self.progress.started.load(SeqCst), DUMP_SIGNAL);
        // The handler writes a few bytes at a time, and marks no end.
        let deadline = Instant::now() + DUMP_PATIENCE;
        let (mut filled, mut patience) = (0, DUMP_PATIENCE);
        while socket::readable(self.dumps.as_fd(), Some(patience)).unwrap_or(false) {
            match rustix::io::read(&self.dumps, &mut text[filled..]) {
                Ok(count @ 1..) if Instant::now() < deadline => filled += count,
                _ => break,
            }
            patience = DUMP_PAUSE;
        }
        String::from_utf8_lossy(&text[..filled]).into()
    }
}

impl Drop for Keeper {
    /// The manager's socket closes only afterwards, which tells it that all is gone.
    fn drop(&mut self) {
        self.freezer = None;
        self.ward.close();
        // The keeper's first thread holds the first ward's socket too.
        let _ = rustix::net::shutdown(&self.manager.socket, rustix::net::Shutdown::Both);
        // SAFETY: nothing else holds this ward's page.
        unsafe { Progress::unmap(self.progress) };
    }
}

/// A process id may be given out again, so it must not outlive its process on the shared page.
fn forget_checkpoint(progress: &Progress, pid: i32) {
    let _ = progress
        .checkpoint_pid
        .compare_exchange(pid, 0, SeqCst, SeqCst);
}
