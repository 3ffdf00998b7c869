"""Values into cells and out of them, through the Python client."""

import datetime
import math
import threading

import cellkeep
import numpy
import pandas
import pytest
from support.python_client import ASLEEP
from support.ray_driver import play

PRELUDE = """
import collections, dataclasses, datetime, decimal, enum, pathlib, types, uuid
import numpy, pandas, polars, pydantic
Point = dataclasses.make_dataclass("Point", ["x", "when"])
Colour = enum.Enum("Colour", {"RED": "red"})
Model = pydantic.create_model("Model", size=(int, 3))
day = datetime.date(2030, 1, 2)
"""
RULE = {
    "[None, True, 'é', 1.0, -0.5, 10**30 + 1]": [None, True, "é", 1.0, -0.5, 10**30 + 1],
    "{2: 0, 1.5: 0, True: 0, None: 0}": {"2": 0, "1.5": 0, "true": 0, "null": 0},
    "{(1, 2): 3, day: numpy.datetime64(day)}": {"[1,2]": 3, "2030-01-02": "2030-01-02"},
    "types.MappingProxyType({'a': (1,)})": {"a": [1]},
    "[collections.deque([1]), range(2)]": [[1], [0, 1]],
    "[day, datetime.datetime(2030, 1, 2, 3), datetime.time(4)]": [
        "2030-01-02",
        "2030-01-02T03:00:00",
        "04:00:00",
    ],
    "datetime.timedelta(minutes=1.5)": 90.0,
    "[decimal.Decimal('1.10'), pathlib.Path('a/b')]": ["1.10", "a/b"],
    "uuid.UUID(int=1)": "00000000-0000-0000-0000-000000000001",
    "Colour.RED": "red",
    "[b'\\xff', bytearray(b'a'), memoryview(b'a')]": ["/w==", "YQ==", "YQ=="],
    "Point(numpy.int64(6), day)": {"x": 6, "when": "2030-01-02"},
    "Model()": {"size": 3},
    "[numpy.bool_(1), numpy.float32(0.5), numpy.array([[1, numpy.nan]])]": [
        True,
        0.5,
        [[1.0, None]],
    ],
    "numpy.array(['2030-01-02T03', 'NaT'], 'datetime64[ns]')": ["2030-01-02T03:00:00", None],
    "pandas.DataFrame({'a': [1.5, None], 'b': pandas.to_datetime([day, None])})": [
        {"a": 1.5, "b": "2030-01-02T00:00:00"},
        {"a": None, "b": None},
    ],
    "pandas.Series([1, None], dtype='Int64')": [1, None],
    "polars.DataFrame({'a': [day, None]})": [{"a": "2030-01-02"}, {"a": None}],
    "polars.Series([1, 2])": [1, 2],
}
NO_DATA = {
    "object()": "object",
    "[1j]": "complex",
    "pandas.DataFrame([[1, 2]], columns=[0, 0])": "one name",
    "float('nan')": "float",
}


def leftovers(session):
    return [it for it in session.list_files("local://") if it.name.startswith(".value")]


def test_cells_and_the_client_turn_values_into_data_by_one_rule(client):
    names = {"__name__": __name__}
    exec(PRELUDE, names)

    def make(code: str):
        return eval(code, names)

    session = client.session(tools=[make])
    assert session.run(PRELUDE).error is None
    for code, data in RULE.items():
        assert repr(session.run(code, result="json").json) == repr(data), code
        assert session.run(f"[tool.make({code!r})]").value == repr([data]), code
    for code, name in NO_DATA.items():
        assert name in session.run(code, result="json").json_error
        assert name in session.run(f"tool.make({code!r})").error.message


def test_python_gets_any_picklable_input_as_it_is(client):
    session, shared = client.session(), [1]
    for value in [
        {"a": [1, 1.0, -0.0, None, True, "é\0"], "b": 2**63 - 1},
        (1, 2),
        {1: 2},
        {3},
        b"\xff",
        "\ud800",
        math.inf,
        10**30 + 1,
        datetime.date(2030, 1, 2),
        numpy.float64(1),
    ]:
        assert session.run("ascii(x)", inputs={"x": value}, result="json").json == ascii(value)
    assert session.run("x[0] is x[1]", inputs={"x": [shared, shared]}).value == "True"
    assert session.run("len(x)", inputs={"x": "x" * (20 << 20)}).value == str(20 << 20)
    assert not leftovers(session)


def test_the_other_languages_get_inputs_as_data(client):
    session, day = client.session(), datetime.date(2030, 1, 2)
    cell = session.run("[a, b]", "js", inputs={"a": {day}, "b": numpy.arange(2)}, result="json")
    assert cell.json == [["2030-01-02"], [0, 1]]
    assert session.get("b", "js") == [0, 1]
    assert session.run('echo "$a"', "bash", inputs={"a": day}).output == "2030-01-02\n"
    with pytest.raises(cellkeep.InvalidError, match=r"input a .*object"):
        session.run("1", "js", inputs={"a": object()})


def test_a_frame_of_200_mb_goes_in(client):
    frame = pandas.DataFrame({"n": numpy.arange(25_000_000)})
    cell = client.session().run("frame.n.sum()", inputs={"frame": frame}, result="json")
    assert cell.json == frame.n.sum()


def test_an_input_that_is_refused_leaves_no_file(client):
    session = client.session()
    session.run(ASLEEP, timeout=0)
    with pytest.raises(cellkeep.InvalidError, match="input lock cannot be pickled"):
        session.run("1", inputs={"fine": (1,), "lock": threading.Lock()})
    with pytest.raises(cellkeep.BusyError):
        session.run("1", inputs={"fine": (1,)})
    with pytest.raises(cellkeep.InvalidError, match="names and values"):
        session.run("1", inputs=[1])
    assert not leftovers(session)


def test_get_gives_data_of_any_size_and_runs_nothing_that_a_cell_made(client, workspace):
    session = client.session()
    session.run("""
import os
class Trap:
    def __reduce__(self): return os.mkdir, ("sprung",)
trap, nothing, big = Trap(), None, ["é" * 1000] * 20_000
write = json = to_data = "mine"
""")
    assert session.get("nothing") is None
    assert session.get("big") == ["é" * 1000] * 20_000
    for name, words in [("trap", "Trap"), ("absent", "NameError"), ("os.mkdir('sprung')", "name")]:
        with pytest.raises(cellkeep.InvalidError, match=words):
            session.get(name)
    assert not (workspace / "sprung").exists()
    assert not leftovers(session)


def test_integers_are_exact_past_pythons_limit_on_digits(client):
    def less_one(number):
        return {1: [number - 1, "text"]}

    session = client.session(tools=[less_one])
    session.run("y = tool.less_one(-x)", inputs={"x": 7**9000})
    is_exact = session.get("y") == {"1": [-(7**9000) - 1, "text"]}
    assert is_exact


@pytest.mark.parametrize("depth", [100, 985, 5000])
def test_no_depth_of_a_value_ends_the_connection(client, depth):
    session = client.session()
    code = f"import sys; sys.setrecursionlimit(9000)\nx = []\nfor _ in range({depth}): x = [x]\nx"
    cell = session.run(code, result="json")
    assert cell.json or "recursion" in cell.json_error
    assert session.run("1").value == "1"


def test_a_cell_tells_of_its_finish_its_streams_and_its_variables(client):
    session = client.session(streams="split")
    cell = session.run("import sys; x = [1]; print(1); print(2, file=sys.stderr); finish(x); 1 / 0")
    assert (cell.finished, cell.json, cell.output, cell.stderr) == (True, [1], "1\n", "2\n")
    assert session.run("sys.exit(3)").exit_code == 3
    (found,) = (it for it in session.variables() if it.name == "x")
    assert found.type == "list" and "1" in found.summary
    assert session.variables("js") == []


def test_a_tool_feels_like_its_function(client):
    def scale(number: int, factor: float = 1.5, *, unit: str = "m"):
        """Multiplies a length."""
        return f"{number * factor} {unit}"

    session = client.session(tools=[cellkeep.Tool(scale, bare=True)])
    assert session.run("scale(2), tool.scale(2, 3, unit='km')").value == "('3.0 m', '6 km')"
    shown = session.run("help(scale)").output
    assert "number: int, factor: float = 1.5" in shown and "Multiplies a length." in shown
    assert "factor" in session.run("scale(2, 'many')").error.message


def test_set_env_and_setup_reach_every_session_but_no_command_line(as_installed):
    with cellkeep.Manager(set_env={"WORD": "otter,seal"}, setup={"py": "import os"}) as manager:
        for session in manager.session("a"), manager.session("b", timeout=99):
            for _ in range(2):
                assert session.run("os.environ['WORD']").value == "'otter,seal'"
                assert manager.session(session.name).run("1").value == "1"
                session.close()
        with open(f"/proc/{manager.info().pid}/cmdline") as command_line:
            assert "otter" not in command_line.read()


def test_values_and_files_reach_a_ray_cluster(ray_environment):
    play("values", ray_environment)
