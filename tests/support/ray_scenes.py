"""A Ray driver. ray_driver.py names its scene, and gives it an environment that keeps it local."""

import asyncio
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cellkeep
import pytest
import ray
import ray.cluster_utils
from cellkeep.ray import AsyncCluster, Cluster

from support.client import PATIENCE, eventually
from support.processes import descendants, is_alive
from support.python_client import ASLEEP, ROOT, until_asleep
from support.session_scenes import use_copies, use_every_part, use_staging

SESSIONS = 100
# No accelerator is looked for, since a TPU's details come from a metadata address.
NODE = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "resources": {"TPU": 0}}
GATED = {"py": "tool.gate(); x", "js": "await tool.gate({}); x"}


def raise_loopback():
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def managers():
    def is_manager(pid):
        try:
            return b"serve\0--stdio" in Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return False

    return {pid for pid in descendants(os.getpid()) if is_manager(pid)}


def a_session_is_as_on_one_machine():
    with pytest.raises(cellkeep.InvalidError, match="memory-mb"), Cluster(memory_mb="x") as cluster:
        cluster.session().run("1")

    with Cluster() as cluster:
        session = cluster.session("a", tools=[cellkeep.Tool(lambda: os.getpid(), name="pid")])
        events = session.events()
        assert session.run("x = 42; tool.pid()").value == str(os.getpid())
        cell = session.run(ASLEEP, timeout=0, cell_id="held", summary="a nap")
        until_asleep(session)
        assert [item.description for item in cluster.status().items] == ["a nap"]
        assert session.output("held").text == "asleep\n"
        with pytest.raises(cellkeep.BusyError):
            session.run("1")
        with pytest.raises(cellkeep.UnknownCellError):
            session.peek("nothing")
        with pytest.raises(cellkeep.SessionConflictError):
            cluster.session("a", timeout=1)

        stopped = session.stop(cell.cell_id)
        assert stopped.state_retained and session.run("x").value == "42"
        assert [notice.cell for notice in session.notices(timeout=0)] == [stopped]
        assert session.peek("held") == stopped and stopped.notice_seq == 1

        session.run(ASLEEP, timeout=0)
        assert [notice.cell.cause for notice in session.close()] == ["shutdown"]
        assert cluster.sessions() == []
    seen = Counter(event.type for event in events)
    assert (seen["cell_start"], seen["cell_end"], seen["notice"]) == (4, 4, 2), seen
    eventually(lambda: not managers(), "the managers' end")


async def a_manager_dies_on_a_living_node():
    async with AsyncCluster() as cluster:
        session = await cluster.session("a")
        runs = [session.run(f"(globalThis.seen ??= []).push({n})", "js") for n in range(20)]
        assert [int(cell.value) for cell in await asyncio.gather(*runs)] == list(range(1, 21))

        events = session.events()
        abandoned = asyncio.create_task(session.run(ASLEEP, cell_id="held"))
        while (await anext(events)).type != "output":
            pass
        abandoned.cancel()
        while (await anext(events)).type != "cell_detached":
            pass
        assert (await cluster.status()).active_count == 1

        (manager,) = managers()
        os.kill(manager, signal.SIGKILL)
        (notice,) = [notice async for notice in session.notices()]
        assert (notice.cell_id, notice.cell.kernel_state) == ("held", "lost")

        again = await session.run("typeof seen", "js", cell_id="held")
        assert (again.value, again.kernel_generation) == ("'undefined'", 2)
        assert "signal 9" in again.kernel_replaced
        assert await session.peek("held") != await session.peek(notice.cell.run_id)
        ends = (event.run_id async for event in events if event.type == "cell_end")
        assert [await anext(ends), await anext(ends)] == [notice.cell.run_id, again.run_id]


def the_sweep_example_runs(address):
    command = [sys.executable, ROOT / "examples/ray_sweep.py"]
    environment = {**os.environ, "RAY_ADDRESS": address}
    said = subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE * 2)
    assert "9 of 9 points; the best rate is 0.5, with loss 0\n" in said, said


def a_node_dies_under_a_hundred_sessions(nodes, doomed):
    opened, at_gate = threading.Event(), []

    def gate():
        at_gate.append(cellkeep.current_call())
        opened.wait(PATIENCE * 4)

    with Cluster() as cluster, ThreadPoolExecutor(4) as threads:
        sessions = {f"s{n}": cluster.session(f"s{n}", tools=[gate]) for n in range(SESSIONS)}
        languages = {name: "py" if n % 4 < 2 else "js" for n, name in enumerate(sessions)}
        homes = cluster.nodes()
        victims = {name for name, node in homes.items() if node == doomed.node_id}
        assert SESSIONS / 4 < len(victims) < SESSIONS * 3 / 4, Counter(homes.values())

        def begin(name):
            session, language = sessions[name], languages[name]
            ended = session.wait(session.run("x = 7", language, timeout=0).cell_id)
            return ended, session.run(GATED[language], language, timeout=0)

        ended, held = zip(*threads.map(begin, sessions), strict=True)
        victim = next(cell for cell in held if cell.session in victims and cell.language == "py")
        waiting = threads.submit(sessions[victim.session].wait, victim.cell_id)
        running = threads.submit(sessions[victim.session].run, GATED["js"], "js")
        eventually(lambda: len(at_gate) == SESSIONS + 1, "every cell at the gate")
        status = cluster.status()
        assert (status.active_count, status.pending_notices) == (SESSIONS, SESSIONS)

        raylet = doomed.all_processes["raylet"][0].process.pid
        (manager,) = managers() & set(descendants(raylet))
        kernels = descendants(manager)
        nodes.remove_node(doomed, allow_graceful=False)

        for cell in (waiting.result(PATIENCE), running.result(PATIENCE)):
            assert (cell.state, cell.cause, cell.kernel_state) == ("failed", "crash", "lost")
        assert sessions[victim.session].stop(victim.cell_id) == waiting.result()
        eventually(lambda: not any(map(is_alive, [manager, *kernels])), "the lost kernels' end")
        assert {call.session for call in at_gate if call.cancelled.is_set()} == victims
        opened.set()

        notices = list(cluster.notices())
        assert [notice.seq for notice in notices] == list(range(1, 2 * SESSIONS + 1))
        told = {notice.cell.run_id: notice.cell for notice in notices}
        assert told.keys() == {cell.run_id for cell in ended + held}
        for cell in ended:
            assert told[cell.run_id] == cell and cell.state == "completed"
        for cell in held:
            outcome = told[cell.run_id]
            expected = (None, "lost") if cell.session in victims else ("7", "kept")
            assert (outcome.value, outcome.kernel_state) == expected, outcome
        assert cluster.status() == cellkeep.Status(active_count=0, pending_notices=0)

        def go_on(before):
            after = sessions[before.session].run(GATED[before.language], before.language)
            if before.session in victims:
                assert after.error.name in ("NameError", "ReferenceError"), after
                assert after.kernel_generation > before.kernel_generation
            else:
                assert (after.value, after.kernel_generation) == ("7", before.kernel_generation)

        list(threads.map(go_on, (told[cell.run_id] for cell in held)))
        assert cluster.nodes() == dict.fromkeys(sessions, nodes.head_node.node_id)
        print(f"{len(notices)} notices:", Counter(cell.kernel_state for cell in told.values()))


def a_save_moves_a_session_to_another_node():
    with Cluster(workspace=":private") as cluster:
        first = cluster.session("first")
        first.run("def answer(): return x\nx = 42")
        first.save("moving.save")
        others = (cluster.session(None, tools=[]) for _ in range(20))
        other = next(it for it in others if cluster.nodes()[it.name] != cluster.nodes()["first"])
        assert other.load("moving.save") == ()
        assert other.run("answer()").value == "42"


def two_nodes(nodes):
    second = nodes.add_node(**NODE)
    nodes.wait_for_nodes()
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2

    a_session_is_as_on_one_machine()
    asyncio.run(a_manager_dies_on_a_living_node())
    with Cluster() as cluster:
        use_copies(cluster)
    a_save_moves_a_session_to_another_node()
    the_sweep_example_runs(nodes.address)
    eventually(lambda: not managers(), "the managers' end")
    a_node_dies_under_a_hundred_sessions(nodes, second)


def values(nodes):
    with Cluster(workspace=str(Path.cwd()), set_env={"WORD": "otter"}) as cluster:
        session, data = cluster.session(None), os.urandom(3 << 20)
        session.upload(data, "local://data")
        assert session.download("local://data") == data
        session.run("word = env('WORD')", inputs={"pair": (1, 10**30)})
        assert [variable.name for variable in session.variables()] == ["pair", "word"]
        assert (session.get("pair"), session.get("word")) == ([1, 10**30], "otter")
        (staged := Path.cwd() / "staged").mkdir()
        use_staging(cluster, staged)


def one_node(nodes):
    use_every_part(Cluster(workspace=str(Path.cwd())))


SCENES = {"one_node": one_node, "two_nodes": two_nodes, "values": values}


def main():
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0", "Start it with ray_driver.play."
    if "--raise-loopback" in sys.argv:
        raise_loopback()
    nodes = ray.cluster_utils.Cluster()
    try:
        nodes.add_node(include_dashboard=False, **NODE)
        ray.init(address=nodes.address)
        SCENES[sys.argv[1]](nodes)
    finally:
        ray.shutdown()
        nodes.shutdown()


if __name__ == "__main__":
    main()
