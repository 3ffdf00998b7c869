//! Finds uv, node and npm on the user's `PATH`, and lets cells run them wherever they lie.

use std::path::{Path, PathBuf};

use cellkeep_sandbox::paths::{Route, on_path, within};
use cellkeep_sandbox::{Policy, Reach, Warrant, may_read, may_run_unconfined};

use crate::interpreter::is_script;

/// Where each is, if a cell can run it.
pub struct Programs {
    pub uv: Option<PathBuf>,
    pub node: Option<PathBuf>,
    pub npm: Option<PathBuf>,
}

impl Programs {
    pub fn find(policy: &Policy, reach: &mut Reach) -> Self {
        Self {
            uv: find("uv", policy, reach),
            node: find("node", policy, reach),
            npm: find("npm", policy, reach),
        }
    }
}

fn find(name: &str, policy: &Policy, reach: &mut Reach) -> Option<PathBuf> {
    on_path(name).find_map(|named| {
        let real = named.canonicalize().ok()?;
        if !policy.level.confines() {
            return Some(named);
        }
        if may_read(policy, &real) || within(&real, &reach.readable) {
            return Some(real);
        }
        // A link that a cell could have made must not win it a grant.
        let parts = parts_of(name, &real)?;
        let is_users = |path| may_run_unconfined(path, Warrant::Named, &policy.hidden).is_ok();
        if !(parts.iter().chain([&named])).all(|path| is_users(path)) {
            return None;
        }
        reach.readable.extend(parts);
        // In a virtual machine this search is made again, among the granted files.
        reach.links.extend(Route::follow(&named).ok()?.links);
        Some(real)
    })
}

/// What the program loads. A version manager's shim has no answer, since it needs the user's home.
fn parts_of(name: &str, real: &Path) -> Option<Vec<PathBuf>> {
    let prefix = real.ancestors().nth(2)?;
    if name == "npm" {
        return (real.ends_with("npm/bin/npm-cli.js")).then(|| vec![prefix.into()]);
    }
    if !real.ends_with(name) || is_script(real) {
        return None;
    }
    // conda's programs load the libraries of their prefix.
    let libraries = (prefix.join("conda-meta").is_dir()).then(|| prefix.join("lib"));
    let libraries = libraries.filter(|folder| !folder.is_symlink());
    Some([real.into()].into_iter().chain(libraries).collect())
}
