//! A kernel's program, and what of the host it must read to run.

use std::path::{Path, PathBuf};

use cellkeep_sandbox::paths::{Route, is_program, on_path};
use cellkeep_sandbox::{Needs, Policy, Warrant, is_system, may_run_unconfined};

use crate::search::IN_PREFIX;

/// The parts of an installation that are granted. The rest of its `etc` may hold secrets.
const PARTS: [&str; 10] = [
    "bin",
    "etc/fonts",
    "etc/julia",
    "fonts",
    "include",
    "lib",
    "lib64",
    "libexec",
    "share",
    "ssl/cacert.pem",
];
/// Debian keeps these parts of R and Ruby outside `/usr`.
const SYSTEM_PARTS: [&str; 3] = ["/etc/R", "/var/lib/R", "/var/lib/gems"];

/// The environment that a kernelspec was installed into, if any.
pub(crate) fn prefix_of(kernelspec: &Path) -> Option<&Path> {
    let data = kernelspec.parent()?.parent()?;
    data.ancestors()
        .nth(2)
        .filter(|_| data.ends_with(IN_PREFIX))
}

/// A bare name is first looked for in the kernelspec's environment, which need not be active.
pub(crate) fn find_program(named: &str, kernelspec: &Path) -> Result<PathBuf, String> {
    let found = match named.contains('/') {
        true => Some(kernelspec.join(named)).filter(|path| is_program(path)),
        false => (prefix_of(kernelspec).map(|prefix| prefix.join("bin").join(named)))
            .filter(|path| is_program(path))
            .or_else(|| on_path(named).next()),
    };
    found.ok_or_else(|| {
        format!(
            "its program {named:?} is missing; install that, or remove {}",
            kernelspec.display()
        )
    })
}

/// A program that a cell could have chosen gets nothing, since its links could lead anywhere.
pub(crate) fn of_program(program: &Path, policy: &Policy) -> Needs {
    let mut needs = Needs::default();
    let writable: Vec<_> = policy.writable().cloned().collect();
    if may_run_unconfined(program, Warrant::Named, &writable).is_err() {
        return needs;
    }
    let Some(real) = add_followed(program, &mut needs) else {
        return needs;
    };
    let parts: Vec<PathBuf> = match installation_of(&real) {
        _ if is_system(&real) => SYSTEM_PARTS.iter().map(Into::into).collect(),
        Some(prefix) => {
            needs.path.push(prefix.join("bin"));
            PARTS.iter().map(|part| prefix.join(part)).collect()
        }
        None => Vec::new(),
    };
    let is_unlinked = |part: &PathBuf| part.canonicalize().is_ok_and(|real| real == *part);
    (needs.reach.readable).extend(parts.into_iter().filter(is_unlinked));
    needs.programs.push(real);
    needs
}

/// Grants what a trusted path leads to, and returns that.
pub(crate) fn add_followed(path: &Path, needs: &mut Needs) -> Option<PathBuf> {
    let route = Route::follow(path).ok()?;
    needs.reach.links.extend(route.links);
    needs.reach.readable.push(route.real.clone());
    Some(route.real)
}

/// The conda environment that holds a program, or else the folder above its `bin`. One that also
/// holds the user's own files does not count.
fn installation_of(program: &Path) -> Option<&Path> {
    let above_bin = || program.parent().filter(|it| it.ends_with("bin"))?.parent();
    let conda = (program.ancestors()).find(|folder| folder.join("conda-meta").is_dir());
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let is_personal = |prefix: &Path| (home.iter()).any(|it| it.join(".local").starts_with(prefix));
    conda.or_else(above_bin).filter(|it| !is_personal(it))
}
