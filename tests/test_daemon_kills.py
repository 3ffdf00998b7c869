"""Kills a busy daemon at random moments, and holds it to all that its callers were told."""

import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import PATIENCE
from support.daemon import ASLEEP
from support.soak import census
from support.soak.agent import CLOSED, MOVES, WAYS
from support.soak.cells import COMPLETED
from support.soak.ledger import Ledger
from support.soak.run import SEED, Soak, until_killed

KILLS = 100
MIXED_KILLS = int(os.environ.get("CELLKEEP_SOAK_KILLS", 5))
WORKERS = [("a", "js"), ("b", "js"), ("c", "js"), ("c", "py")]
# A life is short, so the rare moves must come more often than in the soak.
EVEN_MOVES = {move: weight**0.5 for move, weight in MOVES.items()}


def work(client, ledger, chance, session, language):
    def run(code, endings, timeout):
        params = {"session": session, "language": language, "reset": chance.random() < 0.2}
        cell = client.call(
            "run", **params, code=code, cellId=ledger.expect(endings), timeout=timeout
        )
        return ledger.see_answer(cell)

    while True:
        step = chance.choice(["quick", "quick", "stop", "stop", "foreground", "close"])
        if step == "foreground":
            run("1", [COMPLETED], PATIENCE)
            continue
        closes = step == "close" and session != "c"
        if step == "quick":
            cell = run("2", [COMPLETED], 0)
        else:
            cell = run(ASLEEP[language], [CLOSED if closes else WAYS["stop"]], 0)
        time.sleep(chance.uniform(0, 0.01))
        if closes:
            for notice in client.call("session.close", session=session)["notices"]:
                if notice["cellId"] == cell["cellId"]:
                    ledger.see(notice["cell"])
            continue
        ended = client.start("wait" if step == "quick" else "stop", cellId=cell["runId"])
        ledger.see(client.call("peek", cellId=cell["runId"]))
        ledger.see(ended.result(PATIENCE))


def poll(client, ledger, chance):
    while True:
        ledger.collect(client, chance, PATIENCE)


@pytest.mark.slow
def test_a_hundred_kills_lose_and_renumber_no_notice(cli):
    chance, ledger = random.Random(SEED), Ledger()
    cli.eval("1", "-l", "js")
    cli.run("shutdown")
    for _ in range(KILLS):
        if chance.random() < 0.3:
            # One more, while it recovers from the last.
            starting = cli.start("serve")
            time.sleep(chance.uniform(0, 0.04))
            starting.kill()
            starting.communicate()
        daemon = cli.serve()
        client = cli.connect()
        ledger.audit(client, was_killed=True)
        seq_before = ledger.last_seq
        with ThreadPoolExecutor(len(WORKERS) + 1) as pool:
            callers = [
                pool.submit(
                    until_killed, caller, client, ledger, random.Random(chance.random()), *rest
                )
                for caller, *rest in [(poll,), *((work, *worker) for worker in WORKERS)]
            ]
            try:
                # However slow the machine is, most lives get as far as new notices.
                client.call(
                    "notices",
                    all=True,
                    after=seq_before + chance.randrange(6),
                    wait=chance.choice([0, 5, 5]),
                )
                time.sleep(chance.uniform(0, 0.15))
            finally:
                daemon.kill()
        for caller in callers:
            caller.result()
        logged = daemon.communicate()[1].splitlines()
        assert [line for line in logged if " WARN cell: run=" not in line] == []
        client.socket.close()
    cli.serve()
    ledger.audit(cli.connect(), was_killed=True)
    print(f"seed {SEED}: {dict(ledger.totals)}")
    for cause in "completion", "stop", "shutdown", "the daemon's death":
        assert ledger.totals[f"notices of {cause}"]
    assert ledger.last_seq > KILLS


@pytest.mark.timeout(600 + MIXED_KILLS * 60)
@pytest.mark.slow
@pytest.mark.namespaces
def test_kills_in_mixed_work_lose_no_notice_and_leave_nothing(cli, tmp_path):
    def play(agent):
        agent.resume()
        while not soak.is_over:
            agent.play(EVEN_MOVES)

    def files_left():
        # A background save stays until its session is closed.
        return {it for it in soak.files() if not re.fullmatch(r"saved/staged(/\w+)?", it)}

    with Soak(cli, tmp_path, persists=["staged"]) as soak:
        totals = soak.ledger.totals
        soak.start_daemon()
        # The detach is stored after the session's settings, so those outlast the first kill.
        soak.work(lambda agent: (agent.open(), agent.stop_sleeper(agent.session, "js")))
        for kill in range(1, MIXED_KILLS + 1):
            goal = totals["cells"] + soak.chance.randrange(150)
            soak.work(play, should_kill=lambda goal=goal: totals["cells"] >= goal)
            soak.restart_daemon()
            soak.until_none(files_left, "the old daemon's files")
            soak.until_none(lambda: set(soak.site.open_paths), "the old daemon's requests")
            assert soak.family.members() == [soak.daemon.pid]
            assert not census.mounts_on_host([cli.state_dir, tmp_path])
            if kill % 10 == 0:
                soak.report(kill, "kills,", totals["notices"], "notices")
        soak.work(lambda agent: (agent.resume(), agent.close()))
        soak.audit()
        soak.until_none(soak.files, "files after the close")
        soak.shut_down()
        assert totals["kills"] == MIXED_KILLS
