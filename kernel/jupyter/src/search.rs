//! Finds the installed kernelspecs, where Jupyter would.

use std::env::{home_dir, split_paths, var_os};
use std::path::{Path, PathBuf};

use cellkeep_kernel::Language;
use cellkeep_sandbox::paths::on_path;
use cellkeep_sandbox::{Warrant, may_run_unconfined};

use crate::kernelspec::{FILE, Kernelspec};

const KERNELS: usize = 64;
/// Of each folder of kernelspecs.
const ENTRIES: usize = 256;
/// Where an environment keeps Jupyter's data.
pub(crate) const IN_PREFIX: &str = "share/jupyter";

/// A kernelspec that was found. It may be broken, or lie where it is refused.
#[derive(Debug, Clone)]
pub struct Installed {
    pub name: Language,
    /// Its language, if this is the first kernel of that and no other has that name.
    pub alias: Option<Language>,
    pub(crate) folder: PathBuf,
}

/// Adds each one's names to the languages that parse. It blocks briefly.
///
/// A kernelspec that lies in `writable`, or where cells could ever write, is not read and hides
/// no other. It is listed only so that asking for it gives the reason.
pub fn installed(writable: &[PathBuf]) -> Vec<Installed> {
    let folders = places().into_iter().flat_map(|place| kernelspecs(&place));
    let (trusted, refused): (Vec<_>, Vec<_>) =
        folders.partition(|folder| check_trust(folder, writable).is_ok());
    let mut found: Vec<Installed> = Vec::new();
    for folder in &trusted {
        add(&mut found, folder);
    }
    for index in 0..found.len() {
        let spec = Kernelspec::read(&found[index].folder.join(FILE));
        let language = spec.ok().and_then(|spec| spec.language);
        found[index].alias = language.and_then(|name| unused(&found, &name));
    }
    for folder in &refused {
        add(&mut found, folder);
    }
    found
}

/// A kernelspec chooses what its kernel may read, so it must pass the rule for unconfined programs.
pub(crate) fn check_trust(folder: &Path, writable: &[PathBuf]) -> Result<(), String> {
    let check = |path: &Path| may_run_unconfined(path, Warrant::Named, writable);
    let checked = check(folder).and_then(|()| check(&folder.join(FILE)));
    checked.map_err(|denial| {
        format!(
            "its kernelspec is not used, since {denial}; install it where cells cannot write, as \
             with `jupyter kernelspec install --user`"
        )
    })
}

fn add(found: &mut Vec<Installed>, folder: &Path) {
    let name = folder.file_name().and_then(|name| name.to_str());
    if found.len() < KERNELS
        && let Some(name) = name.and_then(|name| unused(found, name))
    {
        let (alias, folder) = (None, folder.to_owned());
        found.push(Installed {
            name,
            alias,
            folder,
        });
    }
}

/// cellkeep's own languages keep their names.
fn unused(found: &[Installed], name: &str) -> Option<Language> {
    let language = Language::named(name).ok()?;
    let is_taken = |it: &Installed| it.name == language || it.alias == Some(language);
    (matches!(language, Language::Added { .. }) && !found.iter().any(is_taken)).then_some(language)
}

/// Jupyter's data folders, in its order.
fn places() -> Vec<PathBuf> {
    let variable = |name| var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let listed = var_os("JUPYTER_PATH").unwrap_or_default();
    let jupyters = on_path("jupyter").next();
    let prefixes = [
        variable("VIRTUAL_ENV"),
        variable("CONDA_PREFIX"),
        jupyters.and_then(|program| Some(program.parent()?.parent()?.to_owned())),
    ];
    let data = variable("XDG_DATA_HOME").or_else(|| Some(home_dir()?.join(".local/share")));
    let users = variable("JUPYTER_DATA_DIR").or(data.map(|data| data.join("jupyter")));
    let in_prefix = |prefix: PathBuf| prefix.join(IN_PREFIX);
    split_paths(&listed)
        .chain(prefixes.into_iter().flatten().map(in_prefix))
        .chain(users)
        .chain(["/usr/local", "/usr"].map(PathBuf::from).map(in_prefix))
        .filter_map(|place| std::path::absolute(place).ok())
        .collect()
}

fn kernelspecs(place: &Path) -> Vec<PathBuf> {
    let entries = place.join("kernels").read_dir().into_iter().flatten();
    let folders = entries.take(ENTRIES).flatten().map(|entry| entry.path());
    let mut folders: Vec<_> = folders.filter(|it| it.join(FILE).is_file()).collect();
    folders.sort();
    folders
}
