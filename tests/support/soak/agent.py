"""One caller, who makes random moves in its session and in copies of that."""

import re
from collections import deque

from support.client import PATIENCE, Refusal, eventually
from support.soak import cells
from support.soak.cells import Deed
from support.soak.model import Files, Session
from support.staging import NOTHING, tree

LANGUAGES = {"js": 11, "py": 5, "bash": 4}
# The costly moves are rare, but each comes hundreds of times in 300,000 cells.
MOVES = {
    "compute": 1000,
    "disturb": 25,
    "interrupt": 25,
    "crash": 6,
    "reset": 4,
    "hog": 3,
    "scratch": 10,
    "undo": 20,
    "write": 8,
    "sync": 8,
    "request": 10,
    "fork": 3,
    "save": 1.5,
    "beside": 3,
}
# Each way to disturb a cell, with the ending that it can cause.
WAYS = {
    "stop": ("cancelled", "stop"),
    "hardLimit": ("cancelled", "hardLimit"),
    "timeout": ("failed", "timeout"),
    "drop": ("cancelled", "stop"),
}
CLOSED = "cancelled", "shutdown"
# Cells write the first three, and the host the last.
*FILE_NAMES, HOSTS_FILE = ALL_FILE_NAMES = "a", "b", "c", "host"


class Agent:
    def __init__(self, name, settings, soak, chance):
        self.soak, self.ledger, self.chance = soak, soak.ledger, chance
        self.workspace, self.save_path = soak.folder / name, soak.saves / name
        self.workspace.mkdir()
        self.name, self.is_lasting = name, settings.get("rollback", True)
        self.settings = settings | {"workspace": str(self.workspace)}
        self.client, self.session, self.cell_count = None, None, 0
        self.doing, self.trail = [], deque(maxlen=30)
        # What the save's file may hold.
        self.saved = []

    def call(self, method, session, **params):
        self.trail.append((method, session.name, params))
        answer = self.client.call(method, session=session.name, **params)
        self.trail.append(f"    {answer}"[:1500])
        return answer

    def open(self):
        on_host = tree(self.workspace)
        is_staged = self.settings.get("workspaceMode") == "staged"
        files = Files(dict(on_host), on_host if is_staged else None)
        self.session = Session(self.name, self.settings, files, self.is_lasting)
        self.call("session.open", self.session, settings=self.settings)
        self.probe_all(self.session)

    def close(self):
        assert "recovery" not in self.call("session.close", self.session)
        assert tree(self.workspace) == self.session.files.seen
        self.session = None

    def rehearse(self):
        """Makes every move in every language."""
        for move in MOVES:
            for language in LANGUAGES:
                self.make(move, self.session, language)

    def play(self, weights):
        self.make(self.pick(weights), self.session, self.pick(LANGUAGES))

    def come_to_rest(self):
        """Leaves the same behind every time, so that two counts can be compared."""
        if not self.is_lasting:
            return self.close()
        for language, deeds in cells.LET_GO.items():
            for deed in [*deeds, *[Deed("")] * self.settings.get("undoDepth", 0)]:
                self.run(self.session, language, deed)
            # It uses up any namespaces that the keeper has made ready for a copy.
            self.run(self.session, language, Deed(""), scratch=True)
        self.probe_all(self.session)

    def heap_kib(self):
        return int(self.run(self.session, "js", cells.SHOW_HEAP, scratch=True)["value"]) // 1024

    def recover(self):
        """Takes up the work after the daemon's death."""
        self.doing.clear()
        session, files = self.session, self.session.files
        session.restart()
        for left in self.call("workspace.recoveries", session)["recoveries"]:
            if left["workspace"] == str(self.workspace):
                synced = self.call("workspace.sync", session, recovery=left["folder"])
                assert not synced["conflicts"] + synced["held"] + synced["rejected"]
                self.ledger.count("recovered stages")
        found = tree(self.workspace)
        for name in found.keys() | files.seen.keys():
            assert found.get(name) in {files.seen.get(name), *files.doubts.get(name, ())}, name
        session.files = Files(dict(found), None if files.synced is None else found)
        for name in "fork", "fork.fork", "loaded":
            try:
                self.client.call("session.close", session=f"{self.name}.{name}")
            except Refusal as refusal:
                assert refusal.kind == "unknownSession"

    def resume(self):
        self.probe_all(self.session)
        if len(self.saved) > 1 and self.save_path.exists():
            self.load()

    def pick(self, weights):
        return self.chance.choices(list(weights), list(weights.values()))[0]

    def pick_deed(self, deeds):
        return self.pick({deed: deed.weight for deed in deeds})

    def make(self, move, session, language):
        """A move that does not fit this session or language returns False."""
        self.doing.append(move)
        if language != session.busy or move in ("scratch", "fork", "save"):
            is_made = getattr(self, move)(session, language) is not False
            self.ledger.count(*[f"move {move}"] * is_made)
        self.doing.pop()

    def run(self, session, language, deed, way=None, meanwhile=None, **params):
        """Runs a cell to its end, and judges it. `meanwhile` comes before a stop or a close."""
        endings = {deed.ending, CLOSED if way == "close" else WAYS.get(way)}
        cell_id = self.ledger.expect(endings)
        if not (is_scratch := params.get("scratch", False)):
            session.kernels[language].sent.append(int(cell_id))
        code = cells.STAMP[language].replace("NUMBER", cell_id) + deed.code
        run = {"language": language, "code": code, "cellId": cell_id, **params}
        self.cell_count += 1
        self.ledger.count("cells", f"cells in {language}")
        cell = self.send(session, run, way, meanwhile)
        if "kernelState" not in cell:
            cell = self.ledger.see(self.call("wait", session, cellId=cell_id))
        session.judge(cell, params.get("reset", False), is_scratch)
        if cause := cell.get("cause"):
            self.ledger.count(f"{language} {cause} {cell['kernelState']}")
        if cause not in (None, "error") and way != "close" and language != session.busy:
            self.probe(session, language)
        return cell

    def send(self, session, run, way, meanwhile):
        moment, cell_id = self.chance.uniform(0.0002, 0.01), run["cellId"]

        def start(**limits):
            return self.ledger.see_answer(self.call("run", session, **run, **limits))

        match way:
            case None:
                return start(timeout=0 if self.chance.random() < 0.03 else PATIENCE / 2)
            case "hardLimit":
                return start(hardLimit=moment, timeout=self.chance.choice([0, 30]))
            case "timeout":
                return start(timeout=moment, onTimeout="error")
            case "drop":
                self.trail.append(("run and leave", session.name, run))
                with self.soak.connection() as leaver:
                    leaver.start("run", session=session.name, **run)
                    leaver.call("peek", session=session.name, cellId=cell_id)
                eventually(lambda: self.call("peek", session, cellId=cell_id)["state"] != "running")
            case _:
                cell = start(timeout=self.chance.choice([0, moment]))
                if meanwhile:
                    meanwhile(cell)
        if way == "close":
            waiting = self.client.start("wait", session=session.name, cellId=cell_id)
            self.call("session.close", session)
            return self.ledger.see(waiting.result(PATIENCE))
        second = self.client.start("stop", session=session.name, cellId=cell_id)
        cell = self.call("stop", session, cellId=cell_id)
        assert second.result(PATIENCE) == cell
        return self.ledger.see(cell)

    def probe(self, session, language):
        has_threads = language == "py" and "setup" in session.settings
        self.run(session, language, cells.ASK_THREADS if has_threads else Deed(""))
        self.ledger.count(*["answers of threads"] * has_threads)

    def probe_all(self, session):
        for language in LANGUAGES:
            self.probe(session, language)

    def check_files(self, session, language):
        shown = self.run(session, language, Deed(cells.SHOW_FILES[language]))["output"]
        assert dict(re.findall(r"(?m)^(.+)=(.*)$", shown)) == session.files.seen
        files = self.session.files
        assert tree(self.workspace) == (files.seen if files.synced is None else files.synced)

    def kind_of_files(self):
        return self.chance.choice(
            ["shared", "own" if self.settings["sandbox"] == "strict" else "shared"]
        )

    def compute(self, session, language):
        self.run(session, language, self.pick_deed(cells.ENDING[language]))

    def disturb(self, session, language):
        """Races a stop against the cell's own end."""
        deed = self.pick_deed(cells.ENDING[language])
        self.run(session, language, deed, self.chance.choice(list(WAYS)))

    def interrupt(self, session, language):
        deed = self.pick_deed(cells.ENDLESS[language])
        self.run(session, language, deed, self.chance.choice(list(WAYS)))

    def crash(self, session, language):
        if language not in cells.FATAL:
            return False
        deed = self.pick_deed(cells.FATAL[language])
        self.run(session, language, deed)
        if self.chance.random() < 0.3:
            self.run(session, language, deed, "stop")

    def reset(self, session, language):
        if session.is_lasting:
            return False
        way = self.chance.choice([None, "stop"])
        self.run(session, language, self.pick_deed(cells.ENDING[language]), way, reset=True)

    def hog(self, session, language):
        """WebAssembly's memory never shrinks, so a lasting kernel leaves this to a copy."""
        if language != "js":
            return False
        way = self.chance.choice([None, "stop"])
        self.run(session, language, cells.HOG, way, scratch=session.is_lasting)

    def scratch(self, session, language):
        files, way = self.kind_of_files(), None
        deed = self.pick_deed(cells.ENDING[language])
        match self.chance.randrange(5):
            case 0:
                deed, way = self.pick_deed(cells.ENDLESS[language]), self.chance.choice(list(WAYS))
            case 1 if language in cells.FATAL:
                deed = self.pick_deed(cells.FATAL[language])
            case 2 if files == "own":
                deed = Deed(cells.WRITE[language].replace("NAME", "a"))
            case 3 if language == "py" and "setup" in session.settings:
                deed = cells.ASK_THREADS
        self.run(session, language, deed, way, scratch=True, files=files)

    def undo(self, session, language):
        kernel = session.kernels[language]
        if not kernel.steps:
            return False
        for _ in range(self.chance.randint(1, len(kernel.steps))):
            cell_id, kernel.stamps = kernel.steps.pop()
            assert self.call("undo", session, language=language)["cellId"] == cell_id
        self.probe(session, language)

    def write(self, session, language):
        files, name = session.files, self.chance.choice(FILE_NAMES)
        text = None if name in files.seen and self.chance.random() < 0.3 else self.fresh_text()
        code = cells.REMOVE[language] if text is None else cells.WRITE[language]
        files.doubts = {name: {text, ""}}
        self.run(session, language, Deed(code.replace("NAME", name).replace("TEXT", text or "")))
        seen = files.seen | {name: text}
        files.seen = {name: it for name, it in seen.items() if it is not None}
        files.doubts = {}
        self.check_files(
            session, self.chance.choice([it for it in LANGUAGES if it != session.busy])
        )

    def fresh_text(self):
        return f"t{self.chance.getrandbits(48)}"

    def sync(self, session, language):
        """Or a discard. The host has a file of its own, which it edits before some syncs."""
        if (files := session.files).synced is None:
            return False
        self.write(session, language)
        if self.chance.random() < 0.2:
            files.doubts = {name: {files.synced.get(name)} for name in FILE_NAMES}
            self.call("workspace.discard", session)
            files.seen, files.doubts = dict(files.synced), {}
        else:
            written = sorted(name for name, _ in files.seen.items() - files.synced.items())
            deleted = sorted(files.synced.keys() - files.seen.keys())
            if self.chance.random() < 0.3:
                files.seen[HOSTS_FILE] = self.fresh_text()
                (self.workspace / HOSTS_FILE).write_text(files.seen[HOSTS_FILE])
            synced = self.call("workspace.sync", session)
            assert synced == NOTHING | {"written": written, "deleted": deleted}
            files.synced = dict(files.seen)
        self.check_files(session, language)

    def request(self, session, language):
        """A whole one, and then one that is stopped halfway or at any moment."""
        if language not in cells.REQUESTS:
            return False
        site, token = self.soak.site, self.fresh_text()
        code = self.chance.choice(cells.REQUESTS[language]).replace("HOST", site.host)
        whole = Deed(code.replace("PATH", token))
        assert f"half/{token}" in self.run(session, language, whole)["output"].replace("\n", "")
        if self.chance.random() < 0.5:
            return self.run(session, language, whole, self.chance.choice(list(WAYS)))
        stalled = Deed(code.replace("PATH", f"stall/{token}"), None)
        self.run(
            session, language, stalled, "stop", lambda it: self.client.until_output(it, "half")
        )
        eventually(lambda: f"/stall/{token}" not in site.open_paths, "a stopped request's end")
        self.ledger.count(f"{language} requests stopped halfway")

    def fork(self, session, language):
        kind = self.kind_of_files()
        files = session.files if kind == "shared" else Files(dict(session.files.seen))
        fork = Session(f"{session.name}.fork", session.settings, files)
        fork.take(session.stamps)
        self.call("session.fork", session, files=kind, **{"as": fork.name})
        self.ledger.count(f"forks with {kind} files")
        moves = {"compute": 4, "interrupt": 2, "crash": 2, "write": 2, "request": 0.5}
        moves |= {
            "scratch": 1,
            "undo": 1,
            "hog": 0.3,
            "reset": 0.3,
            "fork": session is self.session,
        }
        for _ in range(self.chance.randrange(5)):
            self.make(self.pick(moves), fork, self.chance.choice([language, *LANGUAGES]))
            self.make("compute", session, language)
        if self.chance.random() < 0.3:
            self.call("session.restore", fork, **{"from": session.name})
            fork.take(session.stamps)
            files.seen = dict(session.files.seen)
            self.check_files(fork, language)
            self.ledger.count("restores")
        self.probe(fork, language)
        if self.chance.random() < 0.3:
            self.run(fork, language, cells.ASLEEP[language], "close")
        else:
            self.call("session.close", fork)

    def save(self, session, language):
        self.saved.append(session.stamps)
        assert self.call("session.save", session, path=str(self.save_path))["skipped"] == []
        self.saved = self.saved[-1:]
        self.load()

    def load(self):
        settings = self.settings | {"workspace": ":private", "workspaceMode": "direct"}
        loaded = Session(f"{self.name}.loaded", settings, Files({}))
        loaded.take({it: set().union(*(save[it] for save in self.saved)) for it in LANGUAGES})
        opened = self.call(
            "session.open", loaded, settings=settings, **{"from": str(self.save_path)}
        )
        assert opened["skipped"] == []
        self.probe_all(loaded)
        self.call("session.close", loaded)

    def beside(self, session, language):
        """Copies a kernel while a detached cell holds it."""
        if not session.settings.get("rollback", True):
            return False

        def meanwhile(cell):
            session.busy = language
            self.make(self.pick({"scratch": 6, "fork": 3, "save": 1}), session, language)
            session.busy = None

        self.stop_sleeper(session, language, meanwhile)

    def stop_sleeper(self, session, language, meanwhile=None):
        self.run(session, language, cells.ASLEEP[language], "stop", meanwhile)
