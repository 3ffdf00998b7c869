"""All that callers were told of cells and notices, over all of a daemon's lives.

An audit checks the cells since the last one and then forgets them, so its size is bounded.
"""

import itertools
import threading
from collections import Counter
from dataclasses import dataclass, field

from support.client import Client

DAEMON_DIED = "DaemonDied"


@dataclass
class Entry:
    # The pairs of state and cause that what was done to it can explain.
    endings: set
    # What was first said of each thing. Nobody may be told otherwise later.
    facts: dict = field(default_factory=dict)
    events: Counter = field(default_factory=Counter)
    has_notice: bool = False

    def agree(self, source, **facts):
        for name, fact in facts.items():
            assert self.facts.setdefault(name, fact) == fact, (name, self, source)


class Ledger:
    def __init__(self):
        self.entries, self.numbers, self.lock = {}, itertools.count(1), threading.Lock()
        self.last_seq, self.unacknowledged, self.ack_sent = 0, {}, set()
        self.generations, self.generations_before = Counter(), Counter()
        self.totals = Counter()

    def count(self, *names):
        with self.lock:
            self.totals.update(names)

    def expect(self, endings):
        """The id for a cell that is about to be sent."""
        cell_id = str(next(self.numbers))
        self.entries[cell_id] = Entry(set(endings))
        return cell_id

    def see_answer(self, cell):
        """That of `run`."""
        self.entries[cell["cellId"]].agree(cell, detached=cell["state"] == "detached")
        if generation := cell.get("kernelGeneration"):
            kernel = cell["session"], cell["language"]
            assert generation >= self.generations[kernel], cell
            assert generation > self.generations_before[kernel], cell
            self.generations[kernel] = generation
        return self.see(cell)

    def see(self, cell):
        entry = self.entries.get(cell["cellId"])
        assert entry, f"news of a cell that was accounted for long ago: {cell}"
        entry.agree(cell, runId=cell["runId"])
        ending = cell["state"], cell.get("cause")
        if cell["state"] == "detached":
            entry.agree(cell, detached=True)
        elif cell["state"] != "running":
            entry.agree(cell, ending=ending)
            if cell.get("error", {}).get("name") == DAEMON_DIED:
                entry.agree(cell, wasCutOff=True, ending=("failed", "crash"), verdict="lost")
            else:
                assert ending in entry.endings, (entry, cell)
        if "kernelState" in cell:
            entry.agree(cell, verdict=cell["kernelState"], seq=cell.get("noticeSeq"))
        return cell

    def see_notices(self, notices):
        """They must come from one reader, in the order in which it got them."""
        for notice in notices:
            seq, cell = notice["seq"], notice["cell"]
            if seq <= self.last_seq:
                assert self.unacknowledged.get(seq) == notice, "it changed, or was acknowledged"
                continue
            assert seq == self.last_seq + 1, notice
            entry = self.entries[self.see(cell)["cellId"]]
            assert not entry.has_notice, notice
            entry.agree(notice, detached=True, seq=seq, verdict=cell["kernelState"])
            entry.has_notice, self.last_seq, self.unacknowledged[seq] = True, seq, notice
            cause = "the daemon's death" if "wasCutOff" in entry.facts else cell.get("cause")
            self.count("notices", f"notices of {cause or 'completion'}")

    def collect(self, client, chance, wait):
        """Reads the new notices, and acknowledges most of those that are pending."""
        self.see_notices(
            client.call("notices", all=True, after=self.last_seq, wait=wait)["notices"]
        )
        self.acknowledge(client, [seq for seq in self.unacknowledged if chance.random() < 0.7])

    def acknowledge(self, client, seqs):
        self.ack_sent.update(seqs)
        client.call("ack", seqs=seqs)
        for seq in seqs:
            del self.unacknowledged[seq]
        self.ack_sent.difference_update(seqs)

    def audit(self, client, events=(), was_killed=False):
        """No cell may be live. `events` are those since the last audit."""
        pending = client.call("notices", all=True)["notices"]
        self.see_notices(pending)
        missing = self.unacknowledged.keys() - {notice["seq"] for notice in pending}
        assert missing <= self.ack_sent, f"lost notices: {missing - self.ack_sent}"
        self.unacknowledged, self.ack_sent = {it["seq"]: it for it in pending}, set()
        status = client.call("status", all=True)
        assert (status["activeCount"], status["pendingNotices"]) == (0, len(pending))
        for kind, cell in events:
            self.entries[self.see(cell)["cellId"]].events[kind] += 1
        for entry in self.entries.values():
            is_owed = entry.facts.get("detached", False)
            assert entry.has_notice == is_owed, entry
            due = Counter(cell_detached=is_owed, cell_end=1, notice=is_owed)
            assert entry.events <= due if was_killed else entry.events == due, entry
            assert was_killed or "wasCutOff" not in entry.facts, entry
        self.entries = {}
        if was_killed:
            self.generations_before = self.generations.copy()


class Watcher(Client):
    """Keeps of the events only what an audit needs."""

    def subscribe(self, ledger):
        self.ledger, self.seen = ledger, []
        self.call("subscribe", all=True)

    def take_events(self):
        taken, self.seen = self.seen, []
        return taken

    def _take(self, message):
        event = message.get("params", {})
        match kind := event.get("type"):
            case None:
                super()._take(message)
            case "cell_detached":
                self.seen.append((kind, event | {"state": "detached"}))
            case "cell_end" | "notice":
                self.seen.append((kind, event.get("notice", event)["cell"] | {"output": None}))
            case "network":
                self.ledger.count("connections through the gateway")
