//! The variables that a kernel starts with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::grants::may_read;
use crate::paths::within;
use crate::system::{DEVICES, MACHINE_FACTS, SHARED_MEMORY, SYSTEM};
use crate::{Needs, Policy};

const ALLOWED: &[&str] = &[
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "LANG",
    "LANGUAGE",
    "LOGNAME",
    "TZ",
    "USER",
];
const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

type Variables = BTreeMap<String, String>;

/// For a process that kernels of many sessions descend from. Each can read back what it was given.
pub fn zygote_environment() -> Vec<(String, String)> {
    allowed().into_iter().collect()
}

/// The environment of a kernel that has no interpreter on disk.
pub fn environment(policy: &Policy) -> Vec<(String, String)> {
    variables(policy).into_iter().collect()
}

pub(crate) fn process_environment(policy: &Policy, needs: &Needs) -> Vec<(String, String)> {
    let mut variables = variables(policy);
    let first = needs.path.iter().map(|folder| text(folder));
    let path: Vec<_> = first.chain(variables.remove("PATH")).collect();
    if !path.is_empty() {
        variables.insert("PATH".into(), path.join(":"));
    }
    for (name, value) in needs.variables.iter().cloned() {
        match value {
            Some(value) => variables.insert(name, value),
            None => variables.remove(&name),
        };
    }
    if policy.level.confines() {
        variables.insert("CELLKEEP_CONFINEMENT".into(), describe(policy, needs));
    }
    variables.into_iter().collect()
}

fn variables(policy: &Policy) -> Variables {
    let mut variables = if !policy.level.confines() {
        inherited().collect()
    } else {
        let mut variables = allowed();
        variables.insert("HOME".into(), text(&policy.scratch));
        variables.insert("PATH".into(), search_path(policy));
        variables.extend(inherited().filter(|(name, _)| policy.env.contains(name)));
        variables
    };
    variables.insert("TMPDIR".into(), text(&policy.scratch));
    variables.insert("PWD".into(), text(&policy.workspace));
    variables.extend(policy.set_env.iter().cloned());
    variables
}

/// The user's `PATH` without the folders that a cell could not run anything from.
fn search_path(policy: &Policy) -> String {
    let inherited = std::env::var("PATH").unwrap_or_default();
    let mut folders = Vec::new();
    for folder in inherited.split(':').chain(SYSTEM_PATH) {
        let usable = may_read(policy, Path::new(folder)) || SYSTEM_PATH.contains(&folder);
        if usable && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders.join(":")
}

/// Lets the kernel tell a denial from an ordinary error, to add a hint. It enforces nothing.
fn describe(policy: &Policy, needs: &Needs) -> String {
    let mut write: Vec<PathBuf> = policy.writable().cloned().collect();
    write.extend(DEVICES.iter().chain(&[SHARED_MEMORY]).map(PathBuf::from));
    let about_the_host = match policy.level.has_namespaces() {
        true => &["/proc"],
        false => MACHINE_FACTS,
    };
    let mut read: Vec<PathBuf> = about_the_host.iter().map(Into::into).collect();
    let granted = policy.read.iter().chain(&needs.reach.readable);
    for path in granted.chain(&SYSTEM.readable) {
        if !within(path, &read) {
            read.push(path.clone());
        }
    }
    let texts = |paths: Vec<PathBuf>| paths.iter().map(|path| text(path)).collect::<Vec<_>>();
    let (level, network) = (policy.level, policy.network);
    json!({ "level": level, "network": network, "read": texts(read), "write": texts(write) })
        .to_string()
}

fn allowed() -> Variables {
    let mut variables = Variables::from([("LANG".into(), "C.UTF-8".into())]);
    variables.extend(
        inherited().filter(|(name, _)| ALLOWED.contains(&name.as_str()) || name.starts_with("LC_")),
    );
    variables
}

fn inherited() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
