"""A real CodeAgent, whose model follows a script."""

import numpy
import pytest
from cellkeep.backends.smolagents import CellkeepExecutor
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, Model, tool


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"<code>\n{next(self.steps)}\n</code>")


@tool
def scale(number: int, factor: int = 2) -> int:
    """Multiplies a number.

    Args:
        number: What to multiply.
        factor: By how much.
    """
    return number * factor


def agent_of(executor, *steps, tools=(scale,), **options):
    return CodeAgent(
        list(tools), Scripted(*steps), executor=executor, verbosity_level=-1, **options
    )


def test_variables_and_tools_go_in_and_the_answer_comes_out_as_data():
    steps = (
        "total = big[:4].sum(); print(scale(3), scale(3, factor=10**30)); help(scale); total",
        "try:\n    final_answer({'total': total, 'size': big.nbytes})\nexcept Exception:\n    pass",
    )
    with agent_of(CellkeepExecutor(), *steps) as agent:
        answer = agent.run("Add.", additional_args={"big": numpy.arange(3_000_000)})
    assert answer == {"total": 6, "size": 24_000_000} and type(answer["total"]) is int
    seen = agent.memory.steps[1].observations
    assert f"6 {3 * 10**30}\n" in seen and "Multiplies a number." in seen
    assert seen.endswith("np.int64(6)")


def test_the_variables_survive_a_runaway_and_a_crash(manager):
    steps = (
        "x = 41",
        "print('begun'); x = 0; sum(range(10**11))",
        "import ctypes; x = 0; ctypes.string_at(0)",
        "final_answer(x + 1)",
    )
    with agent_of(CellkeepExecutor(manager, timeout=3), *steps) as agent:
        assert agent.run("Go on.") == 42
    _, _, runaway, crash, _ = agent.memory.steps
    assert "Timeout" in str(runaway.error) and "begun" in runaway.observations
    assert "SIGSEGV" in str(crash.error)
    assert manager.sessions() == []


def test_a_fresh_kernel_gets_the_variables_and_the_tools_again():
    steps = "import os; os.abort()", "final_answer(scale(given))"
    with agent_of(CellkeepExecutor(rollback=False), *steps) as agent:
        assert agent.run("Go on.", additional_args={"given": 21}) == 42


@pytest.mark.parametrize(
    ("code", "words"),
    [("scale()", "number"), ("final_answer(object())", "object"), ("1 +", "SyntaxError")],
)
def test_a_mistake_is_told_to_the_model(code, words):
    with agent_of(CellkeepExecutor(), code, "final_answer(None)") as agent:
        assert agent.run("Err.") is None
    assert words in str(agent.memory.steps[1].error)


def test_a_managed_agent_and_an_own_final_answer_run_on_the_host(manager):
    class Shouting(FinalAnswerTool):
        def forward(self, answer):
            return answer.upper()

    about = {"name": "counter", "description": "Counts."}
    inner = agent_of(CellkeepExecutor(manager), "final_answer('seven')", **about)
    options = {"tools": [Shouting()], "managed_agents": [inner]}
    outer = agent_of(CellkeepExecutor(manager), "final_answer(counter('Count.'))", **options)
    assert "SEVEN" in outer.run("Ask.")
