"""Pickles what `pickle` would only name: the functions and classes of cells, and modules."""

from __future__ import annotations

import builtins
import enum
import functools
import marshal
import os
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Callable
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from typing import Any

from . import remaking, sources

Recipe = tuple[Any, ...]

_OWN_PACKAGE = __name__.partition(".")[0]
_TYPE_NAMES = {id(kind): name for name, kind in vars(types).items() if isinstance(kind, type)}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_METHODS = (types.FunctionType, classmethod, staticmethod, property)
_FUNCTION_FIELDS = (
    *("__annotations__", "__defaults__", "__dict__", "__doc__", "__kwdefaults__"),
    *("__module__", "__name__", "__qualname__", "__type_params__"),
)


class Pickler(pickle.Pickler):
    def __init__(self, file: Any, broken: dict[int, tuple[object, str]] | None = None) -> None:
        """An object whose `id` is in `broken` is refused, for the reason that is given there."""
        super().__init__(file, protocol=5)
        self._broken = broken or {}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._broken:
            raise pickle.PicklingError(self._broken[id(value)][1])
        if reduce := _BY_TYPE.get(id(kind)):
            return reduce(value)
        if issubclass(kind, type):
            return _class(value)
        if issubclass(kind, types.ModuleType):
            return _module(value)
        if issubclass(kind, enum.Enum) and not _is_importable(kind):
            return _enum_member(value)
        if reduce := _BY_PACKAGE.get(str(kind.__module__).partition(".")[0]):
            return reduce(value)
        return NotImplemented


class _Call:
    """Loads as the result of this call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.recipe = function, arguments


def _in_two_steps(made: Recipe, fill: Callable[[Any, Any], None], state: object) -> Recipe:
    """The object exists before its state is read, so that the state may refer to it."""
    return *made, state, None, None, fill


def _is_importable(value: Any, name: str = "__qualname__") -> bool:
    module = getattr(value, "__module__", None)
    found: Any = sys.modules.get(module) if type(module) is str and module != "__main__" else None
    for part in getattr(value, name, "").split("."):
        found = getattr(found, part, None)
    return found is value


def _module(module: types.ModuleType) -> Recipe:
    name = module.__name__
    if sys.modules.get(name) is not module:
        raise pickle.PicklingError(f"the module {name} cannot be imported by its name")
    return remaking.module, (name,)


def _function(function: types.FunctionType) -> Any:
    if _is_importable(function):
        return NotImplemented
    scope, used, fields = function.__globals__, {}, {}
    home = sys.modules.get(scope.get("__name__", ""))
    if getattr(home, "__dict__", None) is not scope:
        # It was made by `exec`, with globals that no import brings back.
        home = None
        used = {name: scope[name] for name in _names_in(function.__code__) if name in scope}
    for name in _FUNCTION_FIELDS:
        # This Python may lack the field, and an annotation may name what is not there.
        with suppress(AttributeError, NameError):
            fields[name] = getattr(function, name)
    made = remaking.function, (function.__code__, home, function.__closure__)
    return _in_two_steps(made, remaking.fill_function, (fields, used))


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(it) for it in code.co_consts if isinstance(it, types.CodeType))
    return set(code.co_names).union(*inner)


def _code(code: types.CodeType) -> Recipe:
    written_by = MAGIC_NUMBER, f"{sys.version_info[0]}.{sys.version_info[1]}"
    return remaking.code, (*written_by, marshal.dumps(code), sources.find(code.co_filename))


def _cell(cell: types.CellType) -> Recipe:
    try:
        return _in_two_steps((types.CellType, ()), remaking.fill_cell, (cell.cell_contents,))
    except ValueError:
        return types.CellType, ()


def _class(made: type) -> Any:
    if _is_importable(made):
        return NotImplemented
    if name := _TYPE_NAMES.get(id(made)):
        return getattr, (types, name)
    if made.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return NotImplemented
    members = {
        name: value
        for name, value in vars(made).items()
        if name != "_abc_impl" and not (isinstance(value, _SLOTS) and value.__objclass__ is made)
    }
    first = {"__qualname__": made.__qualname__}
    first.update((it, members.pop(it)) for it in ("__module__", "__slots__") if it in members)
    bare = type(made), made.__name__, made.__bases__, first, sources.of_class(made)
    # The other members may be instances or subclasses, which cannot be made without these.
    early = {
        name: it
        for name, it in members.items()
        if (isinstance(it, _METHODS) and name != "__annotate_func__") or name == "__parameters__"
    }
    state = _Call(remaking.fill_class, made, (None, early)), members
    return _in_two_steps((remaking.bare_class, bare), remaking.fill_class, state)


def _enum_member(member: Any) -> Recipe:
    """Its own recipe would look it up in its class, which is still being filled."""
    kind = type(member)
    base = next(it for it in kind.__mro__ if not it.__flags__ & _HEAP_TYPE)
    if base is object:
        arguments = ()
    elif hasattr(base, "__getnewargs__"):
        arguments = base.__getnewargs__(member)
    else:
        raise pickle.PicklingError(f"cannot pickle an enum of {base.__name__}")
    made = remaking.enum_member, (kind, base, arguments)
    return _in_two_steps(made, remaking.fill_fields, vars(member))


def _method(method: Any) -> Any:
    """One such as `random.seed` or `display` belongs to the process, and must not be copied."""
    name = getattr(method, "__name__", "")
    for home in (sys.modules.get(type(method.__self__).__module__), builtins):
        is_bound = not isinstance(method.__self__, types.ModuleType)
        if is_bound and home is not sys.modules["__main__"] and getattr(home, name, 0) is method:
            return getattr, (home, name)
    if type(method) is types.MethodType and not _is_importable(type(method.__self__)):
        return types.MethodType, (method.__func__, method.__self__)
    return NotImplemented


def _descriptor(field: types.GetSetDescriptorType) -> Recipe:
    """`getattr` would give the class's own `__dict__`, and not the descriptor of that name."""
    return types.MappingProxyType.get, (_Call(vars, field.__objclass__), field.__name__)


def _cached_function(cached: Any) -> Any:
    if _is_importable(cached):
        return NotImplemented
    made = remaking.cached_function, (cached.__wrapped__, cached.cache_parameters())
    fields = {name: it for name, it in vars(cached).items() if name != "cache_parameters"}
    return _in_two_steps(made, remaking.fill_fields, fields)


def _singleton(value: object) -> Any:
    """`dataclasses` tells its markers apart by identity, and there is one `os.environ`."""
    home = sys.modules[type(value).__module__]
    name = next((name for name, it in vars(home).items() if it is value), None)
    return (getattr, (home, name)) if name else NotImplemented


def _typing_name(value: Any) -> Any:
    """`pickle` takes each of these for a global of its module."""
    kind: Any = type(value)
    if kind.__name__ not in ("TypeVar", "ParamSpec", "TypeVarTuple", "NewType", "TypeAliasType"):
        return NotImplemented
    if _is_importable(value, "__name__"):
        return NotImplemented
    words = ("bound", "covariant", "contravariant", "infer_variance", "type_params")
    options = {word: it for word in words if (it := getattr(value, f"__{word}__", None))}
    given = [
        getattr(value, name) for name in ("__supertype__", "__value__") if hasattr(value, name)
    ]
    constraints = getattr(value, "__constraints__", ())
    return functools.partial(kind, **options), (value.__name__, *given, *constraints)


def _kernels_own(value: object) -> Any:
    if type(value) is remaking.Missing:
        raise pickle.PicklingError(value.why)
    if name := next((name for name, it in vars(builtins).items() if it is value), None):
        return getattr, (builtins, name)
    raise pickle.PicklingError("it is or holds a host tool, or another part of the kernel")


_BY_PACKAGE = {"dataclasses": _singleton, "typing": _typing_name, _OWN_PACKAGE: _kernels_own}
_RECIPES: dict[type, Callable[[Any], Any]] = {
    _Call: lambda call: call.recipe,
    types.FunctionType: _function,
    types.CodeType: _code,
    types.CellType: _cell,
    types.MethodType: _method,
    types.BuiltinMethodType: _method,
    types.MappingProxyType: lambda proxy: (types.MappingProxyType, (dict(proxy),)),
    types.GetSetDescriptorType: _descriptor,
    sources.Source: lambda it: (remaking.source, (it.filename, it.text, it.flags)),
    classmethod: lambda it: (classmethod, (it.__func__,)),
    staticmethod: lambda it: (staticmethod, (it.__func__,)),
    property: lambda it: (property, (it.fget, it.fset, it.fdel, it.__doc__)),
    type(functools.cache(len)): _cached_function,
    functools.cached_property: lambda it: (type(it), (it.func,), {"attrname": it.attrname}),
    weakref.WeakKeyDictionary: lambda it: (type(it), (), None, None, iter(dict(it).items())),
    weakref.WeakValueDictionary: lambda it: (type(it), (), None, None, iter(dict(it).items())),
    type(os.environ): _singleton,
    # From Python 3.14, a class's annotations hold all of its members.
    type(vars(typing.Sized.__origin__)["_abc_impl"]): lambda _: (type(None), ()),  # type: ignore[attr-defined]
}
# A metaclass may make its classes unhashable.
_BY_TYPE = {id(kind): recipe for kind, recipe in _RECIPES.items()}
