//! Recognising a CPython installation by its files, and the parts of it that a kernel reads.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use cellkeep_sandbox::paths::Route;
use cellkeep_sandbox::{Policy, Reach, Warrant, is_system, may_run_unconfined};
use rustix::fs::{Mode, OFlags};

use super::{REMEDY, homebrew, is_program};

const OLDEST: (u32, u32) = (3, 10);
pub(super) const LIBRARY_FOLDERS: [&str; 2] = ["lib", "lib64"];
/// A venv or conda prefix can be a project's folder too, or hold tokens and other environments.
const PARTS: &[&str] = &[
    "bin",
    "conda-meta",
    "etc/fonts",
    "include",
    "lib",
    "lib64",
    "libexec",
    "pyvenv.cfg",
    "share",
    "ssl",
];
/// Where systems and version managers install Python, from the home folder or the root.
const USUAL_PLACES: &[&str] = &[
    "/gnu/store",
    "/home/linuxbrew/.linuxbrew/Cellar",
    "/nix/store",
    "/opt/conda",
    "/opt/hostedtoolcache",
    "/usr/bin",
    "/usr/local/bin",
    ".asdf/installs",
    ".conda/envs",
    ".linuxbrew/Cellar",
    ".local/share/mise/installs",
    ".local/share/uv/python",
    ".pyenv/versions",
    "anaconda3",
    "micromamba",
    "miniconda3",
    "miniforge3",
];
const PLACE_VARIABLES: [&str; 2] = ["PYENV_ROOT", "UV_PYTHON_INSTALL_DIR"];
const CONFIG_BYTES: u64 = 16 * 1024;

pub(super) struct Installation {
    pub binary: PathBuf,
    pub version: Option<(u32, u32)>,
    prefix: PathBuf,
    standard_library: PathBuf,
    free_threaded: bool,
    /// How a venv's `home` leads here.
    approach: Option<Route>,
}

impl Installation {
    /// CPython finds itself the same way: by `os.py`, in a folder beside that of the binary.
    pub fn of(binary: &Path) -> Option<Self> {
        let prefix = binary.parent()?.parent()?;
        let name = binary.file_name()?.to_str()?;
        let names = match Build::named(name) {
            // conda gives a free-threaded binary the plain name, and only its library the `t`.
            Some(build)
                if !build.free_threaded && library(prefix, &build.library_name()).is_none() =>
            {
                vec![build.library_name() + "t"]
            }
            Some(build) => vec![build.library_name()],
            None if matches!(name, "python" | "python3") => library_names(prefix),
            None => return None,
        };
        let mut libraries =
            (names.iter()).filter_map(|name| Some((library(prefix, name)?, Build::named(name)?)));
        let (standard_library, build) = libraries.next()?;
        let certain = libraries.next().is_none();
        Some(Self {
            binary: binary.into(),
            version: certain.then_some(build.version),
            prefix: prefix.into(),
            standard_library,
            free_threaded: certain && build.free_threaded,
            approach: None,
        })
    }

    /// The installation that a venv holding its own copy of the binary claims to come from.
    /// The claim may be a cell's, so it counts only if a real installation is there.
    pub fn copied_into(venv: &Path, binary: &Path) -> Option<Self> {
        if !binary.starts_with(venv) {
            return None;
        }
        let config = VenvConfig::read(venv)?;
        let home = Path::new(config.get("home")?);
        let version = config.get("version").or_else(|| config.get("version_info"));
        let minor = version.and_then(|version| version.split('.').nth(1));
        let exact = format!("python3.{}", minor.unwrap_or_default());
        [exact.as_str(), "python3"].into_iter().find_map(|name| {
            let route = Route::follow(&home.join(name)).ok()?;
            let mut found = Self::of(&route.real).filter(|found| is_program(&found.binary))?;
            found.approach = Some(route);
            Some(found)
        })
    }

    pub fn check(&self) -> Result<(), String> {
        match self.version {
            Some((major, minor)) if (major, minor) < OLDEST => Err(format!(
                "is Python {major}.{minor}, which is too old; {REMEDY}"
            )),
            _ if self.free_threaded => Err(format!(
                "is a free-threaded build, which is not supported; {REMEDY} that has the GIL"
            )),
            _ => Ok(()),
        }
    }

    /// Whether the binary may run unconfined, with all that it loads under `-I -S`.
    pub fn is_trusted(&self, warrant: Warrant, policy: &Policy) -> bool {
        let libraries = LIBRARY_FOLDERS.map(|folder| self.prefix.join(folder));
        let programs = self.binary.parent().unwrap_or(&self.prefix);
        let brewed = homebrew::prefix_of(&self.prefix)
            .map(|prefix| homebrew::LIBRARIES.map(|folder| prefix.join(folder)));
        let loaded = libraries.iter().chain(brewed.iter().flatten());
        let loaded = (loaded.map(PathBuf::as_path)).chain([programs, &self.standard_library]);
        let mut parts =
            (loaded.map(|folder| (folder, Warrant::Named))).chain([(&*self.binary, warrant)]);
        parts.all(|(part, warrant)| may_run_unconfined(part, warrant, &policy.hidden).is_ok())
    }

    pub fn reach(&self, policy: &Policy, reach: &mut Reach) {
        if let Some(approach) = &self.approach {
            reach.links.extend(approach.links.iter().cloned());
        }
        if is_system(&self.binary) {
            // Debian's standard library links to its `sitecustomize.py` there.
            let name = self.standard_library.file_name().unwrap_or_default();
            add_unlinked(Path::new("/etc").join(name), reach);
        } else if is_personal(&self.prefix) {
            reach.readable.push(self.binary.clone());
            add_unlinked(self.standard_library.clone(), reach);
            let libraries = self.prefix.join("lib").read_dir().into_iter().flatten();
            for entry in libraries.flatten() {
                if entry.file_name().to_string_lossy().starts_with("libpython") {
                    add_unlinked(entry.path(), reach);
                }
            }
        } else {
            reach_into(&self.prefix, reach);
            homebrew::reach_around(&self.prefix, policy, reach);
        }
    }

    /// The base of `pip install --user`, and the folder of this version's packages in it.
    pub fn user_packages(&self) -> Option<(PathBuf, PathBuf)> {
        let base = home()?.join(".local");
        let library = base.join("lib").join(self.standard_library.file_name()?);
        Some((base, library.join("site-packages")))
    }
}

/// The text of a `pyvenv.cfg`, which a cell may have written.
pub(super) struct VenvConfig(String);

impl VenvConfig {
    pub fn read(venv: &Path) -> Option<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = rustix::fs::open(venv.join("pyvenv.cfg"), flags, Mode::empty()).ok()?;
        let text = std::io::read_to_string(File::from(file).take(CONFIG_BYTES));
        text.ok().map(Self)
    }

    fn get(&self, wanted: &str) -> Option<&str> {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once('='));
        pairs.find_map(|(key, value)| (key.trim() == wanted).then(|| value.trim()))
    }

    pub fn includes_system_packages(&self) -> bool {
        let value = self.get("include-system-site-packages");
        value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

/// Adds the parts of a venv or an installation.
pub(super) fn reach_into(prefix: &Path, reach: &mut Reach) {
    if is_personal(prefix) {
        for part in ["bin", "lib", "pyvenv.cfg"] {
            add_unlinked(prefix.join(part), reach);
        }
    } else {
        reach.shown.push(prefix.into());
        for part in PARTS {
            add_unlinked(prefix.join(part), reach);
        }
    }
}

/// A link is never followed to a grant, as it could lead anywhere.
pub(super) fn add_unlinked(path: PathBuf, reach: &mut Reach) -> bool {
    let usable = path.exists() && Route::follow(&path).is_ok_and(|route| route.links.is_empty());
    if usable {
        reach.readable.push(path);
    }
    usable
}

/// Whether a prefix also holds the user's own files.
pub(super) fn is_personal(prefix: &Path) -> bool {
    home().is_some_and(|home| home.join(".local").starts_with(prefix))
}

/// Where Pythons are installed.
pub(super) fn usual_places() -> Vec<PathBuf> {
    let home = home().unwrap_or_else(|| "/".into());
    let usual = USUAL_PLACES.iter().map(|place| home.join(place));
    let named = PLACE_VARIABLES.into_iter().filter_map(std::env::var_os);
    let named = named.map(PathBuf::from).filter(|path| path.is_absolute());
    usual.chain(named).collect()
}

fn home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

fn library(prefix: &Path, name: &str) -> Option<PathBuf> {
    let places = LIBRARY_FOLDERS.map(|folder| prefix.join(folder).join(name));
    places.into_iter().find(|at| at.join("os.py").is_file())
}

fn library_names(prefix: &Path) -> Vec<String> {
    let folders = LIBRARY_FOLDERS.map(|folder| prefix.join(folder).read_dir());
    let entries = folders.into_iter().flatten().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| Build::named(name).is_some())
        .collect();
    names.sort();
    names.dedup();
    names
}

#[derive(Debug, PartialEq)]
struct Build {
    version: (u32, u32),
    free_threaded: bool,
}

impl Build {
    /// Reads a name such as `python3.12` or `python3.13t`.
    fn named(name: &str) -> Option<Self> {
        let (major, rest) = name.strip_prefix("python")?.split_once('.')?;
        let minor = rest.trim_end_matches(['d', 'm', 't']);
        Some(Self {
            version: (major.parse().ok()?, minor.parse().ok()?),
            free_threaded: rest.contains('t'),
        })
    }

    fn library_name(&self) -> String {
        let (major, minor) = self.version;
        let suffix = if self.free_threaded { "t" } else { "" };
        format!("python{major}.{minor}{suffix}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_interpreters_own_name_gives_a_library() {
        let library = |name| Build::named(name).map(|build| build.library_name());
        assert_eq!(library("python3.12").as_deref(), Some("python3.12"));
        assert_eq!(library("python3.7m").as_deref(), Some("python3.7"));
        assert_eq!(library("python3.13td").as_deref(), Some("python3.13t"));
        for other in ["python3.12-config", "python3", "pypy3.10", "pydoc3.12"] {
            assert_eq!(library(other), None, "{other}");
        }
    }
}
