"""Sessions and their copies, in words that are the same for every language."""

import itertools

import pytest

from support.client import PATIENCE, Refusal

# How each language sets `x`, shows it, never ends, and can be ended only by a kill.
LANGUAGES = {
    "py": {
        "set": "x = {}",
        "show": "print(globals().get('x'))",
        "hang": "print('asleep'); import time; time.sleep(600)",
        "crash": "import ctypes; ctypes.string_at(0)",
    },
    "js": {
        "set": "var x = {}",
        "show": "print(globalThis.x ?? 'None')",
        "hang": "print('asleep'); await new Promise(wake => setTimeout(wake, 600_000))",
    },
    "bash": {
        "set": "x={}",
        "show": "echo ${x-None}",
        "hang": "echo asleep; sleep 600",
        "crash": "kill -SEGV $BASHPID",
    },
}
NAMES = itertools.count()


class Handle:
    def __init__(self, manager, name=None, language="py"):
        self.manager, self.name, self.language = manager, name or f"copy{next(NAMES)}", language
        self.words, self.note = LANGUAGES[language], None

    def call(self, method, **params):
        return self.manager.call(method, session=self.name, **params)

    def run(self, code, **params):
        usual = {"language": self.language, "timeout": PATIENCE - 10}
        return self.call("run", code=code, **usual | params)

    def ok(self, code, **params):
        """Its value, or else its output."""
        cell = self.run(code, **params)
        assert cell["state"] == "completed", cell
        return cell.get("value", cell["output"].strip())

    def set(self, number, **params):
        self.ok(self.words["set"].format(number), **params)

    def get(self, **params):
        shown = self.ok(self.words["show"], **params)
        return None if shown == "None" else int(shown)

    def hang(self, before="", **params):
        cell = self.run(f"{before}\n{self.words['hang']}", timeout=0, **params)
        return self.manager.until_output(cell, "asleep")

    def stop(self, cell):
        return self.call("stop", cellId=cell["runId"])

    def fork(self, **params):
        fork = Handle(self.manager, language=self.language)
        answer = self.call("session.fork", **{"as": fork.name}, **params)
        assert answer["session"] == fork.name
        fork.note = answer.get("note")
        return fork

    def restore(self, source):
        return self.call("session.restore", **{"from": source.name})

    def undo(self):
        return self.call("undo", language=self.language)

    def close(self):
        return self.call("session.close")


def opened(manager, language="py", tools=None, **settings):
    session = Handle(manager, language=language)
    manager.open(session.name, tools, **settings)
    return session


def refused(kind, words, call, *arguments, **params):
    with pytest.raises(Refusal, match=words) as caught:
        call(*arguments, **params)
    assert caught.value.kind == kind, caught.value
