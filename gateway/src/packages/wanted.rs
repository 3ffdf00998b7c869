//! What a cell asks the relay for. Of its request, only the package's name reaches an index.

use super::pages::decode;
use super::sources::Installer;

/// npm's limit. Python's names are shorter in practice.
const NAME_BYTES: usize = 214;

pub struct Wanted {
    pub installer: Installer,
    pub package: String,
    /// `None` for the package's page.
    pub file: Option<String>,
}

impl Wanted {
    /// Reads `INSTALLER/PACKAGE/` or `INSTALLER/PACKAGE/-/FILE`.
    pub fn parse(path: &str) -> Option<Self> {
        let (name, rest) = path.split_once('/')?;
        let installer = Installer::ALL.into_iter().find(|it| it.name() == name)?;
        let (package, file) = match rest.split_once("/-/") {
            Some((package, file)) => (decode(package), Some(decode(file))),
            None => (decode(rest.trim_end_matches('/')), None),
        };
        let scoped = package.strip_prefix('@').and_then(|it| it.split_once('/'));
        let is_valid = match scoped.filter(|_| installer == Installer::Npm) {
            Some((scope, name)) => is_name(scope) && is_name(name),
            None => is_name(&package),
        };
        is_valid.then_some(Self {
            installer,
            package,
            file,
        })
    }

    pub fn scope(&self) -> Option<&str> {
        Some(self.package.split_once('/')?.0)
    }
}

fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && !name.starts_with(['.', '-'])
        && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
