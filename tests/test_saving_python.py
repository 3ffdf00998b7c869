"""What a save carries of a Python kernel. The kernel that was saved is the oracle."""

import pytest
from hosts.fixtures import PYTHONS
from support.saves import carry_over, load, reasons, run

DEFINITIONS = """
import abc, contextlib, dataclasses, enum, functools, typing, xml.dom.minidom
from collections import defaultdict, namedtuple
from os import environ
from random import random, seed

rate = 2
def scaled(x, *, by=1): "Scales."; return x * rate * by
def counter():
    count = 0
    def add():
        nonlocal count
        count += 1
    return add, lambda: count
add, count = counter(); add()
@functools.lru_cache(maxsize=7)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@functools.singledispatch
def kind(_): return "any"
kind.register(int, lambda _: "int")
@contextlib.contextmanager
def held(): yield "held"
def fails(): raise ValueError("from an earlier cell")

T = typing.TypeVar("T", bound=int)
Id = typing.NewType("Id", int)
class Shape(abc.ABC, typing.Generic[T]):
    known = []
    label: str
    def __init_subclass__(cls, *, label):
        cls.label = label; Shape.known.append(cls)
    @abc.abstractmethod
    def area(self): ...
    def name(self): return self.label
class Square(Shape[int], label="square"):
    __slots__ = ("side",)
    def __init__(self, side): self.side = side
    def area(self): return self.side ** 2
    def name(self): return "a " + super().name()
    @property
    def double(self): return self.side * 2
    @functools.cached_property
    def lazy(self): return 5
    @classmethod
    def unit(cls): return cls(1)
@dataclasses.dataclass(frozen=True, order=True)
class Item:
    name: str
    tags: tuple = dataclasses.field(default_factory=tuple)
class Colour(enum.Enum):
    RED = 1
    BLUE = 2
    def other(self): return Colour(3 - self.value)
class Access(enum.IntFlag):
    READ = 1
    WRITE = 2
class Row(typing.TypedDict):
    a: int
class Oops(Exception): pass
Point = namedtuple("Point", "x y"); Point.origin = Point(0, 0)

first = Square(3); area = first.area
stock = {Item("a"): Colour.BLUE, Point(1, 2): Access.READ | Access.WRITE}
groups = defaultdict(lambda: [rate])
shared = [1]; pair = (shared, shared); loop = []; loop.append(loop)
say = display; _private = 1
"""

CHECKS = [
    "rate = 10; scaled(2, by=3), scaled.__doc__, groups['new'], _private",
    "add(); count(), fib(30), fib.cache_info().maxsize, kind(1), kind('')",
    "with held() as got: pass\ngot, Id(3), T.__bound__, Row(a=1), Row.__required_keys__",
    "first.name(), first.double, first.lazy, area(), area.__self__ is first, Square.unit().side",
    "Shape.known == [Square], isinstance(first, Shape), Shape.__abstractmethods__",
    "class Dot(Shape, label='dot'): pass\n[it.label for it in Shape.known]",
    "stock[Item('a')].other() is Colour.RED, stock[Point(1, 2)], list(Colour), Point.origin",
    "dataclasses.asdict(dataclasses.replace(Item('a'), name='b')), Item('a') < Item('b')",
    "shared.append(2); pair, loop[0] is loop, issubclass(Oops, Exception)",
    "seed(1); random(), environ is __import__('os').environ, say == display, xml.dom.minidom.Node",
    "import inspect; inspect.getsource(fails), inspect.getsource(Square)",
]


@pytest.mark.parametrize("python", PYTHONS)
def test_definitions_imports_and_sharing_carry_over(serve, python):
    carry_over(serve("--python", python), "py", [DEFINITIONS], CHECKS)


def test_what_cannot_be_saved_is_named_and_the_rest_is_saved(manager):
    run(manager, "py", "import os, threading\nshared = [1]\nopened = open('f', 'w')")
    run(
        manager,
        "py",
        "half = [shared, threading.Lock()]; whole = [shared]; steps = iter(n for n in shared)",
    )
    run(
        manager,
        "py",
        "class Fatal:\n def __reduce__(self): shared.clear(); os.abort()\nfatal = Fatal()",
    )
    run(
        manager,
        "py",
        "class Endless:\n def __reduce__(self): threading.Event().wait()\nendless = Endless()",
    )
    saved = manager.call("session.save", path="a.save")
    why = reasons(saved)
    assert why.keys() == {"opened", "half", "steps", "fatal", "endless"}
    assert "generator" in why["steps"] and "SIGABRT" in why["fatal"]
    assert "no progress for 10 s" in why["endless"]
    assert {"language": "py", "name": "whole"} in saved["saved"]
    assert run(manager, "py", "shared, next(steps)") == "([1], 1)"
    assert reasons(load(manager, "a.save")) == why
    assert (
        run(manager, "py", "whole[0] is shared, shared, 'half' in dir()", "loaded")
        == "(True, [1], False)"
    )


def test_a_variable_whose_module_is_gone_costs_no_other(manager, workspace):
    (workspace / "lib").mkdir()
    for name in "gone", "stays":
        (workspace / f"lib/{name}.py").write_text("class Thing: pass")
    code = """
import os, sys; sys.path.append(os.path.abspath('lib')); os.chdir('lib')
import gone, stays
class Picky:
    def __setstate__(self, state): raise OSError('no licence')
thing = gone.Thing(); thing.own = shared = ['first met inside what is lost']
holder = {'deep': [thing]}
class Child(gone.Thing): pass
picky = Picky(); picky.a = 1; pickies = [picky]
other = stays.Thing(); other.own = shared
"""
    run(manager, "py", code)
    assert reasons(manager.call("session.save", path="a.save")) == {}
    (workspace / "lib/gone.py").unlink()
    lost = dict.fromkeys(
        ["gone", "thing", "holder", "Child"], "ModuleNotFoundError: No module named 'gone'"
    )
    assert reasons(load(manager, "a.save")) == lost | dict.fromkeys(
        ["picky", "pickies"], "OSError: no licence"
    )
    check = "other.own is shared, shared[0][:9], os.path.basename(os.getcwd()), 'thing' in dir()"
    assert run(manager, "py", check, "loaded") == "(True, 'first met', 'lib', False)"


def test_tables_arrays_and_models_carry_over(manager):
    code = """
import numpy as np, pandas as pd, pydantic
values = np.arange(300_000.0); frame = pd.DataFrame({'v': values, 'w': 'word'})
both = [frame, values]
class User(pydantic.BaseModel):
    age: int
    @pydantic.field_validator('age')
    @classmethod
    def doubled(cls, age): return age * 2
user = User(age='3')
"""
    checks = ["values[0] = 7; both[1].sum(), both[0] is frame, frame.tail(1)", "user, User(age=4)"]
    carry_over(manager, "py", [code], checks)
