//! Finds the file that an import names, seeing only what the sandbox lets a cell see.

use std::io;
use std::path::{Path, PathBuf};

use cellkeep_kernel::Installs;
use cellkeep_sandbox::Files;
use oxc_resolver::{FileMetadata, FileSystem, ResolveError, ResolveOptions, ResolverGeneric};

use super::file_errors::Failure;
use super::session::Session;

const MANIFEST_BYTES: u64 = 8 << 20;

/// How a module is asked for, which decides among a package's `exports`.
#[derive(Clone, Copy)]
pub(crate) enum Syntax {
    Import,
    Require,
}

pub(crate) struct Resolver {
    imports: ResolverGeneric<Sandboxed>,
    requires: ResolverGeneric<Sandboxed>,
}

/// The name of one of Node's own modules, without its prefix.
pub(crate) fn builtin(specifier: &str) -> Option<&str> {
    let is_known = nodejs_built_in_modules::is_nodejs_builtin_module(specifier);
    (specifier.strip_prefix("node:")).or(is_known.then_some(specifier))
}

fn options(condition: &str) -> ResolveOptions {
    let list = |items: &[&str]| items.iter().map(|item| (*item).to_owned()).collect();
    ResolveOptions {
        condition_names: list(&["node", condition]),
        main_fields: list(&["main", "module"]),
        extensions: list(&[".js", ".mjs", ".cjs", ".ts", ".json", ".node"]),
        node_path: false,
        // The sandbox resolves the links of the one path that is found.
        symlinks: false,
        ..ResolveOptions::default()
    }
}

impl Resolver {
    pub fn new(session: &Session) -> Self {
        let files = Sandboxed(Some(session.files.clone()));
        let imports = ResolverGeneric::new_with_file_system(files, options("import"));
        let requires = imports.clone_with_options(options("require"));
        Self { imports, requires }
    }

    /// Without an `importer`, a cell imports, from the workspace.
    pub fn resolve(
        &self,
        session: &Session,
        importer: Option<&Path>,
        specifier: &str,
        syntax: Syntax,
    ) -> Result<PathBuf, Failure> {
        let (resolver, verb, not_found) = match syntax {
            Syntax::Import => (&self.imports, "import", "ERR_MODULE_NOT_FOUND"),
            Syntax::Require => (&self.requires, "find module", "MODULE_NOT_FOUND"),
        };
        let files = &session.files;
        if specifier.starts_with("local://") {
            return Ok(files.canonicalize(specifier)?);
        }
        let folder = (importer.and_then(Path::parent)).unwrap_or(&session.spec.policy.workspace);
        let is_path = specifier.starts_with(['.', '/']);
        let found = match resolver.resolve(folder, specifier) {
            Err(ResolveError::NotFound(_)) if !is_path => {
                resolver.resolve(session.spec.policy.layer(), specifier)
            }
            // TypeScript names a module by the file that it would compile to.
            Err(missing @ ResolveError::NotFound(_)) => match specifier.strip_suffix("js") {
                Some(stem) => (resolver.resolve(folder, &format!("{stem}ts"))).or(Err(missing)),
                None => Err(missing),
            },
            found => found,
        };
        let error = match found {
            Ok(found) => return Ok(files.canonicalize(found.path())?),
            Err(error) => error,
        };
        let (reason, code) = if !matches!(error, ResolveError::NotFound(_)) {
            let is_hidden = matches!(error, ResolveError::PackagePathNotExported { .. });
            let code = if is_hidden {
                "ERR_PACKAGE_PATH_NOT_EXPORTED"
            } else {
                not_found
            };
            (format!("{error}."), code)
        } else if is_path {
            match files.metadata(folder.join(specifier)) {
                Err(error) if error.is_denied() => (error.to_string(), error.code()),
                _ => (format!("no such file in {}.", folder.display()), not_found),
            }
        } else if specifier.contains("://") {
            let reason =
                "no module is loaded over the network. Use a file or an installed package.";
            (reason.to_owned(), not_found)
        } else {
            let remedy = match &session.spec.installs {
                Installs::Refused(why) => format!("Install it from outside: here {why}"),
                _ => "Install it with `npm install NAME` in a bash cell.".into(),
            };
            let cause = "no readable node_modules has that package";
            let reason = format!("{cause}, and a file's path starts with './'. {remedy}");
            (reason, not_found)
        };
        let from = importer.map_or(String::new(), |file| format!(" from {}", file.display()));
        let message = format!("Cannot {verb} '{specifier}'{from}: {reason}");
        Err(Failure(message, code))
    }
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
