//! Homebrew's Python, whose libraries and packages lie outside its own folder.
//!
//! Each formula has a keg, `PREFIX/Cellar/NAME/VERSION`, and `PREFIX/opt/NAME` links to it.

use std::path::{Path, PathBuf};

use cellkeep_sandbox::paths::{Route, within};
use cellkeep_sandbox::{Policy, Reach};

use super::installation::{add_unlinked, is_personal};
use super::plantable;

/// Where the dynamic loader finds what the interpreter is linked with.
pub(super) const LIBRARIES: [&str; 3] = ["Cellar", "lib", "opt"];
/// The rest of `etc`, and all of `var`, hold the keys and data of services.
const OTHER_PARTS: [&str; 6] = [
    "bin",
    "etc/ca-certificates",
    "etc/fonts",
    "etc/openssl@3/certs",
    "etc/openssl@3/openssl.cnf",
    "include",
];
/// OpenSSL looks for the certificate authorities here, and finds a link to them.
const AUTHORITIES: &str = "etc/openssl@3/cert.pem";

/// The prefix that a folder would belong to if it were a keg.
pub(super) fn prefix_of(keg: &Path) -> Option<&Path> {
    let cellar = keg.parent()?.parent()?;
    cellar.parent().filter(|_| cellar.ends_with("Cellar"))
}

/// Adds the parts of Homebrew that its Python needs, if `keg` is one of its own.
pub(super) fn reach_around(keg: &Path, policy: &Policy, reach: &mut Reach) {
    let Some(prefix) = prefix_of(keg).filter(|prefix| !is_personal(prefix)) else {
        return;
    };
    // A cell could imitate the layout to open the folders beside it.
    let is_genuine = |path: &PathBuf| path.exists() && !plantable(path, policy);
    if ![keg.into(), prefix.join("bin/brew")].iter().all(is_genuine) {
        return;
    }
    for part in LIBRARIES.iter().chain(&OTHER_PARTS).chain([&AUTHORITIES]) {
        add_unlinked(prefix.join(part), reach);
    }
    if let Ok(route) = Route::follow(&prefix.join(AUTHORITIES))
        && within(&route.real, &reach.readable)
        && !super::passes_planted_link(&route, policy)
    {
        reach.links.extend(route.links);
    }
}
