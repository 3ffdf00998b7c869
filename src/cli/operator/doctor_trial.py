"""The cell by which `doctor` learns whether real work is possible inside the sandbox."""

import importlib
import json
import os
import pkgutil
import site
import tempfile


def report(finding):
    """An import may have printed too, so the finding gets a line of its own."""
    print("\n" + json.dumps(finding))


def try_imports(known_package):
    """`known_package` was seen from outside the sandbox, so it has to be there inside too."""
    folders = [folder for folder in site.getsitepackages() if os.path.lexists(folder)]
    try:
        for folder in folders:
            os.listdir(folder)
    except OSError as error:
        return "failed", f"cells cannot read the packages: {error}; grant them with `read`"
    found = [it.name for it in pkgutil.iter_modules(folders) if it.ispkg and it.name[0] != "_"]
    packages = [known_package] if known_package else ["pip"] if "pip" in found else found[:1]
    names, faults, result = ["ssl", "sqlite3", *packages], [], "warning"
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            faults.append(f"import {name}: {error!s:.300}")
            # An interpreter may be built without a module, and a package picked blindly may be odd.
            is_lost = name not in packages and not isinstance(error, ModuleNotFoundError)
            if is_lost or name == known_package:
                result = "failed"
    if faults:
        return result, "; ".join(faults) + "; if `--sandbox off` mends it, grant more with `read`"
    return "ok", "a cell imported " + ", ".join(names)


def try_write():
    try:
        with tempfile.NamedTemporaryFile(dir=".", prefix=".cellkeep-doctor-", buffering=0) as file:
            file.write(b"trial")
    except OSError as error:
        return "failed", f"a cell cannot write there: {error.strerror}; set another workspace"
    return "ok", "a cell wrote a file there and removed it"
