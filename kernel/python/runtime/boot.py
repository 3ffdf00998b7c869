"""The script that every zygote and cold kernel starts with.

Interpreters that are too old must be able to parse it, so that it can tell them so.
"""

import sys

if sys.implementation.name != "cpython" or sys.version_info < (3, 10):
    sys.exit(f"it is {sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}")
if "t" in sys.abiflags:
    sys.exit("it is a free-threaded build, and cellkeep needs one with the GIL")

import _imp
import builtins
import marshal
import os
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType

PACKAGE = "_cellkeep"
# The starter placed this script, the guest and the sources at three numbers in a row.
SCRIPT = int(os.path.basename(__file__))
GUEST, SOURCES = SCRIPT + 1, SCRIPT + 2


class Importer:
    """Serves our modules, each with builtins that no cell can patch."""

    def __init__(self, files: "dict[str, bytes]", load: "Loader") -> None:
        self._files, self._load = files, load
        self._builtins = dict(vars(builtins))

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name.partition(".")[0] == PACKAGE:
            stem = name.replace(".", "/")[len(PACKAGE) :]
            for file in (stem + ".py", stem + "/__init__.py"):
                if file in self._files:
                    is_package = file.endswith("/__init__.py")
                    return ModuleSpec(name, self, loader_state=file, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        file = module.__spec__.loader_state  # type: ignore[union-attr]
        vars(module)["__builtins__"] = self._builtins
        self._builtins["exec"](self._load(file, self._files[file]), vars(module))


def from_source(file: str, source: bytes, compile: "Compiler" = compile) -> "CodeType":
    return compile(source, "<cellkeep>" + file, "exec", dont_inherit=True)  # type: ignore[no-any-return]


def from_bytecode(file: str, bytecode: bytes) -> "CodeType":
    return marshal.loads(bytecode)  # type: ignore[no-any-return]


if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Loader = Callable[[str, bytes], CodeType]
    Compiler = Callable[..., Any]


def read_sources() -> "dict[str, bytes]":
    parts = os.pread(SOURCES, os.fstat(SOURCES).st_size, 0).split(b"\0")
    return {parts[index].decode(): parts[index + 1] for index in range(0, len(parts) - 1, 2)}


def compile_sources() -> "dict[str, bytes]":
    return {file: marshal.dumps(from_source(file, text)) for file, text in read_sources().items()}


def open_own(path: str, flags: int) -> int:
    """A zygote is not confined, so it runs no bytecode that another user could have written."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    found = os.fstat(descriptor)
    if found.st_uid != os.geteuid() or found.st_mode & 0o022:
        os.close(descriptor)
        raise PermissionError(path)
    return descriptor


def read_bytecode(cache: str) -> "dict[str, bytes]":
    """Compiles once for each build of cellkeep and version of Python, if there is a cache."""
    if not cache:
        return compile_sources()
    path = f"{cache}-{MAGIC_NUMBER.hex()}"
    try:
        with open(path, "rb", opener=open_own) as stored:
            return dict(marshal.loads(stored.read()))
    except (OSError, EOFError, ValueError, TypeError):
        pass
    files = compile_sources()
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(f"{path}.{os.getpid()}", "wb", opener=open_own) as draft:
            draft.write(marshal.dumps(files))
        os.replace(draft.name, path)
    except OSError:
        pass  # Without a cache, each zygote compiles for itself.
    return files


def load_guest() -> None:
    # The dynamic loader remembers paths, so this one must be unlike any that a cell may use.
    spec = ModuleSpec(PACKAGE + "._guest", None, origin=f"/proc/self/fd/./{GUEST}")
    sys.modules[spec.name] = guest = _imp.create_dynamic(spec)
    _imp.exec_dynamic(guest)


def main() -> None:
    is_zygote = sys.argv[1] == "cellkeep-zygote"
    if is_zygote:
        importer = Importer(read_bytecode(sys.argv[2]), from_bytecode)
    else:
        importer = Importer(read_sources(), from_source)
        if not getattr(sys.flags, "safe_path", False):
            del sys.path[0]
    sys.meta_path.append(importer)
    load_guest()
    for descriptor in (SCRIPT, GUEST, SOURCES):
        os.close(descriptor)
    # Frames of our package are left out of tracebacks, and this script is at the root of all.
    _imp._fix_co_filename(sys._getframe(1).f_code, "<cellkeep>/boot.py")  # type: ignore[attr-defined]
    globals().update(__name__=PACKAGE + ".boot")
    sys.modules[PACKAGE + ".boot"] = sys.modules["__main__"]
    __import__(PACKAGE + ".start", fromlist=["start"]).start(is_zygote)


main()
