//! Finds the file that an import names, seeing only what the sandbox lets a cell see.

use std::io;
use std::path::{Path, PathBuf};

use cellkeep_kernel::Installs;
use cellkeep_sandbox::Files;
use oxc_resolver::{FileMetadata, FileSystem, ResolveError, ResolveOptions, ResolverGeneric};

use super::file_errors::Failure;
use super::session::Session;

const MANIFEST_BYTES: u64 = 8 << 20;
const NOT_FOUND: &str = "ERR_MODULE_NOT_FOUND";

pub(crate) struct Resolver(ResolverGeneric<Sandboxed>);

impl Resolver {
    pub fn new(session: &Session) -> Self {
        let list = |items: &[&str]| items.iter().map(|item| (*item).to_owned()).collect();
        let options = ResolveOptions {
            condition_names: list(&["import", "module"]),
            main_fields: list(&["module", "main"]),
            extensions: list(&[".js", ".mjs", ".json"]),
            node_path: false,
            // The sandbox resolves the links of the one path that is found.
            symlinks: false,
            ..ResolveOptions::default()
        };
        let files = Sandboxed(Some(session.files.clone()));
        Self(ResolverGeneric::new_with_file_system(files, options))
    }

    /// Without an `importer`, a cell imports, from the workspace.
    pub fn resolve(
        &self,
        session: &Session,
        importer: Option<&Path>,
        specifier: &str,
    ) -> Result<PathBuf, Failure> {
        let files = &session.files;
        if specifier.starts_with("local://") {
            return Ok(files.canonicalize(specifier)?);
        }
        let folder = (importer.and_then(Path::parent)).unwrap_or(&session.spec.policy.workspace);
        let is_path = specifier.starts_with(['.', '/']);
        let found = match self.0.resolve(folder, specifier) {
            Err(ResolveError::NotFound(_)) if !is_path => {
                self.0.resolve(session.spec.policy.layer(), specifier)
            }
            found => found,
        };
        let error = match found {
            Ok(found) => return Ok(files.canonicalize(found.path())?),
            Err(error) => error,
        };
        let (reason, code) = if !matches!(error, ResolveError::NotFound(_)) {
            (format!("{error}."), NOT_FOUND)
        } else if is_path {
            match files.metadata(folder.join(specifier)) {
                Err(error) if error.is_denied() => (error.to_string(), error.code()),
                _ => (format!("no such file in {}.", folder.display()), NOT_FOUND),
            }
        } else if let Some(instead) = instead_of_node(specifier) {
            let reason = format!("this kernel is not Node and has none of its modules. {instead}");
            (reason, "ERR_UNKNOWN_BUILTIN_MODULE")
        } else if specifier.contains("://") {
            let reason = "JavaScript cells have no network. Import a file or an installed package.";
            (reason.to_owned(), NOT_FOUND)
        } else {
            let remedy = match &session.spec.installs {
                Installs::Refused(why) => format!("Install it from outside: here {why}"),
                _ => "Install it with `npm install NAME` in a bash cell.".into(),
            };
            let cause = "no readable node_modules has that package";
            let reason = format!("{cause}, and a file's path starts with './'. {remedy}");
            (reason, NOT_FOUND)
        };
        let from = importer.map_or(String::new(), |file| format!(" from {}", file.display()));
        let message = format!("Cannot import '{specifier}'{from}: {reason}");
        Err(Failure(message, code))
    }
}

/// What serves in place of one of Node's own modules.
fn instead_of_node(specifier: &str) -> Option<&'static str> {
    let name = specifier.strip_prefix("node:");
    if name.is_none() && !nodejs_built_in_modules::is_nodejs_builtin_module(specifier) {
        return None;
    }
    Some(match name.unwrap_or(specifier).split('/').next()? {
        "fs" | "path" | "readline" => "For files use await read(path) and await write(path, text).",
        "crypto" => "Use the global crypto, which is Web Crypto.",
        "url" | "querystring" => "Use the globals URL and URLSearchParams.",
        "buffer" | "string_decoder" => "Use Uint8Array, TextEncoder, TextDecoder, atob and btoa.",
        "timers" | "perf_hooks" => "Use the globals setTimeout, setInterval and performance.",
        "util" | "console" => "console.log formats and inspects values.",
        "process" => "Use env() for the environment.",
        "http" | "https" | "net" | "dns" | "tls" => "Use a host tool or a Python cell.",
        _ => "Use read(path), write(path, text), env(), a host tool or a Python cell.",
    })
}

/// The trait asks for a constructor without arguments. What that gives sees nothing.
#[derive(Clone)]
struct Sandboxed(Option<Files>);

impl Sandboxed {
    fn files(&self) -> io::Result<&Files> {
        self.0.as_ref().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl FileSystem for Sandboxed {
    fn new() -> Self {
        Self(None)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.files()?.read(path, MANIFEST_BYTES)?)
    }

    fn read_to_string(&self, path: &Path) -> io::Result<String> {
        String::from_utf8(self.read(path)?).map_err(io::Error::other)
    }

    fn metadata(&self, path: &Path) -> io::Result<FileMetadata> {
        Ok(self.files()?.metadata(path)?.into())
    }

    fn symlink_metadata(&self, path: &Path) -> io::Result<FileMetadata> {
        Ok(self.files()?.symlink_metadata(path)?.into())
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf, ResolveError> {
        Ok(self.files()?.read_link(path).map_err(io::Error::from)?)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.files()?.canonicalize(path)?)
    }
}
