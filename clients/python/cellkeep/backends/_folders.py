"""Work on folders that the protocol has no call for, as code for a Python cell.

A session's Python kernel answers while its shell is busy with a command.
"""

from typing import Any

from ._seat import Seat, trouble

CODE = """
def _work(operation, path):
    import os, shutil, stat
    def entry(path, look=os.stat):
        found = look(path)
        size = found.st_size if stat.S_ISREG(found.st_mode) else None
        name, is_dir = os.path.basename(os.path.normpath(path)), stat.S_ISDIR(found.st_mode)
        return {"name": name, "path": path, "is_dir": is_dir, "size": size}
    def list_dir(path):
        paths = [os.path.join(path, name) for name in sorted(os.listdir(path))]
        return [entry(it, os.stat if os.path.exists(it) else os.lstat) for it in paths]
    def remove(path):
        if os.path.islink(path) or not os.path.isdir(path):
            return os.remove(path)
        real = os.path.realpath(path)
        if os.path.commonpath([real, os.getcwd()]) == real:
            raise OSError(0, "it holds the working directory")
        shutil.rmtree(path)
    operations = {
        "stat": entry, "list_dir": list_dir, "remove": remove, "exists": os.path.exists,
        "make_dir": lambda path: os.makedirs(path, exist_ok=True), "realpath": os.path.realpath,
    }
    try:
        return {"value": operations[operation](path)}
    except OSError as error:
        return {"errno": error.errno, "why": error.strerror}
_work(*_request)
"""


async def on_path(seat: Seat, operation: str, path: str) -> Any:
    """Raises the OSError that the cell met, or ValueError for removing the working directory."""
    cell = await seat.run(CODE, inputs={"_request": [operation, path]}, result="json")
    match cell.json:
        case {"value": value}:
            return value
        case {"errno": 0, "why": why}:
            raise ValueError(f"Cannot remove {path}: {why}.")
        case {"errno": number, "why": why}:
            raise OSError(number, why, path)
    raise OSError(f"{path}: {cell.json_error or trouble(cell)}")
