"""A real agent, whose model follows a script, and pydantic-ai's suite for workspaces."""

import functools

import pytest
from cellkeep.backends.pydantic_ai import CellkeepWorkspace
from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import WorkspaceOutputLimitError, WorkspaceTimeoutError
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

pytestmark = pytest.mark.anyio


async def test_an_agent_keeps_its_files_through_a_runaway_and_a_crash():
    commands = [
        "echo otter >a.txt",
        "echo begun; trap '' INT; sleep 100",
        "kill -SEGV $$",
        "kill -KILL $PPID",
        "cat a.txt; echo odd >&2; exit 3",
    ]
    parts = iter([*(ToolCallPart("shell", {"command": it}) for it in commands), TextPart("Done.")])
    agent = Agent(FunctionModel(lambda messages, info: ModelResponse([next(parts)])))
    seen = []

    @agent.tool
    async def shell(context: RunContext, command: str) -> str:
        try:
            seen.append(await context.workspace.run(command, shell=True, timeout=3))
        except WorkspaceTimeoutError as error:
            seen.append(error)
        return str(seen[-1])

    workspace = CellkeepWorkspace()
    assert (await agent.run("Work.", workspace=workspace)).output == "Done."
    await workspace.close()
    _, runaway, crash, lost, last = seen
    assert isinstance(runaway, WorkspaceTimeoutError) and runaway.stdout == "begun\n"
    assert (crash.exit_code, lost.exit_code) == (139, 137)
    assert (last.exit_code, last.stdout, last.stderr) == (3, "otter\n", "odd\n")


@pytest.mark.parametrize(
    ("stream", "descriptor", "most"), [("stdout", 1, 10 << 20), ("stderr", 2, 64 << 10)]
)
async def test_output_is_whole_or_refused(manager, stream, descriptor, most):
    workspace = CellkeepWorkspace(manager)
    command = f"yes $(seq -s, 99) | head -c $SIZE >&{descriptor}"
    result = await workspace.run(command, shell=True, env={"SIZE": str(most)})
    assert len(getattr(result, stream)) == most
    with pytest.raises(WorkspaceOutputLimitError):
        await workspace.run(command, shell=True, env={"SIZE": str(most + 2)})


class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, manager):
        return CellkeepWorkspace(manager)

    @pytest.fixture
    def fresh_backend(self, manager):
        return functools.partial(CellkeepWorkspace, manager)

    @pytest.fixture
    def attach_backend(self, manager):
        return lambda ref: CellkeepWorkspace(manager, ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        return CellkeepWorkspace.close
