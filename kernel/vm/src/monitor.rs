//! Starts QEMU under a keeper, which confines it as a `strict` kernel and ends it with the manager.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cellkeep_keeper::driver::{self, Dialect, Ends, Program, StartError, Starter, sealed};
use cellkeep_keeper::numbers::PROGRAM;
use cellkeep_kernel::{
    BoxFuture, CellRequest, CellSink, Display, Ending, JsonText, Kernel, KernelSpec, Language,
    Policy, ToolInfo, Turn,
};
use cellkeep_sandbox::monitor::{self, EXPORT};
use cellkeep_sandbox::{Needs, is_system};
use parking_lot::Mutex;
use rustix::process::{getegid, geteuid};
use rustix::system::uname;

use crate::boot::{self, Boot};
use crate::initramfs;
use crate::parts::Parts;

const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cellkeep-vm"));
/// Beyond `memoryMb`: for the machine's Linux, its agent and its cache of files.
const SYSTEM_MB: u64 = 384;
/// Beyond the machine's memory: for translated code, and the stacks that serve its files.
const MONITOR_MB: u64 = 1280;
const MOST_PROCESSORS: usize = 8;
const CONSOLE_BYTES: usize = 600;

/// Shutting its process down, or dropping that, kills the machine.
pub struct Monitor {
    pub process: Box<dyn Kernel>,
    /// Completes "the monitor ...".
    pub death: BoxFuture<'static, String>,
    pub console: Arc<Console>,
    pub link: OwnedFd,
}

/// `exported` is what the machine's kernels need of the host.
pub async fn start(spec: &KernelSpec, parts: Parts, exported: Needs) -> Result<Monitor, String> {
    let forking = tokio::task::spawn_blocking({
        let spec = spec.clone();
        move || fork_keeper(&spec, &parts, exported)
    });
    let forked = forking.await.map_err(|error| error.to_string())??;
    // It has no gateway and no checkpoint: those are its kernels'.
    let own_spec = KernelSpec::new(spec.policy.clone());
    let started = driver::start(forked.ends, &own_spec, forked.program).await;
    let mut process = started.map_err(|error| match error {
        StartError::Refused(why) | StartError::Died(why) => why,
        StartError::NoKeeper => forked.starter.last_words(),
    })?;
    let console = Arc::new(Console::default());
    let arguments = serde_json::Value::from(forked.arguments).to_string();
    let (name, sink) = ("monitor".into(), console.clone());
    let outcome = process.run(CellRequest::new(
        Turn(0),
        name,
        Language::Bash,
        arguments,
        false,
        sink,
    ));
    let death = Box::pin(async {
        match outcome.await.ending {
            Ending::Crashed(error) | Ending::OutOfMemory(error) => {
                error.message.trim_start_matches("the kernel ").into()
            }
            _ => "ended".into(),
        }
    });
    Ok(Monitor {
        process,
        death,
        console,
        link: forked.link,
    })
}

/// The machine's `TMPDIR`, which is also each kernel's `/tmp`. It is in the machine's memory, since
/// programs put Unix sockets and FIFOs there, which QEMU does not make over 9p.
pub fn temporary(policy: &Policy) -> PathBuf {
    policy.scratch.join(".tmp")
}

struct Forked {
    program: Program,
    arguments: Vec<String>,
    ends: Ends,
    starter: Starter,
    link: OwnedFd,
}

fn fork_keeper(spec: &KernelSpec, parts: &Parts, mut exported: Needs) -> Result<Forked, String> {
    let (policy, uses_kvm) = (&spec.policy, !spec.machine.is_emulated);
    exported.reach.readable.push(parts.agent.clone());
    exported.programs.push(parts.agent.clone());
    let plan = monitor::plan(policy, &own_needs(parts), &exported, uses_kvm);
    let mut plan = plan.map_err(|why| why.0)?;
    (plan.memory_mb, plan.max_processes) = (policy.memory_mb + SYSTEM_MB + MONITOR_MB, 1);
    cellkeep_sandbox::pass_on_git_identity(policy);
    let fork = || {
        let archive = initramfs::pack(GUEST, &parts.linux.modules, boot_for(spec, parts))?;
        let archive = sealed("cellkeep-initramfs", &archive)?;
        let (link, theirs) = UnixStream::pair()?;
        let starter = Starter::spawn(&sealed("cellkeep-starter", GUEST)?)?;
        let (ends, _) = starter.fork_keeper(plan.outline(), &[theirs.as_fd(), archive.as_fd()])?;
        std::io::Result::Ok((ends, starter, link.into()))
    };
    let (ends, starter, link) = fork().map_err(|error| error.to_string())?;
    let program = Program {
        plan,
        executable: parts.qemu.clone(),
        venv: None,
        dialect: Box::new(NoDialect),
    };
    Ok(Forked {
        program,
        arguments: arguments(spec, &parts.linux.image),
        ends,
        starter,
        link,
    })
}

fn own_needs(parts: &Parts) -> Needs {
    let mut needs = Needs {
        programs: vec![parts.qemu.clone(), parts.linux.image.clone()],
        ..Needs::default()
    };
    needs.reach.readable.clone_from(&needs.programs);
    // QEMU finds its firmware and its own modules from where it lies.
    if let Some(prefix) = parts.qemu.ancestors().nth(2).filter(|it| !is_system(it)) {
        let beside = ["lib", "share"].map(|it| prefix.join(it));
        (needs.reach.readable).extend(beside.into_iter().filter(|it| !it.is_symlink()));
    }
    needs
}

fn boot_for(spec: &KernelSpec, parts: &Parts) -> Boot {
    let policy = &spec.policy;
    let mut live: Vec<_> = policy.writable().chain(&policy.read).cloned().collect();
    live.sort();
    live.dedup_by(|later, kept| later.starts_with(kept));
    // The agent works out a kernel's variables from its own, so it gets those that could pass.
    // The value of a secret must not enter the machine at all.
    let secrets = (spec.gateway.iter()).flat_map(|gateway| gateway.stand_ins());
    let withheld: Vec<_> = (secrets.map(|(name, _)| name))
        .chain(["TMPDIR".into()])
        .collect();
    let mut without_settings = policy.clone();
    without_settings.set_env.clear();
    let environment = (cellkeep_sandbox::environment(&without_settings).into_iter())
        .filter(|(name, _)| !withheld.contains(name))
        .filter_map(|(name, _)| std::env::var(&name).ok().map(|value| (name, value)));
    Boot {
        modules: Vec::new(),
        live,
        temporary: temporary(policy),
        agent: parts.agent.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        environment: environment.collect(),
        host_name: uname().nodename().to_string_lossy().into(),
        user: geteuid().as_raw(),
        group: getegid().as_raw(),
    }
}

/// The only text of the user's is the image's path, and QEMU does not split `-kernel` at commas.
fn arguments(spec: &KernelSpec, image: &Path) -> Vec<String> {
    let [link, archive, _] = PROGRAM;
    let memory_mb = spec.policy.memory_mb + SYSTEM_MB;
    let mut linux = String::from(
        "console=ttyS0 loglevel=1 printk.time=0 panic=-1 reboot=t edd=off cryptomgr.notests \
         swiotlb=noforce",
    );
    let processor = if spec.machine.is_emulated {
        // A microvm has no timer against which Linux could measure an emulated counter.
        linux += &format!(" tsc_early_khz={} tsc=reliable", *COUNTER_KHZ);
        // With SMAP, QEMU 7.2 faults on the `iretq` by which a rollback starts threads again.
        "-accel tcg,tb-size=128 -cpu max,smap=off".into()
    } else {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        format!("-accel kvm -cpu host -smp {}", count.min(MOST_PROCESSORS))
    };
    let export = |tag: &str, more: &str| {
        format!(
            "-fsdev local,id={tag},path={EXPORT},security_model=none,multidevs=remap{more} \
             -device virtio-9p-device,fsdev={tag},mount_tag={tag}"
        )
    };
    let (fixed, live) = (export(boot::FIXED, ",readonly=on"), export(boot::LIVE, ""));
    let options = format!(
        "-machine microvm,acpi=on,rtc=on {processor} -m {memory_mb} -nodefaults -no-user-config \
         -display none -no-reboot -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny \
         -serial stdio {fixed} {live} -chardev socket,id=link,fd={link} \
         -device virtio-serial-device,max_ports=2 -device virtserialport,chardev=link,nr=1 \
         -initrd /proc/self/fd/{archive} -append"
    );
    let linux = format!("{linux} {}", initramfs::command());
    let last = [linux, "-kernel".into(), image.display().to_string()];
    options.split(' ').map(Into::into).chain(last).collect()
}

/// The rate of the host's time-stamp counter, which QEMU passes on to an emulated processor.
static COUNTER_KHZ: LazyLock<u128> = LazyLock::new(|| {
    // Of many readings, the one that took least time was not interrupted.
    let reading = || {
        let tries = (0..16).map(|_| (counter(), Instant::now(), counter()));
        let best = tries.min_by_key(|(before, _, after)| after.wrapping_sub(*before));
        best.map_or((0, Instant::now()), |(ticks, time, _)| (ticks, time))
    };
    let (first, start) = reading();
    std::thread::sleep(Duration::from_millis(20));
    let (last, end) = reading();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos()
});

#[cfg(target_arch = "x86_64")]
fn counter() -> u64 {
    // SAFETY: every x86-64 processor has this instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// No machine starts on such a host.
#[cfg(not(target_arch = "x86_64"))]
fn counter() -> u64 {
    0
}

struct NoDialect;

impl Dialect for NoDialect {}

/// The end of what QEMU and the machine have printed.
#[derive(Default)]
pub struct Console(Mutex<Vec<u8>>);

impl Console {
    pub fn last_words(&self) -> String {
        let text = String::from_utf8_lossy(&self.0.lock()).into_owned();
        let lines = text.lines().map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with("reboot: "));
        lines.collect::<Vec<_>>().join("; ")
    }
}

impl CellSink for Console {
    fn output(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(CONSOLE_BYTES);
        kept.drain(..excess);
    }

    fn late_output(&self, _: &[u8]) {}
    fn display(&self, _: Display) {}
    fn phase(&self, _: &str) {}
    fn no_checkpoint(&self, _: &str) {}
    fn set_computing(&self, _: bool) {}

    fn tools(&self) -> Vec<ToolInfo> {
        Vec::new()
    }

    fn call_tool(&self, _: &str, _: JsonText) -> BoxFuture<'static, Result<JsonText, String>> {
        Box::pin(async { Err("a monitor has no tools".into()) })
    }
}
