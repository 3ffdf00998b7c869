"""Says so when a library's private parts are not as the kernel expects.

`cellkeep doctor` tries out each patch that rests on them.
"""

from __future__ import annotations

from .streams import say

PRIVATE_NAMES = {
    "asyncio.selector_events": ("BaseSelectorEventLoop._read_from_self",),
    "atexit": ("_run_exitfuncs",),
    "concurrent.futures.process": ("_ExecutorManagerThread",),
    "concurrent.futures.thread": ("_worker", "_WorkItem.run"),
    "multiprocessing.forkserver": ("_forkserver",),
    "multiprocessing.pool": (
        "worker",
        "Pool._handle_results",
        "Pool._handle_tasks",
        "Pool._handle_workers",
    ),
    "multiprocessing.queues": ("Queue._feed",),
    "multiprocessing.resource_tracker": ("_resource_tracker",),
    "subprocess": ("Popen._handle_exitstatus",),
}
"""The names whose absence would raise no error where they are used. An import checks them."""

failures: dict[str, str] = {}


def report(what: str, why: object) -> None:
    if what not in failures:
        failures[what] = str(why)
        say(
            f"cellkeep cannot adapt {what} ({why}), so it may not work or stop as usual here. "
            "Ask the user to run `cellkeep doctor`."
        )


def check_names(name: str, module: object) -> None:
    """Raises `AttributeError` for the first that is missing."""
    for dotted in PRIVATE_NAMES.get(name, ()):
        owner = module
        for part in dotted.split("."):
            owner = getattr(owner, part)


def assign(owner: object, **fields: object) -> None:
    """Sets private fields. A plain assignment would succeed after a field has been renamed."""
    for name, value in fields.items():
        if not hasattr(owner, name):
            report(f"{type(owner).__module__}.{type(owner).__name__}", f"it has no {name}")
        setattr(owner, name, value)
