"""From a bare interpreter to a kernel that serves cells."""

from __future__ import annotations

import gc
import os
import site
import sys
import time

from . import _guest, threads
from .kernel import Kernel
from .shell import patches


def start(is_zygote: bool) -> None:
    threads.track()
    if is_zygote:
        # Every copy of a kernel needs these as it wakes.
        from . import identity, promotion  # noqa: F401

        # The collector would write to every page that the kernels are meant to share.
        gc.collect()
        gc.freeze()
        _guest.fork_kernels()
    settings = _guest.connect()
    if is_zygote:
        _activate(settings)
    kernel = Kernel(settings)
    if is_zygote and (sys.flags.isolated or sys.flags.no_site):
        patches.report("sys.flags", "they cannot be set")
    _guest.serve(kernel)


def _activate(settings: _guest.Settings) -> None:
    """Does what `-I -S` left out, now that the process is confined."""
    threads.adopt_main_thread()
    os.environ.clear()
    os.environ.update(settings["environment"])
    time.tzset()
    for flag in ("isolated", "ignore_environment", "no_site", "no_user_site"):
        _guest.set_flag(flag, 0)
    _guest.set_flag("safe_path", False)
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    sys.executable = settings["executable"]
    if venv := settings["venv"]:
        sys.prefix = sys.exec_prefix = venv
        if sys.version_info >= (3, 14):
            # Before that, `site` adds the venv itself, and needs the base here.
            site.PREFIXES = [venv]
    if startup := os.environ.get("PYTHONPATH"):
        # With any other folder than the layer's, a kernel has no zygote.
        sys.path.insert(0, startup)
    site.main()
