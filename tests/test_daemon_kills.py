"""Kills a busy daemon at random moments, and holds it to all that its callers were told."""

import contextlib
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.client import PATIENCE
from support.daemon import ASLEEP

KILLS = 100
SEED = int(os.environ.get("CELLKEEP_TEST_SEED", 1))
WORKERS = [("a", "js"), ("b", "js"), ("c", "js"), ("c", "py")]


class Ledger:
    """What callers have seen, over all of the daemon's lives."""

    def __init__(self):
        self.detached, self.endings, self.notices = set(), {}, {}
        self.ack_sent, self.ack_answered = set(), set()
        self.generations, self.generations_before = Counter(), Counter()
        self.seq_before = 0

    def see_cell(self, cell):
        run_id = cell["runId"]
        if cell["state"] == "detached":
            self.detached.add(run_id)
        elif cell["state"] != "running":
            ending = cell["state"], cell.get("cause")
            assert self.endings.setdefault(run_id, ending) == ending

    def see_new_cell(self, cell):
        self.see_cell(cell)
        if generation := cell.get("kernelGeneration"):
            kernel = cell["session"], cell["language"]
            assert generation >= self.generations[kernel]
            assert generation > self.generations_before[kernel]
            self.generations[kernel] = generation
        assert cell.get("noticeSeq", self.seq_before + 1) > self.seq_before

    def see_notices(self, notices):
        seqs = [notice["seq"] for notice in notices]
        assert seqs == sorted(set(seqs))
        for notice in notices:
            assert self.notices.setdefault(notice["seq"], notice) == notice
            self.see_cell(notice["cell"])

    def audit(self, client):
        """Of a daemon that has just started."""
        pending = client.call("notices", all=True)["notices"]
        self.see_notices(pending)
        seqs = {notice["seq"] for notice in pending}
        assert not seqs & self.ack_answered
        assert self.notices.keys() - self.ack_sent <= seqs
        assert sorted(self.notices) == list(range(1, len(self.notices) + 1))
        per_cell = Counter(notice["cellId"] for notice in self.notices.values())
        assert self.detached <= per_cell.keys()
        assert set(per_cell.values()) <= {1}
        status = client.call("status", all=True)
        assert (status["activeCount"], status["pendingNotices"]) == (0, len(pending))
        self.seq_before, self.generations_before = len(self.notices), self.generations.copy()


def work(client, ledger, chance, session, language):
    while True:
        step = chance.choice(["quick", "quick", "stop", "stop", "foreground", "close"])
        run = {"session": session, "language": language, "reset": chance.random() < 0.2}
        if step == "foreground":
            ledger.see_new_cell(client.call("run", **run, code="1", timeout=PATIENCE))
            continue
        cell = client.call(
            "run", **run, code="2" if step == "quick" else ASLEEP[language], timeout=0
        )
        ledger.see_new_cell(cell)
        time.sleep(chance.uniform(0, 0.01))
        if step == "close" and session != "c":
            ledger.see_notices(client.call("session.close", session=session)["notices"])
            continue
        ended = client.start("wait" if step == "quick" else "stop", cellId=cell["runId"])
        ledger.see_new_cell(client.call("peek", cellId=cell["runId"]))
        ledger.see_new_cell(ended.result(PATIENCE))


def poll(client, ledger, chance):
    after = 0
    while True:
        notices = client.call("notices", all=True, after=after, wait=PATIENCE)["notices"]
        ledger.see_notices(notices)
        after = notices[-1]["seq"]
        seqs = [notice["seq"] for notice in notices if chance.random() < 0.7]
        ledger.ack_sent.update(seqs)
        client.call("ack", seqs=seqs)
        ledger.ack_answered.update(seqs)


def until_killed(caller, *arguments):
    with contextlib.suppress(EOFError, ConnectionError):
        caller(*arguments)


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
        ledger.audit(client)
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
                    after=ledger.seq_before + chance.randrange(6),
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
    ledger.audit(cli.connect())
    causes = Counter(notice["cell"].get("cause") for notice in ledger.notices.values())
    print(f"seed {SEED}: {len(ledger.notices)} notices, by cause {dict(causes)}")
    assert causes.keys() == {None, "stop", "shutdown", "crash"}
    assert len(ledger.notices) > KILLS
