//! Finding the user's Python without running or believing anything that a cell could have written.

mod homebrew;
mod installation;
mod shim;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use cellkeep_sandbox::paths::{Route, is_program, on_path, within};
use cellkeep_sandbox::{
    Denial, Needs, Policy, Reach, SandboxError, Warrant, check_policy, is_system, may_read,
    may_run_unconfined, once_writable,
};

use self::installation::{Installation, LIBRARY_FOLDERS, VenvConfig, add_unlinked, usual_places};

const REMEDY: &str = "set `python` to a CPython of 3.10 or newer";

/// A Python, and how far it can be trusted.
#[derive(Debug, Clone, PartialEq)]
pub struct Interpreter {
    /// What `sys.executable` must be.
    pub executable: PathBuf,
    pub venv: Option<PathBuf>,
    /// The binary itself, with no link on its path.
    pub base: PathBuf,
    /// Whether `base -I -S` may run unconfined: no cell could have changed what that loads.
    pub trusted: bool,
    /// Major and minor, where the files tell.
    pub version: Option<(u32, u32)>,
    /// Where `pip install --user` has put packages for this interpreter.
    user_base: Option<PathBuf>,
    reach: Reach,
}

impl Interpreter {
    /// Finds `setting`, else `$VIRTUAL_ENV`, else the workspace's `.venv`, else `python3` on PATH.
    ///
    /// It blocks: briefly, but for the first time that it meets a shim, which it has to ask.
    pub fn find(setting: Option<&Path>, policy: &Policy) -> Result<Self, SandboxError> {
        check_policy(policy)?;
        let named = Self::named(setting, &policy.workspace)?;
        let mut found = Candidate::examine(&named, policy)?;
        let mut not_asked = String::new();
        if found.installation.is_none() {
            match found.may_be_asked(&named, policy) {
                Ok(()) => {
                    let answer = shim::ask(&named, policy).map_err(|why| refusal(&named, &why))?;
                    found = Candidate::examine(&answer, policy)?;
                }
                Err(why) => not_asked = format!(". It was not run as a shim, since {why}"),
            }
        }
        (found.accept(policy)).map_err(|why| refusal(&named, &(why + &not_asked)))
    }

    /// Its files, its programs first on `PATH`, and the variables that name its packages.
    pub fn needs(&self, policy: &Policy) -> Needs {
        let variable = |name: &str, path: Option<&PathBuf>| {
            (name.into(), path.map(|path| path.to_string_lossy().into()))
        };
        let mut variables = vec![variable("VIRTUAL_ENV", self.venv.as_ref())];
        // A confined kernel's home is not the user's.
        if policy.level.confines() && self.user_base.is_some() {
            variables.push(variable("PYTHONUSERBASE", self.user_base.as_ref()));
        }
        Needs {
            programs: vec![self.executable.clone(), self.base.clone()],
            reach: self.reach.clone(),
            path: self
                .executable
                .parent()
                .map(Into::into)
                .into_iter()
                .collect(),
            variables,
        }
    }

    /// The folders of its modules that every session with this interpreter may read.
    pub(crate) fn own_folders(&self) -> Vec<PathBuf> {
        let prefix = self.base.ancestors().nth(2).into_iter();
        let libraries = prefix.flat_map(|prefix| LIBRARY_FOLDERS.map(|name| prefix.join(name)));
        let of_system = libraries.filter(|folder| is_system(folder));
        of_system.chain(self.reach.readable.clone()).collect()
    }

    /// A session that opened after the search may have been granted a part of the installation.
    pub(crate) fn is_still_trusted(&self, policy: &Policy) -> bool {
        let installation = Installation::of(&self.base);
        self.trusted && installation.is_some_and(|it| it.is_trusted(Warrant::Named, policy))
    }

    /// Whether it imports the packages of its installation, as all but an isolated venv do.
    pub(crate) fn sees_system_packages(&self) -> bool {
        self.venv.as_deref().is_none_or(includes_system_packages)
    }

    /// Those of these top-level packages that are installed, by what its folders hold.
    pub fn installed<'a>(&self, packages: &[&'a str]) -> Vec<&'a str> {
        let Some((major, minor)) = self.version else {
            return Vec::new();
        };
        let prefix = self.executable.ancestors().nth(2).map(Path::to_owned);
        let mut folders = Vec::new();
        for base in prefix.iter().chain(&self.user_base) {
            folders.push(base.join(format!("lib/python{major}.{minor}/site-packages")));
            // Debian's own, and those that pip adds there.
            folders.push(base.join("lib/python3/dist-packages"));
            folders.push(base.join(format!("local/lib/python{major}.{minor}/dist-packages")));
        }
        let is_installed = |name: &&str| folders.iter().any(|folder| folder.join(name).is_dir());
        packages.iter().copied().filter(is_installed).collect()
    }

    /// The path that [`Self::find`] starts from. Its links are kept: they decide what is trusted.
    pub fn named(setting: Option<&Path>, workspace: &Path) -> Result<PathBuf, SandboxError> {
        let active = std::env::var_os("VIRTUAL_ENV").filter(|venv| !venv.is_empty());
        let local = workspace.join(".venv/bin/python");
        let named = match (setting, active) {
            (Some(name), _) if name.parent() == Some(Path::new("")) => return search(name),
            (Some(folder), _) if folder.is_dir() => folder.join("bin/python"),
            (Some(path), _) => path.into(),
            (None, Some(venv)) => Path::new(&venv).join("bin/python"),
            (None, None) if local.symlink_metadata().is_ok() => local,
            (None, None) => return search(Path::new("python3")),
        };
        std::path::absolute(&named)
            .map_err(|error| refusal(&named, &format!("is unusable: {error}")))
    }
}

fn refusal(python: &Path, why: &str) -> SandboxError {
    SandboxError(format!("the Python interpreter {} {why}", python.display()))
}

fn search(name: &Path) -> Result<PathBuf, SandboxError> {
    on_path(name).next().ok_or_else(|| {
        let why = format!("was not found on PATH; install Python, or {REMEDY}");
        refusal(name, &why)
    })
}

pub(crate) fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"#!"
}

/// What the files say about a path that is meant to be a Python.
struct Candidate {
    route: Route,
    /// Whether a cell could have chosen where the path leads.
    steered: bool,
    venv: Option<Venv>,
    installation: Option<Installation>,
}

struct Venv {
    folder: PathBuf,
    executable: PathBuf,
    steered: bool,
}

impl Candidate {
    fn examine(path: &Path, policy: &Policy) -> Result<Self, SandboxError> {
        let follow = |part| {
            Route::follow(part)
                .map_err(|error| refusal(path, &format!("is unusable: {error}; {REMEDY}")))
        };
        let route = follow(path)?;
        if !is_program(&route.real) {
            let why = format!("was not found, or is not a program; {REMEDY}");
            return Err(refusal(path, &why));
        }
        let programs = follow(path.parent().unwrap_or(path))?;
        let venv = (programs.real.parent())
            .filter(|folder| folder.join("pyvenv.cfg").is_file())
            .map(|folder| Venv {
                folder: folder.into(),
                executable: programs.real.join(path.file_name().unwrap_or_default()),
                steered: passes_planted_link(&programs, policy),
            });
        let steered = passes_planted_link(&route, policy) || plantable(&route.real, policy);
        // A script in a venv is no copy of the binary. With no sandbox it is asked as a shim, and
        // otherwise it runs confined, with the files of the installation that the venv names.
        let copied_into =
            (venv.as_ref()).filter(|_| policy.level.confines() || !is_script(&route.real));
        let installation = Installation::of(&route.real)
            .or_else(|| Installation::copied_into(&copied_into?.folder, &route.real));
        Ok(Self {
            steered,
            route,
            venv,
            installation,
        })
    }

    /// A program that is no installation may be a shim, which has to run unconfined to tell.
    fn may_be_asked(&self, named: &Path, policy: &Policy) -> Result<(), Denial> {
        if !policy.level.confines() {
            return Ok(());
        }
        // A cell can remove `pyvenv.cfg`, but cannot choose the name that the user gives.
        let in_venv =
            self.venv.is_some() || named.parent().is_some_and(|it| it.ends_with(".venv/bin"));
        let places = usual_places();
        let warrant = match in_venv {
            true => Warrant::InstalledIn(&places),
            false => Warrant::Named,
        };
        may_run_unconfined(named, warrant, &policy.hidden)
    }

    fn accept(self, policy: &Policy) -> Result<Interpreter, String> {
        let real = self.route.real;
        let mut python = Interpreter {
            executable: real.clone(),
            venv: None,
            trusted: !policy.level.confines(),
            version: None,
            user_base: None,
            reach: Reach::default(),
            base: real,
        };
        if let Some(venv) = self.venv {
            if venv.steered && !may_read(policy, &venv.folder) {
                return Err(format!(
                    "leads out of the sandbox through a link that a cell could have made; if you \
                     mean it, set `python` to {}",
                    venv.executable.display()
                ));
            }
            installation::reach_into(&venv.folder, &mut python.reach);
            python.reach.links = self.route.links;
            python.executable = venv.executable;
            python.venv = Some(venv.folder);
        }
        if let Some(installation) = self.installation {
            installation.check()?;
            python.version = installation.version;
            installation.reach(policy, &mut python.reach);
            let venv = python.venv.as_deref();
            if venv.is_none_or(includes_system_packages)
                && let Some((base, packages)) = installation.user_packages()
            {
                // A cell that could write or remove `pyvenv.cfg` must not gain a grant by it.
                let is_users_choice = !self.steered
                    && !venv.is_some_and(|venv| plantable(&venv.join("pyvenv.cfg"), policy));
                let usable = may_read(policy, &packages)
                    || (is_users_choice && add_unlinked(packages, &mut python.reach));
                python.user_base = usable.then_some(base);
            }
            let is_wrapper = python.base != installation.binary && is_script(&python.base);
            if !is_wrapper && !plantable(&python.base, policy) {
                let places = usual_places();
                let warrant = match self.steered || python.venv.is_some() {
                    true => Warrant::InstalledIn(&places),
                    false => Warrant::Named,
                };
                python.trusted = python.trusted || installation.is_trusted(warrant, policy);
                python.base = installation.binary;
            }
        } else if policy.level.confines() {
            // Such a program can only be run confined, with what is granted already.
            let in_reach = within(&python.base, &python.reach.readable);
            let runnable = in_reach || may_read(policy, &python.base);
            if !runnable || (self.steered && !plantable(&python.base, policy)) {
                return Err(format!(
                    "does not lead to a Python installation; {REMEDY}, or add its files to `read`"
                ));
            }
        }
        Ok(python)
    }
}

fn includes_system_packages(venv: &Path) -> bool {
    VenvConfig::read(venv).is_some_and(|it| it.includes_system_packages())
}

fn plantable(real: &Path, policy: &Policy) -> bool {
    policy.level.confines() && (once_writable::covers(real) || within(real, &policy.hidden))
}

fn passes_planted_link(route: &Route, policy: &Policy) -> bool {
    route.links.iter().any(|link| plantable(&link.at, policy))
}
