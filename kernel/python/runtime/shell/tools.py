"""Host tools as a cell calls them."""

from __future__ import annotations

from .limits import TOOL_ARGUMENT_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .runner import Shell


class ToolError(Exception):
    """A host tool failed, does not exist, or was given arguments that miss its schema."""

    __module__ = "builtins"


class Tools:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def names(self) -> dict[str, object]:
        own = ("tool_schema", "completion", "agent", "output")
        return {"tool": Tool(self, ""), "ToolError": ToolError} | {
            name: getattr(self, name) for name in own
        }

    def tool_schema(self, name: str | None = None) -> Any:
        """A host tool's name, description and inputSchema; without a name, those of all."""
        import json

        tools = json.loads(self._shell.host.tools())
        for tool in tools:
            if tool["name"] == name:
                return tool
        if name is None:
            return tools
        if group := [tool for tool in tools if tool["name"].startswith(f"{name}.")]:
            return group
        raise ToolError(f"The host has no tool {name!r}. tool_schema() lists its {len(tools)}.")

    def completion(self, prompt: str, **options: object) -> Any:
        """Asks the host's model, through the host tool `completion`."""
        return self._call_for("completion", "completion", {"prompt": prompt, **options})

    def agent(self, prompt: str, **options: object) -> Any:
        """Hands work to another agent, through the host tool `task`."""
        return self._call_for("agent", "task", {"prompt": prompt, **options})

    def output(self, id: object, **options: object) -> Any:
        """Fetches an agent's result, through the host tool `task_output`."""
        return self._call_for("output", "task_output", {"id": id, **options})

    def _call_for(self, helper: str, name: str, arguments: dict[str, object]) -> Any:
        if all(tool["name"] != name for tool in self.tool_schema()):
            raise ToolError(f"{helper}() needs the host tool {name!r}, and the host has none.")
        return self.call(name, arguments)

    def call(self, name: str, arguments: object) -> Any:
        import json

        from .blocks import with_media
        from .forms import to_json

        try:
            text = to_json(arguments)
        except (TypeError, ValueError) as error:
            raise ToolError(f"The arguments of tool.{name} are not JSON: {error}") from None
        if len(text.encode()) > TOOL_ARGUMENT_BYTES:
            raise ToolError(
                f"The arguments of tool.{name} exceed {TOOL_ARGUMENT_BYTES >> 20} MiB. "
                "Write the data to a file and pass its path."
            )
        succeeded, answer = self._shell.host.call_tool(name, text)
        if not succeeded:
            raise ToolError(answer)
        return with_media(json.loads(answer), self._shell)


class Tool:
    """`tool.NAME({...})` or `tool.NAME(key=value)` calls a host tool. Dots make groups."""

    # Mangled attributes leave every plain name free for a tool.
    def __init__(self, tools: Tools, name: str) -> None:
        self.__tools = tools
        self.__name = name
        self.__prefix = f"{name}." if name else ""

    def __getattr__(self, name: str) -> Tool:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Tool:
        return Tool(self.__tools, self.__prefix + name)

    def __call__(self, arguments: object = None, /, **named: object) -> Any:
        if not self.__name:
            raise ToolError("Name the tool, as in tool.NAME(...). tool_schema() lists them.")
        if arguments is None or isinstance(arguments, dict):
            arguments = {**(arguments or {}), **named}
        elif named:
            raise ToolError(f"tool.{self.__name} takes a dict, keywords or both.")
        return self.__tools.call(self.__name, arguments)

    def __dir__(self) -> list[str]:
        names = [tool["name"] for tool in self.__tools.tool_schema()]
        inside = [name[len(self.__prefix) :] for name in names if name.startswith(self.__prefix)]
        return list({name.partition(".")[0] for name in inside})

    def __repr__(self) -> str:
        if members := dir(self):
            return f"<host tools: {', '.join(self.__prefix + name for name in members)}>"
        return f"<host tool {self.__name}>" if self.__name else "<no host tools>"
