"""A seeded soak of one daemon, against a model. CELLKEEP_SOAK_CELLS sets its length.

Memory is judged in three sessions that are never reset. A JavaScript hog leaves its kernel's memory
grown, up to `memoryMb`, which would hide a leak. So hogs run only in their copies and in a fourth
session. Those are closed before each count, and must have given all of it back.
"""

import os
from collections import Counter

import pytest
from support.soak import census
from support.soak.agent import MOVES, Agent
from support.soak.run import AGENTS, Soak

CELLS = int(os.environ.get("CELLKEEP_SOAK_CELLS", 2000))
# A phase's cells are all that the test remembers.
PHASES = max(2, CELLS // 10_000)
IDLE_POOL_THREADS = 32
# How far memory may wander, in KiB, however long the run is. Each new peak of threads costs
# `malloc` an arena and a stack, which it keeps.
DAEMON_SLACK, PROCESS_SLACK, HEAP_SLACK = 16 * 1024, 2 * 1024, 128


def excess(found, allowed):
    return found - allowed - Counter({("pool threads", "the daemon"): IDLE_POOL_THREADS})


def play_phase(soak):
    def play(agent):
        goal = agent.cell_count + AGENTS[agent.name][0] * CELLS / PHASES
        if not agent.session:
            agent.open()
        while agent.cell_count < goal and not soak.is_over:
            agent.play(MOVES)

    soak.work(play)


def even_out_the_spare(soak):
    """The spare keeper has the namespaces that the last Python kernel needed, or none."""
    soak.work(lambda agent: agent.is_lasting or (agent.open(), agent.close()))


def rest(soak):
    soak.work(Agent.come_to_rest)
    even_out_the_spare(soak)
    heaps = {f"{it.name}'s heap": it.heap_kib() for it in soak.agents if it.is_lasting}
    soak.audit()
    return soak.count(), census.memory_kib(soak.family, soak.daemon.pid) + Counter(heaps)


@pytest.mark.timeout(600 + CELLS // 5)
@pytest.mark.slow
@pytest.mark.root
@pytest.mark.namespaces
def test_every_cell_is_accounted_for_and_nothing_grows(cli, tmp_path):
    with Soak(cli, tmp_path) as soak:
        soak.start_daemon()
        # Zygotes and the gateway's thread outlast the sessions that they were started for.
        soak.work(lambda agent: (agent.open(), agent.request(agent.session, "js"), agent.close()))
        even_out_the_spare(soak)
        without_sessions = soak.count()
        soak.report("without sessions", dict(without_sessions))
        soak.work(lambda agent: (agent.open(), agent.rehearse()))
        with_sessions, memory = rest(soak)
        soak.report("with sessions", dict(with_sessions), "KiB", dict(memory))
        memories = [memory]

        for _ in range(PHASES):
            play_phase(soak)
            memories.append(rest(soak)[1])
            soak.report("KiB", dict(memories[-1]))
            soak.until_none(lambda: excess(soak.count(), with_sessions), "more than at first")

        soak.work(lambda agent: agent.session and agent.close())
        even_out_the_spare(soak)
        soak.until_none(soak.files, "files after the close")
        soak.until_none(lambda: excess(soak.count(), without_sessions), "left after the close")
        soak.audit()
        soak.shut_down()

        # The first fifth fills what is bounded, such as each session's last 1,000 cells.
        for holder, early in memories[max(1, PHASES // 5)].items():
            slack = HEAP_SLACK if holder.endswith("heap") else PROCESS_SLACK
            slack = DAEMON_SLACK if holder == "the daemon" else slack
            assert memories[-1][holder] <= early + slack, [it[holder] for it in memories]
        totals = soak.ledger.totals
        assert totals["cells"] >= CELLS
        assert all(totals[f"move {move}"] > CELLS // 1500 for move in MOVES)
        assert totals["py crash rolledBack"] and totals["py crash lost"] and totals["js stop kept"]
