"""The sessions of `cellkeep.Manager`, spread over a Ray cluster. It needs `cellkeep[ray]`.

ray.init()
with cellkeep.ray.Cluster() as cluster:
    cluster.session("a").run("6 * 7").value
"""

from collections.abc import Mapping
from typing import Any

from .._async import AsyncSessions
from .._connection import Host
from .._launch import Binary, unflagged
from .._sync import Sessions, blocking
from ._nodes import Nodes
from ._router import Router

__all__ = ["AsyncCluster", "Cluster"]


class AsyncCluster(AsyncSessions):
    """`Cluster` for asyncio."""

    def __init__(
        self, *, placement: Mapping[str, Any] | None = None, binary: Binary = None, **settings: Any
    ) -> None:
        nodes = Nodes(placement or {}, binary, settings)

        async def start(host: Host) -> Router:
            return Router(nodes, host)

        super().__init__(start, unflagged(settings), settings)

    async def nodes(self) -> dict[str, str]:
        """Each open session's node id. One that lost its node has none until its next run."""
        sessions = (await self._call("session.list"))["sessions"]
        return {entry["session"]: entry["node"] for entry in sessions if entry["node"]}


class Cluster(Sessions):
    """One private manager on each node that Ray puts a session on. Call `ray.init` first.

    A session stays on its node. If that dies, the session's live cells fail with `kernel_state`
    "lost", each detached one with a notice, and its next run opens it elsewhere.

    `placement` holds Ray task options that choose a session's node, such as `resources` or
    `label_selector`. Settings are the sessions' defaults. They and `binary` name paths on the
    nodes, while host tools run in this process.
    """

    def __init__(
        self, *, placement: Mapping[str, Any] | None = None, binary: Binary = None, **settings: Any
    ) -> None:
        super().__init__(AsyncCluster(placement=placement, binary=binary, **settings))

    nodes = blocking(AsyncCluster.nodes)
