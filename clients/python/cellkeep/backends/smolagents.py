"""An executor for smolagents' CodeAgent. It needs `cellkeep[smolagents]`."""

from typing import Any

from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

from .._loops import block_on
from .._reports import Cell
from .._tools import Tool
from ._seat import AnyManager, Seat, trouble

__all__ = ["CellkeepExecutor"]

# The agent's own final_answer tool has the last word, since users subclass it.
FINAL_ANSWER = """
def final_answer(*args, **kwargs):
    "Ends the task with this answer."
    import builtins
    names = builtins.tool_schema("final_answer")["inputSchema"]["properties"]
    if len(args) > len(names):
        raise TypeError(f"final_answer takes only these: {', '.join(names)}")
    builtins.finish(builtins.tool.final_answer(**dict(zip(names, args)), **kwargs))
"""


class CellkeepExecutor(PythonExecutor):
    """`CodeAgent(..., executor=CellkeepExecutor())`. Tools and managed agents run on the host.

    It has a session of its own with these settings, in `manager` or else in a private one.
    """

    def __init__(self, manager: AnyManager = None, **settings: Any) -> None:
        setup = dict(settings.get("setup") or {})
        setup["py"] = FINAL_ANSWER + setup.pop("python", setup.get("py", ""))
        self._seat = Seat(manager, {**settings, "setup": setup})
        self._variables: dict[str, Any] = {}
        self._is_empty = False
        self.state = {"_print_outputs": ""}
        """The agent looks here for what a failed step printed."""

    def send_tools(self, tools: dict[str, Any]) -> None:
        block_on(self._seat.offer([_as_tool(name, tool) for name, tool in tools.items()]))

    def send_variables(self, variables: dict[str, Any]) -> None:
        if variables:
            self._run("", inputs=variables)
            self._variables.update(variables)

    def __call__(self, code_action: str) -> CodeOutput:
        if self._is_empty:
            self.send_variables(self._variables)
        cell = self._run(code_action)
        output = cell.json if cell.finished else cell.value
        return CodeOutput(output=output, logs=cell.output, is_final_answer=cell.finished)

    def cleanup(self) -> None:
        """Ends the session. Leaving `with agent:` calls it."""
        block_on(self._seat.close())

    def _run(self, code: str, **options: Any) -> Cell:
        self.state["_print_outputs"] = ""
        cell = block_on(self._seat.run(code, **options))
        self.state["_print_outputs"] = cell.output
        self._is_empty = not cell.state_retained
        if cell.state != "completed" or cell.json_error:
            raise InterpreterError(cell.json_error or trouble(cell))
        return cell


def _as_tool(name: str, tool: Any) -> Tool:
    # Types are left out: smolagents has some that JSON Schema lacks, and does not enforce them.
    properties = {key: {"description": about["description"]} for key, about in tool.inputs.items()}
    required = [key for key, about in tool.inputs.items() if not about.get("nullable")]
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(tool, name=name, description=tool.description, input_schema=schema, bare=True)
