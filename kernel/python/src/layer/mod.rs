//! The layer: a folder of the session's own that installers write to, over the user's environment.
//!
//! It is a venv whose `.pth` file names the user's packages, so pip and uv need no special options.
//! `sitecustomize.py` gives the user's interpreter the same view, in the kernel and its children.

mod programs;
mod refusal;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use cellkeep_kernel::{Installs, KernelSpec};
use cellkeep_sandbox::{Needs, Policy};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use self::programs::Programs;
use crate::interpreter::{Interpreter, is_script};

/// The folder in the layer that `PYTHONPATH` names.
const STARTUP: &str = "startup";
const PIP: &str = "#!/bin/sh\nexec python3 -m pip \"$@\"\n";

/// What a kernel needs to run this Python, and to install packages or learn that it may not.
pub fn needs(python: &Interpreter, spec: &KernelSpec) -> Needs {
    let mut needs = python.needs(&spec.policy);
    match &spec.installs {
        Installs::Unmanaged => {}
        Installs::Refused(why) => refusal::add(why, &spec.policy, &mut needs),
        // A full disk must not keep a kernel from starting.
        Installs::Layered => add(python, &spec.policy, &mut needs)
            .unwrap_or_else(|error| tracing::warn!("cannot make a layer for packages: {error}")),
    }
    needs
}

/// Makes the layer unless it is there, and points a kernel's programs at it.
fn add(python: &Interpreter, policy: &Policy, needs: &mut Needs) -> io::Result<()> {
    let layer = policy.layer();
    let programs = Programs::find(policy, &mut needs.reach);
    let version = version_to_cover(python, policy);
    if layer.symlink_metadata().is_err() {
        // Cells cannot reach the draft, so they cannot turn these writes aside with a link.
        let draft = tempfile::tempdir_in(policy.scratch.parent().unwrap_or(&policy.scratch))?;
        write_programs(draft.path(), python, &programs)?;
        if let Some(version) = version {
            write_venv(draft.path(), python, version)?;
        }
        match renameat_with(CWD, draft.path(), CWD, &layer, RenameFlags::NOREPLACE) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    needs.path.insert(0, layer.join("bin"));
    needs.path.push(layer.join("node_modules/.bin"));
    let inherited = cellkeep_sandbox::environment(policy);
    for (name, folder) in [("PYTHONPATH", STARTUP), ("NODE_PATH", "node_modules")] {
        let users = (inherited.iter()).filter(|(it, value)| it == name && !value.is_empty());
        let mut folders = vec![text(&layer.join(folder))];
        folders.extend(users.map(|(_, value)| value.clone()));
        needs.variables.push((name.into(), Some(folders.join(":"))));
    }
    if version.is_some() {
        let venv = ("VIRTUAL_ENV".into(), Some(text(&layer)));
        needs.variables.push(venv);
    }
    Ok(())
}

/// Whether a `PYTHONPATH` holds nothing but the layer's folder, which a zygote's kernel adds itself.
pub fn is_startup(python_path: &str, scratch: &Path) -> bool {
    let folder = Path::new(python_path);
    !python_path.contains(':') && folder.starts_with(scratch) && folder.ends_with(STARTUP)
}

/// `None` if packages go straight into the user's environment, as when cells can write it.
fn version_to_cover(python: &Interpreter, policy: &Policy) -> Option<(u32, u32)> {
    let is_writable = policy.may_write(&python.executable);
    (python.version).filter(|_| !is_writable && !is_script(&python.base))
}

fn write_programs(layer: &Path, python: &Interpreter, programs: &Programs) -> io::Result<()> {
    let script = |name: &str, source: &str| {
        let path = layer.join("bin").join(name);
        fs::write(&path, source)?;
        fs::set_permissions(path, Permissions::from_mode(0o700))
    };
    fs::create_dir(layer.join("bin"))?;
    fs::create_dir(layer.join(STARTUP))?;
    let startup = layer.join(STARTUP).join("sitecustomize.py");
    fs::write(startup, include_str!("sitecustomize.py"))?;
    let prefix = python.executable.ancestors().nth(2);
    symlink(prefix.unwrap_or(Path::new("/")), layer.join("beneath"))?;
    script("pip", PIP)?;
    script("pip3", PIP)?;
    let links = [
        ("bin/uv", &programs.uv),
        ("bin/node", &programs.node),
        ("npm", &programs.npm),
    ];
    for (at, program) in links {
        if let Some(program) = program {
            symlink(program, layer.join(at))?;
        }
    }
    if programs.npm.is_some() {
        script("npm", include_str!("npm.sh"))?;
    }
    Ok(())
}

fn write_venv(layer: &Path, python: &Interpreter, (major, minor): (u32, u32)) -> io::Result<()> {
    let name = format!("python{major}.{minor}");
    for link in ["python", "python3", &name] {
        symlink(&python.base, layer.join("bin").join(link))?;
    }
    let home = python.base.parent().unwrap_or(&python.base).display();
    let is_open = python.sees_system_packages();
    let config = format!("home = {home}\ninclude-system-site-packages = {is_open}\n");
    fs::write(layer.join("pyvenv.cfg"), config)?;
    // `create_dir_all` would bring back the folder of a session that has just been closed.
    let mut packages = PathBuf::new();
    for part in ["lib", &name, "site-packages"] {
        packages.push(part);
        fs::create_dir(layer.join(&packages))?;
    }
    // Fedora's and SUSE's Pythons put compiled packages there.
    symlink("lib", layer.join("lib64"))?;
    if let Some(venv) = &python.venv {
        // pip's isolated builds drop what the first line adds. The second runs the user's `.pth` files.
        let beneath = text(&venv.join(&packages));
        let quoted = serde_json::Value::from(beneath.as_str());
        let lines = format!("{beneath}\nimport site; site.addsitedir({quoted})\n");
        fs::write(layer.join(packages).join("~beneath.pth"), lines)?;
    }
    Ok(())
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
