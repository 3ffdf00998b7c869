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
        self._bare: dict[str, Tool] = {}
        self._known: dict[str, dict[str, Any]] = {}

    def names(self) -> dict[str, object]:
        own = ("tool_schema", "completion", "agent", "output")
        return {"tool": Tool(self, ""), "ToolError": ToolError} | {
            name: getattr(self, name) for name in own
        }

    def begin_cell(self, names: list[str]) -> None:
        """Makes these tools plain functions, and no others. A cell's own names win."""
        self._known.clear()
        namespace = self._shell.namespace
        for name in list(self._bare):
            if name not in names and namespace.get(name) is self._bare.pop(name):
                del namespace[name]
        for name in names:
            namespace.setdefault(name, self._bare.setdefault(name, Tool(self, name, is_bare=True)))

    def is_bare(self, name: str, value: object) -> bool:
        return name in self._bare and self._bare[name] is value

    def about(self, name: str) -> dict[str, Any]:
        """The tool's entry in `tool_schema()`, with its schema's `properties`; or else nothing."""
        if name not in self._known:
            self._known.update((tool["name"], tool) for tool in self.tool_schema())
        info = self._known.get(name, {})
        schema = info["inputSchema"] if isinstance(info.get("inputSchema"), dict) else {}
        rules = schema.get("properties", {}).items()
        properties = {key: rule if isinstance(rule, dict) else {} for key, rule in rules}
        return {**info, "properties": properties, "required": schema.get("required", [])}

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
        from . import data
        from .blocks import with_media

        try:
            text = data.dumps(arguments)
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
        return with_media(data.loads(answer), self._shell)


class Tool:
    # Mangled attributes leave every plain name free for a tool.
    def __init__(self, tools: Tools, name: str, *, is_bare: bool = False) -> None:
        self.__name__ = self.__qualname__ = name or "tool"
        self.__is_bare = is_bare
        self.__tools = tools
        self.__name = name
        self.__prefix = f"{name}." if name else ""

    def __getattr__(self, name: str) -> Tool:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Tool:
        return Tool(self.__tools, self.__prefix + name)

    def __call__(self, /, *given: object, **named: object) -> Any:
        if not self.__name:
            raise ToolError("Name the tool, as in tool.NAME(...). tool_schema() lists them.")
        arguments = self.__arguments(given) if given else {}
        if named and not isinstance(arguments, dict):
            raise ToolError(f"tool.{self.__name} takes a dict, keywords or both.")
        if isinstance(arguments, dict):
            twice = [] if given and given[0] is arguments else arguments.keys() & named.keys()
            if twice:
                raise ToolError(f"tool.{self.__name} got {min(twice)!r} twice.")
            arguments = {**arguments, **named}
        return self.__tools.call(self.__name, arguments)

    def __arguments(self, given: tuple[object, ...]) -> object:
        """Names them in the order of the schema. A lone dict may be the arguments themselves."""
        properties: dict[str, Any] = self.__tools.about(self.__name)["properties"]
        if len(given) == 1:
            (only,) = given
            kind = next((rule.get("type") for rule in properties.values()), None)
            if isinstance(only, dict) and self.__is_bare:
                is_first = kind is None or "object" in kind
            elif isinstance(only, dict):
                is_first = kind == "object" and bool(only) and only.keys().isdisjoint(properties)
            else:
                is_first = self.__is_bare or only is not None
            if not (properties and is_first):
                return {} if only is None else only
        if len(given) > len(properties):
            takes = f"at most {len(properties)} ({', '.join(properties)})" if properties else "none"
            raise ToolError(f"tool.{self.__name} got {len(given)} arguments, and takes {takes}.")
        return dict(zip(properties, given, strict=False))

    def __get__(self, *_: object) -> Tool:
        """With this method, `help` takes it for a function."""
        return self

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        about = self.__tools.about(self.__name)
        rules = about["properties"].items()
        lines = [f"{name}: {rule['description']}" for name, rule in rules if "description" in rule]
        usual = "tool.NAME(...) calls a host tool, and tool_schema() lists them. Dots make groups."
        return "\n\n".join(filter(None, [about.get("description", usual), "\n".join(lines)]))

    @property
    def __signature__(self) -> object:
        from .signatures import of_schema

        about = self.__tools.about(self.__name)
        return of_schema(about["properties"], about["required"]) if about["properties"] else None

    def __dir__(self) -> list[str]:
        names = [tool["name"] for tool in self.__tools.tool_schema()]
        inside = [name[len(self.__prefix) :] for name in names if name.startswith(self.__prefix)]
        return list({name.partition(".")[0] for name in inside})

    def __repr__(self) -> str:
        if members := dir(self):
            return f"<host tools: {', '.join(self.__prefix + name for name in members)}>"
        return f"<host tool {self.__name}>" if self.__name else "<no host tools>"
