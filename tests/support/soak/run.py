"""A daemon with four agents, a reader of notices and a subscriber."""

import contextlib
import os
import random
import re
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

from support.client import PATIENCE, Refusal
from support.soak import census
from support.soak.agent import ALL_FILE_NAMES, Agent
from support.soak.cells import START_THREADS
from support.soak.ledger import Ledger, Watcher
from support.soak.site import Site

SEED = int(os.environ.get("CELLKEEP_TEST_SEED", 1))
THREADS, STAGED = {"setup": {"py": START_THREADS}}, {"workspaceMode": "staged"}
# Each agent's share of the cells, and its settings.
AGENTS = {
    "threaded": (0.3, {"sandbox": "strict", **THREADS}),
    "staged": (0.3, {"sandbox": "strict", **STAGED}),
    "undoing": (0.15, {"sandbox": "basic", "undoDepth": 2, **THREADS, **STAGED}),
    # It has no rollback, so that state is really lost too. The others are never reset.
    "frail": (0.25, {"sandbox": "strict", "rollback": False}),
}
# What the state folder has without any session.
FIXTURES = re.compile(
    r"cellkeep\.(sock|started|db(-wal|-shm|\.lock|\.reserve)?)|egress\.log(\.1)?"
    r"|once-writable(/.*)?|spill|staged|saved|tmp"
)
# The model judges a stage's few files. An overlay keeps one whiteout, from its first deletion on.
PASSING = re.compile(rf"staged/[^/]+/(files/({'|'.join(ALL_FILE_NAMES)})|work/work/#\w+)")


def until_killed(caller, *arguments):
    with contextlib.suppress(EOFError, ConnectionError):
        caller(*arguments)


class Soak:
    def __init__(self, cli, folder, persists=()):
        self.cli, self.folder, self.saves = cli, folder, folder / "saves"
        self.saves.mkdir()
        self.chance, self.ledger = random.Random(SEED), Ledger()
        self.family, self.site = census.Family(), Site()
        self.log, self.complaints, self.began = deque(maxlen=20), [], time.monotonic()
        usual = {"interruptGrace": 0.03, "memoryMb": 64, "allowHosts": [self.site.host]}
        self.agents = [
            Agent(name, usual | own | {"persist": name in persists}, self, self.fresh_chance())
            for name, (_, own) in AGENTS.items()
        ]

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.family.close()
        self.site.shutdown()
        self.site.server_close()
        if kind:
            print("The daemon's last lines:", *self.log, sep="\n")
        print(*(f"{count:8} {it}" for it, count in sorted(self.ledger.totals.items())), sep="\n")

    def fresh_chance(self):
        return random.Random(self.chance.random())

    def report(self, *words):
        seconds, cells = time.monotonic() - self.began, self.ledger.totals["cells"]
        print(f"seed {SEED}, {seconds:.0f} s, {cells} cells:", *words, flush=True)

    def start_daemon(self):
        self.daemon = self.cli.serve()
        self.log_reader = threading.Thread(target=self.read_log, args=(self.daemon,), daemon=True)
        self.log_reader.start()
        self.client, self.watcher = self.cli.connect(), Watcher.connect(self.cli.socket)
        self.watcher.subscribe(self.ledger)
        for agent in self.agents:
            agent.client = self.cli.connect()

    def read_log(self, daemon):
        with daemon.stdout, daemon.stderr:
            for line in daemon.stderr:
                self.log.append(line.rstrip())
                if not re.search(r" WARN cell: run=| INFO process \d+ has shut down", line):
                    self.complaints.append(line)

    @contextlib.contextmanager
    def connection(self):
        client = self.cli.connect()
        try:
            yield client
        finally:
            client.disconnect()

    def work(self, job, should_kill=None):
        """Has each agent do `job`, until all are done or the daemon is killed."""
        self.is_over = False

        def do(agent):
            try:
                until_killed(job, agent) if should_kill else job(agent)
            except BaseException:
                self.is_over = True
                print(f"{agent.name} failed in {agent.doing}, after:", *agent.trail, sep="\n")
                raise

        def poll(chance):
            while not self.is_over:
                self.ledger.collect(self.client, chance, wait=0.2)

        with ThreadPoolExecutor(len(self.agents) + 1) as pool:
            poller = pool.submit(until_killed, poll, self.fresh_chance())
            workers = [pool.submit(do, agent) for agent in self.agents]
            try:
                while not (self.is_over or poller.done() or all(it.done() for it in workers)):
                    if should_kill and should_kill():
                        self.kill_daemon()
                        break
                    time.sleep(0.005 if should_kill else 0.1)
            finally:
                self.is_over = True
        for caller in *workers, poller:
            caller.result()

    def kill_daemon(self):
        assert self.daemon.poll() is None, "the daemon died by itself"
        moves = {move for agent in self.agents for move in agent.doing}
        self.daemon.kill()
        self.daemon.wait(PATIENCE)
        self.ledger.count("kills", *(f"kills during {move}" for move in moves))

    def restart_daemon(self):
        """The new daemon starts at once, while the old one's processes may still be ending."""
        events = self.watcher.take_events()
        for client in self.client, self.watcher, *(agent.client for agent in self.agents):
            client.disconnect()
        self.start_daemon()
        self.ledger.audit(self.client, events, was_killed=True)
        self.until_none(lambda: self.family.orphans(self.daemon.pid), "the old daemon's processes")
        for agent in self.agents:
            agent.recover()

    def audit(self):
        self.watcher.call("status")
        self.ledger.audit(self.client, self.watcher.take_events())
        self.ledger.acknowledge(self.client, list(self.ledger.unacknowledged))

    def until_none(self, look, what):
        """Much is cleared away in the background, after the answer."""
        began = time.monotonic()
        while (left := look()) and (waited := time.monotonic() - began) < PATIENCE:
            time.sleep(0.01 + waited / 4)
        assert not left, f"{what}: {left}"
        assert not self.complaints

    def count(self):
        found = census.count_at_rest(
            self.family, self.daemon.pid, [self.cli.state_dir, self.folder]
        )
        found["requests", "open at the server"] = len(self.site.open_paths)
        paths = (path for path in self.files() if not PASSING.fullmatch(path))
        return found + Counter(("files", path.partition("/")[0]) for path in paths)

    def files(self):
        """Those that sessions account for: in the state folder, and beside the saves."""
        found = {it for it in census.paths_in(self.cli.state_dir) if not FIXTURES.fullmatch(it)}
        found -= {it for it in found if it.startswith("spill/") and self.is_remembered(it)}
        # The daemon has one folder for its sessions' temporary ones.
        found -= set(sorted(it for it in found if re.fullmatch(r"tmp/[^/]+", it))[:1])
        return found | {f"saves/{it}" for it in census.paths_in(self.saves) - AGENTS.keys()}

    def is_remembered(self, spill):
        try:
            cell = self.client.call("peek", cellId=spill.removeprefix("spill/").partition(".")[0])
        except Refusal:
            return False
        return "truncated" in cell

    def shut_down(self):
        self.client.call("shutdown")
        assert self.daemon.wait(PATIENCE) == 0
        self.until_none(lambda: self.family.orphans(None), "processes after the shutdown")
        self.log_reader.join(PATIENCE)
        assert not self.complaints
