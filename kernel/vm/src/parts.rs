//! Finds what a machine is made of: QEMU, KVM, a Linux image with its modules, and the agent.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cellkeep_kernel::MachineSpec;
use cellkeep_sandbox::monitor::KVM;
use cellkeep_sandbox::paths::on_path;
use cellkeep_sandbox::{Warrant, may_run_unconfined};

const QEMU: &str = "qemu-system-x86_64";
const LINUX_REMEDY: &str = "install the distribution's (on Debian, linux-image-amd64), or name a \
    readable one in `vmKernel`";
/// In the order of loading. Those that only others need are not in every release.
const MODULES: [(&str, Need); 9] = [
    ("drivers/virtio/virtio_ring", Need::IfThere),
    ("drivers/virtio/virtio", Need::IfThere),
    ("drivers/virtio/virtio_mmio", Need::Always),
    ("drivers/char/virtio_console", Need::Always),
    ("fs/netfs/netfs", Need::IfThere),
    ("fs/fscache/fscache", Need::IfThere),
    ("net/9p/9pnet", Need::Always),
    ("net/9p/9pnet_virtio", Need::Always),
    ("fs/9p/9p", Need::Always),
];

/// Whether this program can be the agent. One that only links the library cannot.
pub static IS_AGENT_TOO: AtomicBool = AtomicBool::new(false);

#[derive(PartialEq)]
enum Need {
    Always,
    IfThere,
}

/// No path has a link on it.
pub struct Parts {
    pub qemu: PathBuf,
    pub linux: Linux,
    pub agent: PathBuf,
}

pub struct Linux {
    pub image: PathBuf,
    pub modules: Vec<PathBuf>,
}

impl Parts {
    /// The error names the first part that is missing, and its remedy. It blocks.
    pub fn find(spec: &MachineSpec) -> Result<Self, String> {
        let parts = Self {
            qemu: find_qemu()?,
            linux: find_linux(spec.linux.as_deref())?,
            agent: find_agent()?,
        };
        check_processor(spec.is_emulated).map(|_| parts)
    }
}

/// Each part by name, with what was found or what is wrong.
pub fn check_parts(
    linux: Option<PathBuf>,
    is_emulated: bool,
) -> [(&'static str, Result<String, String>); 4] {
    let shown = |path: PathBuf| path.display().to_string();
    let linux = find_linux(linux.as_deref());
    [
        ("QEMU", find_qemu().map(shown)),
        ("KVM", check_processor(is_emulated).map(Into::into)),
        ("machine's Linux", linux.map(|it| shown(it.image))),
        ("machine's agent", find_agent().map(shown)),
    ]
}

fn find_qemu() -> Result<PathBuf, String> {
    if !cfg!(target_arch = "x86_64") {
        return Err("it runs only on x86-64; choose another sandbox".into());
    }
    let found = on_path(QEMU).next();
    let remedy = "install QEMU (on Debian, qemu-system-x86)";
    trusted(&found.ok_or(format!("{QEMU} is not on PATH; {remedy}"))?)
}

fn check_processor(is_emulated: bool) -> Result<&'static str, String> {
    if is_emulated {
        return Ok("not used, as `vmEmulation` is set");
    }
    match File::options().read(true).write(true).open(KVM) {
        Ok(_) => Ok("available"),
        Err(error) => Err(format!(
            "KVM cannot be used ({KVM}: {error}); join the group kvm, or set `vmEmulation` to \
             run slowly without it"
        )),
    }
}

fn find_agent() -> Result<PathBuf, String> {
    if !IS_AGENT_TOO.load(Relaxed) {
        let missing = "the cellkeep command, which runs in the machine, is not on PATH; install it";
        return trusted(&on_path("cellkeep").next().ok_or(missing)?);
    }
    // Linux adds a word to the name of a program whose file was replaced.
    (std::env::current_exe().ok().filter(|own| own.is_file()))
        .ok_or("cellkeep's own file has changed since it started; restart it".into())
}

fn find_linux(named: Option<&Path>) -> Result<Linux, String> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let in_boot =
        entries("/boot").filter(|it| it.file_name().to_string_lossy().starts_with("vmlinuz"));
    let beside_modules = entries("/lib/modules").map(|it| it.path().join("vmlinuz"));
    let mut images: Vec<_> = match named {
        Some(image) => vec![image.into()],
        None => (in_boot.map(|it| it.path()))
            .chain(beside_modules.filter(|it| it.exists()))
            .collect(),
    };
    images.sort_by_cached_key(|it| Reverse(it.metadata().and_then(|it| it.modified()).ok()));
    let mut tried = images.iter().map(|image| {
        examine(image).map_err(|why| format!("the Linux image {} {why}", image.display()))
    });
    let newest = (tried.next()).unwrap_or(Err("there is no Linux image in /boot".into()));
    newest
        .or_else(|why| (tried.find_map(Result::ok)).ok_or_else(|| format!("{why}; {LINUX_REMEDY}")))
}

/// The error completes "the Linux image ...".
fn examine(image: &Path) -> Result<Linux, String> {
    let image = trusted(image).map_err(|why| format!("is refused: {why}"))?;
    if !image.is_file() {
        return Err("is no file".into());
    }
    let file = File::open(&image).map_err(|error| format!("cannot be read: {error}"))?;
    let release = release_of(&file).ok_or("is no bzImage")?;
    // A package that was only unpacked has its modules beside its `boot`.
    let tops = [image.ancestors().nth(2).unwrap_or(&image), Path::new("/")];
    let places = tops.map(|top| ["lib/modules", "usr/lib/modules"].map(|it| top.join(it)));
    let mut folders = places.as_flattened().iter().map(|it| it.join(&release));
    let folder = (folders.find(|folder| folder.is_dir()))
        .ok_or_else(|| format!("has no modules in /lib/modules/{release}"))?;
    let folder = trusted(&folder).map_err(|why| format!("is refused: {why}"))?;
    let built_in = fs::read_to_string(folder.join("modules.builtin")).unwrap_or_default();
    let mut modules = Vec::new();
    for (module, need) in MODULES {
        let name = format!("kernel/{module}.ko");
        let files = ["", ".xz", ".zst", ".gz"].map(|end| folder.join(format!("{name}{end}")));
        match files.into_iter().find(|file| file.is_file()) {
            Some(file) => modules.push(file),
            None if need == Need::IfThere || built_in.lines().any(|line| line == name) => {}
            None => return Err(format!("lacks the module {name}")),
        }
    }
    Ok(Linux { image, modules })
}

/// Reads the header that Linux's x86 boot protocol describes.
fn release_of(image: &File) -> Option<String> {
    let (mut header, mut version) = ([0; 16], [0; 128]);
    image.read_exact_at(&mut header, 0x200).ok()?;
    let [_, _, b'H', b'd', b'r', b'S', .., low, high] = header else {
        return None;
    };
    let start = 0x200 + u64::from(u16::from_le_bytes([low, high]));
    image.read_exact_at(&mut version, start).ok()?;
    let release = version.split(|byte| b" \0".contains(byte)).next()?;
    String::from_utf8(release.into()).ok()
}

/// A cell that could choose a part would not need to break out of the machine.
fn trusted(path: &Path) -> Result<PathBuf, String> {
    let refusal = |why: String| format!("{} is not used, since {why}", path.display());
    may_run_unconfined(path, Warrant::Named, &[]).map_err(|why| refusal(why.to_string()))?;
    path.canonicalize().map_err(|why| refusal(why.to_string()))
}
