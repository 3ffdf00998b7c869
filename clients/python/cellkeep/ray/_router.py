"""Answers the protocol for a whole cluster, by sending each session's calls to its node."""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from .._connection import CLOSED, Connection, Host
from .._errors import (
    DisconnectedError,
    Error,
    SessionConflictError,
    UnavailableError,
    UnknownCellError,
    UnknownSessionError,
)
from .._loops import spawn
from .._reports import Json
from ._ledger import Account, Ledger, now_ms
from ._nodes import Nodes

# A node that Ray has just chosen may die before the session is open on it.
PLACEMENT_TRIES = 3
POLL_SECONDS = 600

_ASKED_AT_HOME = {
    *("variables", "undo", "session.restore"),
    *("file.write", "file.read", "file.list", "file.remove"),
    *("workspace.changes", "workspace.sync", "workspace.discard"),
}
_SHORT_NAMES = {"python": "py", "javascript": "js", "sh": "bash", "shell": "bash"}


@dataclass(eq=False)
class Node:
    id: str
    connection: Connection = field(init=False)
    # The highest of its notices that the ledger has.
    cursor: int = 0


class Resident(Account):
    """A session, and all that it takes to open it again."""

    def __init__(self, session: str) -> None:
        super().__init__(session)
        self.node: Node | None = None
        self.opening: Json | None = None
        self.is_open = False
        self.placing = asyncio.Lock()


class Router:
    def __init__(self, nodes: Nodes, host: Host) -> None:
        self._ray, self._host, self._ledger = nodes, host, Ledger(host)
        self._nodes: dict[str, Node] = {}
        self._starting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._residents: dict[str, Resident] = {}
        # These abandoned a run, and so may have a detached cell that only their node knows of.
        self._unsure: set[Resident] = set()
        # From the cluster's number for a notice to its node's.
        self._origins: dict[int, tuple[Node, int]] = {}
        self._is_closed = self._is_draining = False
        self._open_runs: set[asyncio.Event] = set()

    async def request(self, method: str, params: Json) -> Json:
        resident = None
        if (name := params.get("session")) is not None:
            resident = self._resident(name)
        match method:
            case "status":
                unsure = self._unsure & {resident} if resident else self._unsure
                await asyncio.gather(*map(self._reconcile, unsure))
                return self._ledger.status(resident)
            case "notices":
                query = params["after"] or 0, params["limit"], params["wait"]
                return {"notices": await self._ledger.notices(resident, *query)}
            case "ack":
                return await self._ack(params["seqs"])
            case "list":
                return await self._list(resident, params)
            case "session.list":
                return await self._list_sessions(params)
            case "workspace.recoveries":
                asked = (self._ask_if_alive(node, method, params) for node in self._nodes.values())
                parts = [part.get("recoveries", ()) for part in await asyncio.gather(*asked)]
                # Nodes on one machine share a state folder.
                return {
                    "recoveries": [*{it["folder"]: it for part in parts for it in part}.values()]
                }
            case "drain":
                return await self._drain()
            case "run" | "session.open" | "session.fork" if self._is_draining:
                raise UnavailableError("The cluster is draining, so it takes no new cells.")
        assert resident
        match method:
            case "run":
                self._open_runs.add(answered := asyncio.Event())
                try:
                    return await self._run(resident, params)
                finally:
                    self._open_runs.remove(answered)
                    answered.set()
            case "wait" | "stop" if params.get("ack"):
                # The ledger must get the notice from its node before that may forget it.
                cell = await self._ask_of_cell(resident, method, {**params, "ack": False})
                if seq := cell.get("noticeSeq"):
                    await self._ack([seq])
                return cell
            case "session.sweep":
                if not resident.is_open:
                    raise UnknownSessionError(f"No session {resident.session!r} is open.")
                node = resident.node
                return (node and await self._ask_if_alive(node, method, params)) or {"killed": 0}
            case "session.fork":
                return await self._fork(resident, params)
            case _ if method in _ASKED_AT_HOME:
                return await self._ask_at_home(resident, method, params)
            case "session.save" | "session.open" if params.keys() & {"path", "from"}:
                return await self._ask_at_home(resident, method, params)
            case "session.open" | "subscribe":
                return await self._prepare(resident, method, params)
            case "session.close":
                return await self._close_session(resident, params)
        return await self._ask_of_cell(resident, method, params)

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*(node.connection.close() for node in self._nodes.values()))
        self._host.end(None)

    def _resident(self, name: str) -> Resident:
        return self._residents.get(name) or self._residents.setdefault(name, Resident(name))

    async def _fork(self, original: Resident, params: Json) -> Json:
        """A fork shares its original's memory, and so its node."""
        fork, node = self._resident(params["as"]), await self._home(original)
        async with fork.placing:
            if fork.is_open:
                raise SessionConflictError(f"Session {fork.session!r} is open. Use another name.")
            answer = await self._ask_at_home(original, "session.fork", params)
            opening = original.opening or {"settings": {}}
            if params["files"] == "own":
                # After the loss of its node, it must not go on in the real folders.
                private = {"workspace": ":private", "write": []}
                opening = opening | {"settings": opening["settings"] | private}
            fork.opening, fork.is_open = opening | {"session": fork.session}, True
            fork.node = node if self._nodes.get(node.id) is node else None
        if fork.session in self._host.streams.values():
            await self._ask_if_alive(node, "subscribe", {"session": fork.session})
        return answer

    async def _home(self, resident: Resident) -> Node:
        async with resident.placing:
            tries = PLACEMENT_TRIES
            while resident.node is None:
                try:
                    await self._move_in(resident, await self._node(await self._ray.choose()))
                except DisconnectedError:
                    if self._is_closed or not (tries := tries - 1):
                        raise
            return resident.node

    async def _move_in(self, resident: Resident, node: Node) -> None:
        if resident.opening:
            await node.connection.request("session.open", resident.opening)
        if resident.session in self._host.streams.values():
            await node.connection.request("subscribe", {"session": resident.session})
        if self._nodes.get(node.id) is node:
            resident.node = node

    async def _node(self, node_id: str) -> Node:
        async with self._starting[node_id]:
            if node_id not in self._nodes:
                channel = await self._ray.start_manager(node_id)
                if self._is_closed:
                    await channel.close()
                    raise DisconnectedError(CLOSED)
                node = self._nodes[node_id] = Node(node_id)
                on_end = partial(self._write_off, node)
                node.connection = Connection(channel, self._host.tools, self._relay, on_end)
                spawn(self._keep_collecting(node))
                await node.connection.request("status", {})
                return node
            return self._nodes[node_id]

    def _write_off(self, node: Node, error: Error | None) -> None:
        if error:
            del self._nodes[node.id]
            for resident in self._residents.values():
                if resident.node is node:
                    resident.node = None
                    self._unsure.discard(resident)
                    self._ledger.write_off(resident, str(error))

    async def _prepare(self, resident: Resident, method: str, params: Json) -> Json:
        """These can be repeated, so they move on with the session if its node dies meanwhile."""
        if method == "subscribe":
            self._ledger.announce(resident)
        try:
            answer = await (await self._home(resident)).connection.request(method, params)
        except DisconnectedError:
            answer = await (await self._home(resident)).connection.request(method, params)
        if method == "session.open":
            resident.opening, resident.is_open = params, True
        return answer

    async def _ask_at_home(self, resident: Resident, method: str, params: Json) -> Json:
        """Never repeated elsewhere, since another node has other files and variables."""
        if resident.node is None and (params.get("append") or params.get("offset")):
            raise UnavailableError("The session lost its node while a file was under way.")
        node = await self._home(resident)
        resident.is_open = True
        try:
            return await node.connection.request(method, params)
        except DisconnectedError as error:
            if self._is_closed:
                raise
            raise UnavailableError(f"The session lost its node. {error}") from None

    async def _run(self, resident: Resident, params: Json) -> Json:
        node = await self._home(resident)
        resident.is_open, started = True, now_ms()
        named = str(params["language"]).lower()
        language = _SHORT_NAMES.get(named, named)
        resident.begin(language, params["cellId"])
        try:
            answer = await node.connection.request("run", params)
        except asyncio.CancelledError:
            self._unsure.add(resident)
            raise
        except DisconnectedError as error:
            if self._is_closed:
                raise
            given = {key: params[key] for key in ("cellId", "summary")}
            last_seen = {**given, "language": language, "startedAtMs": started}
            return self._ledger.lose(resident, last_seen, str(error))
        cell = self._note(resident, answer)
        if reason := resident.untold.get(cell["language"]):
            cell["kernelReplaced"] = reason
            if not cell.get("scratch"):
                del resident.untold[cell["language"]]
        return cell

    async def _ask_of_cell(self, resident: Resident, method: str, params: Json) -> Json:
        node, cell_id = resident.node, params["cellId"]
        if node and not resident.orphan(cell_id):
            try:
                answer = await node.connection.request(method, params)
            except DisconnectedError:
                if self._is_closed:
                    raise
            else:
                if method in ("send", "output"):
                    return answer
                cell = self._note(resident, answer)
                if answer.get("noticeSeq", 0) > node.cursor:
                    # As with one manager, the notice is readable once its cell is seen settled.
                    with contextlib.suppress(DisconnectedError):
                        await self._collect(node)
                    cell["noticeSeq"] = resident.notice_seq(cell["runId"])
                return resident.orphan(cell["runId"]) or cell
        orphan = resident.orphan(cell_id)
        if orphan is None:
            raise UnknownCellError(f"No cell {cell_id!r} is remembered in this session.")
        if method in ("send", "output"):
            raise UnknownCellError(f"The node of cell {cell_id!r} is gone. Use peek to see it.")
        return orphan

    def _note(self, resident: Resident, answer: Json) -> Json:
        cell = resident.translate(answer)
        if cell["state"] == "detached":
            self._ledger.expect(resident, cell)
        return cell

    async def _reconcile(self, resident: Resident) -> None:
        if node := resident.node:
            with contextlib.suppress(DisconnectedError):
                status = await node.connection.request("status", {"session": resident.session})
                for item in status["items"]:
                    if item["runId"] not in resident.detached:
                        self._ledger.expect(resident, {**item, "cellId": item["id"]})
                await self._collect(node)

    async def _keep_collecting(self, node: Node) -> None:
        """Notices are fetched as they come, so that a node's death takes none with it."""
        with contextlib.suppress(Error):
            while not self._is_closed:
                await self._collect(node, POLL_SECONDS)

    async def _collect(self, node: Node, wait: float = 0) -> None:
        query = {"all": True, "after": node.cursor, "wait": wait}
        for notice in (await node.connection.request("notices", query))["notices"]:
            if notice["seq"] > node.cursor:
                node.cursor = notice["seq"]
                resident = self._residents[notice["cell"]["session"]]
                cell = resident.translate(notice["cell"])
                posted = self._ledger.post(resident, cell, notice["content"])
                self._origins[posted["seq"]] = node, notice["seq"]

    async def _ack(self, seqs: list[int]) -> Json:
        by_node = defaultdict(list)
        for seq in seqs:
            self._ledger.acknowledge(seq)
            if origin := self._origins.pop(seq, None):
                by_node[origin[0]].append(origin[1])
        for node, own in by_node.items():
            # Not awaited: a node that is dying must not hold up the notices of the others.
            spawn(self._ask_if_alive(node, "ack", {"seqs": own}))
        return {}

    async def _ask_if_alive(self, node: Node, method: str, params: Json) -> Json:
        try:
            return await node.connection.request(method, params)
        except DisconnectedError:
            return {}

    async def _list(self, resident: Resident | None, params: Json) -> Json:
        cells: list[Json] = []

        async def add(node: Node) -> None:
            for cell in (await self._ask_if_alive(node, "list", params)).get("cells", ()):
                cells.append(self._residents[cell["session"]].translate(cell))

        nodes = [resident.node] if resident else self._nodes.values()
        await asyncio.gather(*(add(node) for node in nodes if node))
        for each in [resident] if resident else self._residents.values():
            cells += ({**cell, "output": "", "displays": []} for cell in each.orphans)
        cells = list({cell["runId"]: cell for cell in cells}.values())
        cells.sort(key=lambda cell: ("kernelState" in cell, -cell["startedAtMs"]))
        return {"cells": cells[: params["limit"]]}

    async def _list_sessions(self, params: Json) -> Json:
        nodes = self._nodes.values() if params.get("usage") else ()
        asked = (self._ask_if_alive(node, "session.list", params) for node in nodes)
        parts = await asyncio.gather(*asked)
        known = {entry["session"]: entry for part in parts for entry in part.get("sessions", ())}
        places = [(r.session, r.node) for r in self._residents.values() if r.is_open]
        entries = [{**known.get(s, {}), "session": s, "node": n and n.id} for s, n in places]
        return {"sessions": entries}

    async def _drain(self) -> Json:
        """The nodes stay up until `close`, since one that ended by itself would count as lost."""
        self._is_draining = True
        for answered in list(self._open_runs):
            await answered.wait()
        for node in list(self._nodes.values()):
            for cell in (await self._ask_if_alive(node, "list", {"all": True})).get("cells", ()):
                if "kernelState" not in cell:
                    with contextlib.suppress(Error):
                        await node.connection.request("wait", {"cellId": cell["runId"]})
        return {}

    async def _close_session(self, resident: Resident, params: Json) -> Json:
        async with resident.placing:
            node, resident.opening, resident.is_open = resident.node, None, False
        closed: Json = {}
        if node:
            with contextlib.suppress(DisconnectedError, UnknownSessionError):
                closed = await node.connection.request("session.close", params)
                await self._collect(node)
        resident.untold.clear()
        return closed | {"notices": list(resident.notices.values())}

    def _relay(self, event: Json, size: int) -> None:
        """The ledger speaks of notices and counts; a node's other events pass through."""
        if event["type"] not in ("notice", "wake_source_state"):
            if "cell" in event:
                event["cell"] = self._residents[event["session"]].translate(event["cell"])
            self._host.publish(event, size)
