"""Small changes to libraries that expect a script on disk, a terminal or a window."""

from __future__ import annotations

import os
import sys

from . import patches, sources, syscalls
from .streams import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .imports import Adapter
    from .runner import Shell


def for_shell(shell: Shell) -> dict[str, Adapter]:
    """What to do to each module once it has been imported."""
    return {
        "os": lambda module: syscalls.adapt_os(module, shell.host),
        "subprocess": lambda module: syscalls.adapt_subprocess(module, shell.host),
        "linecache": _linecache,
        "inspect": _inspect,
        "threading": lambda module: _threading(module, shell),
        "socket": _socket,
        "sqlite3.dbapi2": _sqlite,
        "asyncio": lambda module: _asyncio(module, shell),
        "multiprocessing.context": _start_method,
        "multiprocessing.spawn": lambda module: _spawn(module, shell),
        "aiohttp.client": _aiohttp,
        "matplotlib.backend_bases": lambda module: _matplotlib(module, shell),
        "matplotlib.figure": lambda module: _figure(module, shell),
        "plotly.io._renderers": lambda module: _plotly(module, shell),
        "PIL.Image": lambda module: _pillow(module, shell),
        # pandas takes a kernel for a narrow terminal, and would hide all but a few columns.
        "pandas": lambda module: module.set_option("display.max_columns", 20),
        "IPython.core.getipython": lambda module: _ipython(module, shell),
        "IPython.core.display_functions": lambda module: _ipython(module, shell),
        "IPython.core.display": lambda module: _ipython(module, shell),
    }


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function by one that is given the original as its first argument."""
    original = getattr(owner, name)

    def install(replacement: Callable[..., Any]) -> None:
        def wrapper(*arguments: Any, **options: Any) -> Any:
            return replacement(original, *arguments, **options)

        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(wrapper, attribute, getattr(original, attribute, None))
        vars(wrapper)["__wrapped__"] = original
        setattr(owner, name, wrapper)

    return install


def _linecache(linecache: Any) -> None:
    @wrap(linecache, "getlines")
    def _getlines(original: Any, filename: str, module_globals: Any = None) -> Any:
        source = sources.find(filename)
        return source.lines if source else original(filename, module_globals)


def _inspect(inspect: Any) -> None:
    def place(value: object) -> tuple[sources.Source, int | None] | None:
        in_cell = isinstance(value, type) and value.__module__ == "__main__"
        return sources.of_class(value) if in_cell else None  # type: ignore[arg-type]

    @wrap(inspect, "getfile")
    def _getfile(original: Any, object: object) -> Any:
        found = place(object)
        return found[0].filename if found else original(object)

    @wrap(inspect, "findsource")
    def _findsource(original: Any, object: object) -> Any:
        found = place(object)
        return (found[0].lines, found[1] - 1) if found and found[1] else original(object)


def _threading(threading: Any, shell: Shell) -> None:
    def excepthook(failed: Any) -> None:
        if failed.exc_value is None or issubclass(failed.exc_type, SystemExit):
            return
        if shell.host.stop_requested() and issubclass(failed.exc_type, KeyboardInterrupt):
            return
        name = failed.thread.name if failed.thread else threading.get_ident()
        say(f"Exception in thread {name}:\n{shell.describe(failed.exc_value)[2]}".rstrip())

    threading.excepthook = excepthook


def _socket(socket: Any) -> None:
    # Closed connections linger on their port. Unless they inherit this option, a promoted
    # checkpoint cannot listen there again for a minute.
    @wrap(socket.socket, "listen")
    def _listen(original: Any, self: Any, *backlog: int) -> None:
        original(self, *backlog)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)


def _aiohttp(client: Any) -> None:
    # Alone among the common clients, it ignores the proxy's variables unless it is told not to.
    if "CELLKEEP_HOSTS" in os.environ:
        client.ClientSession.__init__.__kwdefaults__["trust_env"] = True


def _sqlite(dbapi: Any) -> None:
    from ..databases import note_sqlite_file

    @wrap(dbapi, "connect")
    def _connect(original: Any, database: Any, *arguments: Any, **options: Any) -> Any:
        connection = original(database, *arguments, **options)
        note_sqlite_file(connection, database)
        return connection

    # That is where pickle looks for it.
    vars(sys.modules["_sqlite3"])["connect"] = dbapi.connect


def _asyncio(asyncio: Any, shell: Shell) -> None:
    events = asyncio.events

    def at_top_level() -> bool:
        return events._get_running_loop() is None and shell.is_main_thread()

    policy = getattr(events, "_BaseDefaultEventLoopPolicy", None)

    @wrap(policy or events.BaseDefaultEventLoopPolicy, "get_event_loop")
    def _get_event_loop(original: Any, self: Any) -> Any:
        return shell.loop() if self._local._loop is None and at_top_level() else original(self)

    @wrap(asyncio, "create_task")
    def _create_task(original: Any, coro: Any, **options: Any) -> Any:
        return (shell.loop().create_task if at_top_level() else original)(coro, **options)

    @wrap(asyncio, "run")
    def _run(original: Any, main: Any, **options: Any) -> Any:
        set_aside = getattr(events._get_running_loop(), "set_aside", None)
        if set_aside is None:
            return original(main, **options)
        with set_aside():
            return original(main, **options)


def _start_method(context: Any) -> None:
    # Only a forked child has all that cells defined. Python 3.14 defaults to a fork server.
    patches.assign(context._default_context, _default_context=context._concrete_contexts["fork"])


def _spawn(spawn: Any, shell: Shell) -> None:
    @wrap(spawn, "get_preparation_data")
    def _get_preparation_data(original: Any, name: str) -> Any:
        from .spawning import definitions

        return {**original(name), "cell_definitions": definitions(shell.namespace)}


def _matplotlib(backend_bases: Any, shell: Shell) -> None:
    # Every backend without a window shows through this, so `matplotlib.use("Agg")` changes nothing.
    @wrap(backend_bases.FigureManagerBase, "show")
    def _show(_: Any, manager: Any) -> None:
        shell.displays().show_and_close(manager)


def _figure(figure: Any, shell: Shell) -> None:
    # Unlike `plt.show`, this leaves the figure current, so that `plt.savefig` still finds it.
    @wrap(figure.Figure, "show")
    def _show(_: Any, self: Any, warn: bool = True) -> None:
        shell.displays().show_figure(self)


def _plotly(renderers: Any, shell: Shell) -> None:
    from .plotly import adapt

    adapt(renderers, shell)


def _pillow(image: Any, shell: Shell) -> None:
    @wrap(image.Image, "show")
    def _show(_: Any, self: Any, title: str | None = None) -> None:
        shell.helpers.display(self)


def _ipython(module: Any, shell: Shell) -> None:
    from .ipython import adapt

    adapt(module, shell)


def open_figures() -> list[Any]:
    """The managers of pyplot's figures, without importing matplotlib."""
    registry = getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)
    return sorted(registry.figs.values(), key=lambda manager: manager.num) if registry else []
