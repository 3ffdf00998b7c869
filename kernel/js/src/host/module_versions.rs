//! Which version of each file the engine has loaded as a module.
//!
//! The engine never forgets a module, so one that changed is loaded again under a new name.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file_errors::{Failure, decode};
use super::session::Session;
use crate::engine::Owner;

/// Shared with the checkpoint until either changes.
#[derive(Default, Clone)]
pub(crate) struct Modules(Arc<Registry>);

#[derive(Default, Clone)]
struct Registry {
    files: HashMap<PathBuf, Module>,
    /// The file and version behind each name that the engine knows.
    names: HashMap<String, (PathBuf, u32)>,
}

/// The latest version of a file.
#[derive(Default, Clone)]
struct Module {
    version: u32,
    loaded: Option<Loaded>,
    /// The version of each file that it was linked to.
    imports: HashMap<PathBuf, u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Loaded {
    pub digest: u64,
    /// The engine's module, or zero if it did not compile. A file that was only required as
    /// CommonJS has none.
    pub address: Option<u32>,
    pub owner: Owner,
}

pub(crate) fn digest(source: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(source)
}

pub(crate) fn read(session: &Session, path: &Path) -> Result<String, Failure> {
    let bytes = session.files.read(path, session.max_file_bytes())?;
    decode(&path.to_string_lossy(), bytes)
}

impl Modules {
    /// The source behind a name, while the file still holds it.
    pub fn source(&self, session: &Session, name: &str) -> Option<String> {
        let (path, version) = self.0.names.get(name)?;
        let module = (self.0.files.get(path)).filter(|module| module.version == *version)?;
        let source = read(session, path).ok()?;
        (module.loaded?.digest == digest(&source)).then_some(source)
    }

    /// The file behind a name that the engine knows.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.0.names.get(name).map(|(path, _)| path.as_path())
    }

    pub fn loaded(&self, path: &Path) -> Option<Loaded> {
        self.0.files.get(path)?.loaded
    }

    pub fn set_loaded(&mut self, path: PathBuf, loaded: Loaded) {
        self.edit().files.entry(path).or_default().loaded = Some(loaded);
    }

    fn edit(&mut self) -> &mut Registry {
        Arc::make_mut(&mut self.0)
    }

    /// The name of the latest version of `path`, noted as an import of the module `importer`.
    pub fn link(&mut self, importer: &str, path: PathBuf) -> String {
        let registry = self.edit();
        let version = registry.files.entry(path.clone()).or_default().version;
        if let Some((importer, importer_version)) = registry.names.get(importer)
            && let Some(importer) = registry.files.get_mut(importer)
            && importer.version == *importer_version
        {
            importer.imports.insert(path.clone(), version);
        }
        let name = match version {
            0 => path.display().to_string(),
            _ => format!("{}?v={version}", path.display()),
        };
        registry.names.insert(name.clone(), (path, version));
        name
    }

    /// `root` and all that it imports, however indirectly.
    pub fn graph(&self, root: &Path) -> Vec<PathBuf> {
        let mut seen = HashSet::from([root]);
        let mut unvisited = vec![root];
        while let Some(path) = unvisited.pop() {
            let imports = self
                .0
                .files
                .get(path)
                .into_iter()
                .flat_map(|it| &it.imports);
            unvisited
                .extend((imports.map(|(path, _)| path.as_path())).filter(|it| seen.insert(it)));
        }
        seen.into_iter().map(Path::to_owned).collect()
    }

    pub fn retire(&mut self, path: &Path) {
        if let Some(module) = self.edit().files.get_mut(path) {
            *module = Module {
                version: module.version + 1,
                ..Module::default()
            };
        }
    }

    pub fn imports_retired(&self, path: &Path) -> bool {
        let files = &self.0.files;
        (files.get(path).into_iter().flat_map(|it| &it.imports))
            .any(|(path, version)| files.get(path).is_some_and(|it| it.version != *version))
    }
}
