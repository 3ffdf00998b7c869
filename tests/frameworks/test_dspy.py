"""A real RLM, whose model follows a script."""

import datetime
import functools

import dspy
import pytest
from cellkeep.backends.dspy import CellkeepInterpreter
from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput
from dspy.utils import DummyLM


def action(code):
    return {"plan": "Next.", "code": f"```python\n{code}\n```"}


def play(signature, steps, factory=CellkeepInterpreter, tools=None, **inputs):
    lm = DummyLM([action(step) if isinstance(step, str) else step for step in steps])
    with dspy.context(lm=lm):
        return dspy.RLM(signature, tools=tools, interpreter_factory=factory)(**inputs)


def scale(number: int, factor: int = 2) -> int:
    """Multiplies a number."""
    return number * factor


def test_inputs_tools_and_the_callers_model_reach_the_code():
    steps = [
        "print(len(text), scale(3, factor=5), llm_query('Which animal?'))",
        {"animal": "otter"},
        "import numpy; SUBMIT(numpy.int64(len(text)), word=text[-3:])",
    ]
    result = play("text -> size: int, word", steps, tools=[scale], text="x" * 20_000_000 + "end")
    assert (result.size, result.word) == (20_000_003, "end")
    seen = result.trajectory[0]["output"]
    assert seen.startswith("20000003 15 ") and "otter" in seen


def test_the_variables_survive_a_runaway_and_a_crash(manager):
    steps = [
        "x = 41",
        "x = 0; sum(range(10**11))",
        "import ctypes; x = 0; ctypes.string_at(0)",
        "SUBMIT(x + 1)",
    ]
    factory = functools.partial(CellkeepInterpreter, manager, timeout=3)
    result = play("task -> answer: int", steps, factory, task="Go on.")
    assert result.answer == 42
    assert "Timeout" in result.trajectory[1]["output"]
    assert "SIGSEGV" in result.trajectory[2]["output"]
    assert manager.sessions() == []


def test_code_reaches_the_hosts_model_through_dspy_itself():
    steps = ["import dspy; SUBMIT(dspy.Predict('q -> a')(q=task).a)", {"a": "otter"}]
    assert play("task -> answer", steps, task="Which animal?").answer == "otter"


def test_an_interpreter_keeps_to_the_protocol(manager):
    async def later(*days):
        return datetime.date(2030, 1, sum(days))

    interpreter = CellkeepInterpreter(manager, rollback=False)
    assert interpreter.execute("x = y", {"y": 2}) is None
    assert (interpreter.execute("print(x)"), interpreter.execute("[x]")) == ("2", [2])
    interpreter.tools["later"] = later
    assert interpreter.execute("SUBMIT(later(1, x))") == FinalOutput({"output": "2030-01-03"})
    with pytest.raises(SyntaxError):
        interpreter.execute("1 +")
    for code, words in [("SUBMIT(1, 2)", "output"), ("SUBMIT(object())", "object")]:
        with pytest.raises(CodeExecutionError, match=words):
            interpreter.execute(code)
    for code in ("import os; os.abort()", "1"):
        with pytest.raises(CodeInterpreterError, match="SIGABRT") as ended:
            interpreter.execute(code)
        assert type(ended.value) is CodeInterpreterError
