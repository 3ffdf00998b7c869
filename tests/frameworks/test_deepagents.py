"""A real deep agent, whose model follows a script, and LangChain's suite for sandboxes."""

import inspect

import pytest
from cellkeep.backends.deepagents import CellkeepSandbox
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_tests.integration_tests import SandboxIntegrationTests


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_an_agent_keeps_its_files_through_a_runaway_and_a_crash(manager, workspace):
    note = str(workspace / "notes/a.txt")
    calls = [
        ("write_file", {"file_path": note, "content": "otter\n"}),
        ("execute", {"command": "echo begun; trap '' INT; sleep 100", "timeout": 2}),
        ("execute", {"command": "kill -SEGV $$"}),
        ("execute", {"command": "kill -KILL $PPID"}),
        ("execute", {"command": "tr a-z A-Z <notes/a.txt >notes/b.txt; cd /; exit 3"}),
        ("read_file", {"file_path": str(workspace / "notes/b.txt")}),
    ]
    script = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": str(number)}])
        for number, (name, arguments) in enumerate(calls)
    ]
    sandbox = CellkeepSandbox(manager)
    agent = create_deep_agent(Scripted(messages=iter([*script, "Done."])), backend=sandbox)
    messages = agent.invoke({"messages": "Work."})["messages"]
    _, runaway, crash, lost, status, read = (m.text for m in messages if isinstance(m, ToolMessage))
    assert "begun" in runaway and "124" in runaway
    assert "139" in crash and "SIGKILL" in lost and "exit code 3" in status and "OTTER" in read
    assert manager.sessions() == [sandbox.id]
    sandbox.close()
    assert manager.sessions() == []


def test_a_file_outside_the_grants_is_refused(manager, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "a.txt"
    outside.write_text("private")
    sandbox = CellkeepSandbox(manager, sandbox="basic")
    assert sandbox.download_files([str(outside)])[0].error == "permission_denied"
    assert sandbox.upload_files([(str(outside), b"changed")])[0].error == "permission_denied"
    assert outside.read_text() == "private"


class TestConformance(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        # The suite works in /tmp, which is the session's own under `strict`.
        backend = CellkeepSandbox(sandbox="strict", workspace=":private")
        yield backend
        backend.close()


# The suite leaves it to its user to say what runs its async tests.
for _, function in inspect.getmembers(TestConformance, inspect.iscoroutinefunction):
    pytest.mark.asyncio(function)

# Here the suite contradicts what deepagents' own BaseSandbox documents and does.
OUTDATED = {
    "test_write_existing_file_fails": "write overwrites",
    "test_glob": "glob gives absolute paths",
    "test_glob_basic_pattern": "glob gives absolute paths",
    "test_glob_hidden_files_explicitly": "glob gives absolute paths",
    "test_glob_with_character_class": "glob gives absolute paths",
    "test_glob_with_question_mark": "glob gives absolute paths",
    "test_glob_with_directories": "glob gives only files",
}
for name, reason in OUTDATED.items():
    expected = pytest.mark.xfail(
        reason=f"In deepagents, {reason}.", raises=AssertionError, strict=True
    )
    expected(getattr(TestConformance, name))
