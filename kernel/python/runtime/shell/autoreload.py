"""`%autoreload`: reloads the user's changed modules, and updates what was imported from them."""

from __future__ import annotations

import functools
import gc
import importlib
import os
import sys
from contextlib import suppress
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any
from weakref import WeakSet

from .magic_syntax import UsageError
from .streams import say

_MODES = {"0": "off", "1": "explicit", "2": "all", "3": "all", "complete": "all"}
_CACHED: Any = type(functools.cache(int))
_DEFINITIONS = (type, FunctionType, _CACHED)
_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__doc__")


class Reloader:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._mode = "off"
        self._chosen: dict[str, bool] = {}
        """The modules that `%aimport` has named, and whether each is to be reloaded."""
        self._versions: dict[tuple[str, str], WeakSet[Any]] = {}
        """Every living version of each function and class, by module and name."""

    def set_mode(self, words: list[str]) -> None:
        word = next((word for word in words if not word.startswith("-")), "now")
        mode = _MODES.get(word, word)
        if mode == "now":
            self._reload_changed(unless_chosen=True)
        elif mode in _MODES.values():
            self._mode = mode
        else:
            raise UsageError("%autoreload takes 0 (off), 1 (what %aimport names) or 2 (all).")

    def choose(self, names: list[str]) -> None:
        for name in names:
            self._chosen[name.removeprefix("-")] = not name.startswith("-")
            if not name.startswith("-"):
                self._namespace[name.partition(".")[0]] = __import__(name)

    def before_cell(self) -> None:
        if self._mode != "off":
            self._reload_changed(unless_chosen=self._mode == "all")

    def _reload_changed(self, *, unless_chosen: bool) -> None:
        for name, module in list(sys.modules.items()):
            if self._chosen.get(name, unless_chosen) and _has_changed(module):
                try:
                    self._reload(module)
                except (Exception, SystemExit) as error:
                    say(f"[autoreload of {name} failed: {type(error).__name__}: {error}]")

    def _reload(self, module: ModuleType) -> None:
        for name, value in list(vars(module).items()):
            if issubclass(type(value), _DEFINITIONS) and value.__module__ == module.__name__:
                self._versions.setdefault((module.__name__, name), WeakSet()).add(value)
        importlib.reload(module)
        for name, new in list(vars(module).items()):
            for old in list(self._versions.get((module.__name__, name), ())):
                # A name that was only an alias must not rewrite what it used to stand for.
                if old.__qualname__ == getattr(new, "__qualname__", None):
                    _update(old, new)
                    self._namespace.update({k: new for k, v in self._namespace.items() if v is old})


def _has_changed(module: object) -> bool:
    """Whether a module is the user's own, and its file has been written since it was loaded."""
    try:
        # A lazy module would load itself if it were asked in the usual way.
        loader = object.__getattribute__(module, "__spec__").loader
        loaded: tuple[int, int] = loader.source_version
        source = os.stat(loader.path)
    except (AttributeError, OSError):
        return False
    return loaded != (source.st_mtime_ns, source.st_size)


def _update(old: Any, new: Any) -> bool:
    """Makes an old function or class act as the new one. False if it cannot."""
    if old is new:
        return True
    if isinstance(old, FunctionType) and isinstance(new, FunctionType):
        if old.__code__.co_freevars != new.__code__.co_freevars:
            return False
        for part in _FUNCTION_PARTS:
            setattr(old, part, getattr(new, part))
        # A decorator's wrapper calls the old function, which it holds.
        return _update(getattr(old, "__wrapped__", None), getattr(new, "__wrapped__", None))
    if type(old) is type(new) is _CACHED:
        old.cache_clear()
        return _update(old.__wrapped__, new.__wrapped__)
    if isinstance(old, type) and isinstance(new, type) and old.__qualname__ == new.__qualname__:
        _update_class(old, new)
        return True
    return False


def _update_class(old: type, new: type) -> None:
    for name in vars(old).keys() | vars(new).keys():
        before, after = vars(old).get(name), vars(new).get(name)
        # Enums and classes with slots refuse some changes, and a slot belongs to its own class.
        with suppress(AttributeError, TypeError):
            if name not in vars(new):
                delattr(old, name)
            elif isinstance(after, GetSetDescriptorType | MemberDescriptorType):
                continue
            elif before is None or before is old or not _update(before, after):
                setattr(old, name, after)
    for instance in gc.get_referrers(old):
        if type(instance) is old:
            with suppress(TypeError):
                object.__setattr__(instance, "__class__", new)
