"""The examples of docs/frameworks.md, as they are written."""

import re
from pathlib import Path

import dspy
import test_deepagents
import test_dspy
import test_smolagents
from pydantic_ai import RunContext
from pydantic_ai.models.test import TestModel

MANUAL = (Path(__file__).resolve().parents[2] / "docs/frameworks.md").read_text()


def answer_of(heading, **names):
    exec(re.search(rf"## {heading}\n\n```python\n(.*?)```", MANUAL, re.DOTALL)[1], names)
    return names["answer"]


def test_smolagents_example():
    model = test_smolagents.Scripted("final_answer(sum(sizes))")
    assert answer_of("smolagents", tools=[], model=model, sizes=(1, 2)) == 3


def test_dspy_example():
    with dspy.context(lm=dspy.utils.DummyLM([test_dspy.action("SUBMIT(text.upper())")])):
        assert answer_of("dspy", text="otter") == "OTTER"


def test_deepagents_example():
    call = {"name": "execute", "args": {"command": "echo $((6 * 7))"}, "id": "1"}
    script = [test_deepagents.AIMessage("", tool_calls=[call]), "Done."]
    answer = answer_of("deepagents", model=test_deepagents.Scripted(messages=iter(script)))
    assert "42" in answer["messages"][-2].text


def test_pydantic_ai_example():
    async def work(context: RunContext):
        return (await context.workspace.run("echo $((6 * 7))", shell=True)).stdout

    assert "42" in answer_of("pydantic-ai", model=TestModel(), tools=[work])
