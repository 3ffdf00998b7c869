"""For an error that the sandbox may have caused, the setting that would allow the action."""

from __future__ import annotations

import errno
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .host import Host

NETWORK_OFF = "the network is off in this session. Ask the user to turn on the `network` setting."
NO_LISTENER = (
    "nothing listens at that address, so check that your server has started and still runs. "
    "Servers outside this session, even on localhost, take the user's `network` setting."
)
TOO_MANY_PROCESSES = "too many processes"

_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS)
_UNREACHABLE = (errno.ENETUNREACH, errno.EADDRNOTAVAIL)
_LONGEST_CHAIN = 20


def hint(error: BaseException, host: Host, confinement: str) -> str | None:
    """`confinement` is the sandbox's own account of its `read` and `write` roots, as JSON."""
    # Libraries wrap such errors in their own, so the causes are looked at too.
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if cause is None or isinstance(cause, SyntaxError):
            break
        advice = _for_habit(cause) or _for_limit(cause, host)
        if advice := advice or _for_denial(cause, host, confinement):
            return advice
        cause = cause.__cause__ or cause.__context__
    return None


def _for_habit(error: BaseException) -> str | None:
    if isinstance(error, ModuleNotFoundError) and error.name == "IPython":
        return "display() needs no import here. It takes Markdown text, images, figures and data."
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    if name and "." not in name and name not in sys.stdlib_module_names:
        return no_installs() or f"try `%pip install {name}`, or its package's name if that differs."
    return None


def no_installs() -> str | None:
    """Why this session may not install packages, if it may not."""
    return os.environ.get("CELLKEEP_NO_INSTALLS")


def _for_limit(error: BaseException, host: Host) -> str | None:
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or number == errno.ENOMEM:
        return (
            f"a kernel may use {host.memory_mb} MB; the `memoryMb` setting raises that. "
            "Free some data or work in parts, or else ask the user."
        )
    if number == errno.EAGAIN and (
        TOO_MANY_PROCESSES in str(error) or _raised_by(error, "claim_process_place")
    ):
        return (
            f"the `maxProcesses` setting is {host.max_processes}, and counts the kernel and each "
            "child until it is waited for. End some; `reset` ends them all."
        )
    if number == errno.EFBIG and _are_writes_stopped():
        return (
            "no file can be written while those in $TMPDIR pass `tempMb`, or those in memory pass "
            "`memoryMb`. Delete or close some and wait a second, or else ask the user."
        )
    if isinstance(error, RuntimeError) and error.args == ("can't start new thread",):
        return "threads are bounded by `maxProcesses`, and their stacks by `memoryMb`. Use a pool."
    return None


def _are_writes_stopped() -> bool:
    import resource

    return resource.getrlimit(resource.RLIMIT_FSIZE)[0] == 0


def _for_denial(error: BaseException, host: Host, confinement: str) -> str | None:
    if not host.is_confined:
        return None
    if isinstance(error, KeyError) and _raised_by(error, "encodekey"):
        return "a kernel inherits few environment variables. Ask the user to add it to `env`."
    if not isinstance(error, OSError):
        return None
    if host.is_judged and _needs_strict(error):
        return "`sandbox` is basic, which lacks terminals and extended attributes; strict has both."
    paths = [path for path in (error.filename2, error.filename) if isinstance(path, str | bytes)]
    if paths:
        import json

        roots = json.loads(confinement)
        hints = (_for_path(os.fsdecode(path), error.errno, host, roots) for path in paths)
        return next(filter(None, hints), None)
    no_name = isinstance(error, getattr(sys.modules.get("socket"), "gaierror", ()))
    no_socket = error.errno in _DENIED and _raised_by(error, "socket", "connect")
    if not host.network and (no_name or no_socket or error.errno in _UNREACHABLE):
        return _for_closed_network(error)
    # Only a network of the session's own has a localhost that is not the user's.
    if error.errno == errno.ECONNREFUSED and host.has_namespaces and not host.network:
        return NO_LISTENER
    return None


def _for_closed_network(error: OSError) -> str:
    listed = os.environ.get("CELLKEEP_HOSTS")
    if not listed:
        return NETWORK_OFF
    # The error itself names no host, but the socket module's own functions have it at hand.
    name, entry = "that address", error.__traceback__
    while entry:
        if entry.tb_frame.f_globals.get("__name__") == "socket":
            name = str(entry.tb_frame.f_locals.get("host", name))[:253]
        entry = entry.tb_next
    return (
        f"{name} cannot be reached by a socket of the cell's own. Only HTTP clients that use "
        f"$HTTPS_PROXY get out, and only to `allowHosts`: {listed[:500]}."
    )


def _needs_strict(error: OSError) -> bool:
    if error.errno == errno.ENOTSUP:
        return _raised_by(error, "xattr")
    no_terminal = error.errno in _DENIED and not error.filename and _raised_by(error, "openpty")
    return no_terminal or error.args == ("out of pty devices",)


def _for_path(path: str, number: int | None, host: Host, roots: dict[str, list[str]]) -> str | None:
    path = os.path.realpath(path)
    if _is_under(path, roots.get("write", [])):
        in_git = "/.git/hooks" in path or path.endswith(("/.git/config", "/.git/config.lock"))
        if in_git and number in (errno.EROFS, errno.EBUSY):
            return (
                "the sandbox keeps .git/hooks and .git/config read-only, whatever the settings. "
                "Ask the user to make the change."
            )
        return None
    if path.startswith("/proc/") and "/net/" in path and number in _DENIED and not host.network:
        return NETWORK_OFF
    readable = _is_under(path, roots.get("read", []))
    writable = f"Write in the workspace, {host.workspace}, or in $TMPDIR, {host.scratch}"
    if number == errno.EROFS or (number in _DENIED and readable):
        return f"{path} is read-only here. {writable}, or ask the user to add it to `write`."
    absent = errno.ENOENT if host.has_namespaces else errno.ESRCH
    if number == errno.ENOENT and host.has_namespaces and _is_in_own_tmp(path):
        return "/tmp is this session's own. For a file in the user's, ask them to add it to `read`."
    if (number == absent and not readable) or number in _DENIED:
        remedy = "or ask the user to add it to `read` or `write`"
        return f"{path} is outside the sandbox. {writable}, {remedy}."
    return None


def _is_in_own_tmp(path: str) -> bool:
    """The folders on the way to a grant are read-only mounts."""
    top = "/".join(path.split("/")[:3])
    return _is_under(path, ["/tmp"]) and os.access("/tmp", os.W_OK) and not os.path.ismount(top)


def _is_under(path: str, roots: list[str]) -> bool:
    return any(os.path.commonpath([path, root]) == root for root in roots)


def _raised_by(error: BaseException, *names: str) -> bool:
    """Whether the code that raised uses one of these names: an errno alone says too little."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    used = entry.tb_frame.f_code.co_names if entry else ()
    return any(name.endswith(names) for name in used)
