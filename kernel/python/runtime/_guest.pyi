"""The extension module built from ../guest."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, NoReturn, TypedDict

from .kernel import Kernel

STOP_SIGNAL: int
STACK_SIGNAL: int
DUMP_SIGNAL: int
CROWDED_SIGNAL: int
DUMP_DESCRIPTOR: int

class Settings(TypedDict):
    executable: str
    venv: str | None
    environment: list[tuple[str, str]]
    workspace: str
    scratch: str
    is_confined: bool
    has_namespaces: bool
    is_judged: bool
    network: bool
    memory_mb: int
    max_processes: int
    parallel_width: int

class Losses(TypedDict):
    """How a promoted checkpoint differs from the kernel that it was."""

    dead_files: list[str]
    dead_temporary_file: bool
    changed_files: list[str]
    """Databases and mapped files that work, but that have been written since."""
    connections: list[str]
    broken_kinds: list[str]
    shared_memory: bool
    is_copy: bool
    old_process: int
    thread_ids: list[tuple[int, int]]
    """Each thread's old id, with its new one."""

def fork_kernels() -> None: ...
def connect() -> Settings: ...
def serve(runtime: Kernel) -> NoReturn: ...
def set_flag(name: str, value: int) -> None: ...
def cell() -> int: ...
def stop_requested() -> bool: ...
def claim_process_place() -> int | None: ...
def keep_process_place(ticket: int) -> None: ...
def sigint_was_sent() -> bool: ...
def raise_in_thread(ident: int, exception: type[BaseException]) -> None: ...
def are_asleep(native_ids: list[int]) -> bool: ...
def instances(
    gc: ModuleType, kinds: Sequence[type], among: Literal["youngest", "tracked", "held"]
) -> list[Any]: ...
def globals_with(
    modules: dict[str, ModuleType], name: str, value: object
) -> list[dict[str, object]]: ...
def display(mime_type: str, data: str, text: str | None) -> None: ...
def phase(title: str) -> None: ...
def note_compiled(path: str) -> None: ...
def send_data(is_json: bool, text: str, is_finished: bool) -> None: ...
def send_stack(text: str) -> None: ...
def tools() -> str: ...
def call_tool(name: str, arguments: str) -> tuple[bool, str]: ...
