"""Host tools: the program's own functions, called by cells."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ._data import to_data
from ._errors import InvalidError
from ._loops import on_loop
from ._reports import Json
from ._schema import schema_of


@dataclass(frozen=True)
class Tool:
    """A host tool whose name, description or schema is not that of its function.

    The function, plain or async, gets the cell's arguments as keywords.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    description: str | None = None
    input_schema: Mapping[str, Any] | None = None
    bare: bool = False
    """Cells may also call it as a plain function, without `tool.`."""


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """The call that a host tool is serving."""

    session: str
    cell_id: str
    run_id: str
    name: str
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set once no cell waits for the result. An async tool's task is cancelled too."""


_current: contextvars.ContextVar[ToolCall] = contextvars.ContextVar("cellkeep.current_call")


def current_call() -> ToolCall:
    """Inside a host tool, the call that it is serving. Raises LookupError elsewhere."""
    return _current.get()


class Toolbox:
    """One session's tools. Async ones run on `loop`, and each plain call on a thread of its own."""

    def __init__(
        self, tools: Iterable[Tool | Callable[..., Any]], loop: asyncio.AbstractEventLoop
    ) -> None:
        self.listing: list[Json] = []
        self._functions: dict[str, Callable[..., Any]] = {}
        self._loop = loop
        for given in tools:
            tool = given if isinstance(given, Tool) else Tool(given)
            self.listing.append(entry := _describe(tool))
            if entry["name"] in self._functions:
                raise InvalidError(f"Two tools are named {entry['name']}. Rename one with Tool.")
            self._functions[entry["name"]] = tool.function

    async def call(self, request: Json) -> Any:
        call = ToolCall(
            session=request["session"],
            cell_id=request["cellId"],
            run_id=request["runId"],
            name=request["name"],
        )
        function = self._functions[call.name]
        work = functools.partial(function, **request["arguments"])
        _current.set(call)
        try:
            result = work() if inspect.iscoroutinefunction(function) else await _on_thread(work)
            if inspect.isawaitable(result):
                result = await on_loop(self._loop, _finish(result))
            if type(result) in (str, int, bool, type(None)):
                return result
            # A large frame must not hold up the I/O loop.
            return await _on_thread(functools.partial(to_data, result, takes_sets=False))
        except asyncio.CancelledError:
            call.cancelled.set()
            raise


def _describe(tool: Tool) -> Json:
    if not callable(tool.function):
        raise InvalidError(f"A tool must be a function, not {tool.function!r}.")
    inner = tool.function.func if isinstance(tool.function, functools.partial) else tool.function
    name = tool.name or getattr(inner, "__name__", "<lambda>")
    if name == "<lambda>":
        raise InvalidError(f"{inner!r} has no name. Pass Tool(function, name=...).")
    try:
        schema = schema_of(tool.function) if tool.input_schema is None else dict(tool.input_schema)
    except (TypeError, ValueError, NameError) as error:
        raise InvalidError(
            f"Tool {name} has no schema: {error}. "
            "Change its parameters, or pass Tool(function, input_schema=...)."
        ) from None
    description = tool.description or inspect.getdoc(inner) or ""
    entry: Json = {"name": name, "description": description, "inputSchema": schema}
    return entry | {"bare": True} if tool.bare else entry


async def _finish(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except SystemExit as error:
        raise _harmless(error) from None


def _harmless(error: BaseException) -> Exception:
    """SystemExit would end the loop that saw it, and a future cannot carry StopIteration."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(f"the tool raised {error!r}")


def _on_thread(work: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Not a pool: tools that wait for each other would fill it, and it would delay the exit."""
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def serve() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(_harmless(error))

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(serve,), name="cellkeep-tool", daemon=True).start()
    return asyncio.wrap_future(outcome)
