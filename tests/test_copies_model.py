"""Random runs, forks, restores, undos, crashes and closes, against a model of what they leave."""

import os
import random
from dataclasses import dataclass, field

import pytest
from support.copies import LANGUAGES, Handle, opened, refused

STEPS = int(os.environ.get("CELLKEEP_TEST_STEPS", 80))
UNDO_DEPTH = 2
FILES = "for name in a b c; do printf '%s,' \"$(cat $name 2>/dev/null)\"; done"


@dataclass(eq=False)
class Model:
    handle: Handle
    files: dict
    has_own_files: bool = False
    variables: dict = field(default_factory=dict)
    # By language: the values that undo would bring back.
    steps: dict = field(default_factory=dict)
    depth: int = 0

    def speaking(self, language):
        return Handle(self.handle.manager, self.handle.name, language)

    def remember(self, language):
        earlier = [*self.steps.get(language, []), self.variables.get(language)]
        self.steps[language] = earlier[-UNDO_DEPTH:]

    def check(self):
        """Scratch cells look without becoming steps to undo."""
        seen = {it: self.speaking(it).get(scratch=True) for it in LANGUAGES}
        assert seen == {it: self.variables.get(it) for it in LANGUAGES}
        files = self.handle.ok(FILES, language="bash", scratch=True)
        assert files == "".join(f"{self.files.get(name, '')}," for name in "abc")


class Play:
    def __init__(self, first, seed, kinds_of_files):
        self.family, self.dice, self.kinds_of_files = [first], random.Random(seed), kinds_of_files

    def run(self, model, language, number):
        model.speaking(language).set(number)
        model.remember(language)
        model.variables[language] = number

    def write(self, model, language, number):
        name, removes = self.dice.choice("abc"), self.dice.random() < 0.3
        files = self.dice.choice([None, *self.kinds_of_files])
        code = f"rm -f {name}" if removes else f"printf {number} > {name}"
        model.speaking("bash").ok(code, scratch=files is not None, files=files)
        if files is None:
            model.remember("bash")
        if files != "own":
            model.files[name] = "" if removes else number

    def fork(self, model, language, number):
        if len(self.family) < 6 and model.depth < 10:
            is_own = (files := self.dice.choice(self.kinds_of_files)) == "own"
            seen = dict(model.files) if is_own else model.files
            fork = Model(model.handle.fork(files=files), seen, is_own, dict(model.variables))
            fork.depth = model.depth + 1
            self.family.append(fork)

    def restore(self, model, language, number):
        source = self.dice.choice(self.family)
        if source.depth < 10:
            model.handle.restore(source.handle)
            model.variables, model.steps = dict(source.variables), {}
            model.depth = source.depth + 1
            if model.has_own_files:
                model.files = dict(source.files)

    def undo(self, model, language, number):
        if model.steps.get(language):
            model.speaking(language).undo()
            model.variables[language] = model.steps[language].pop()
        else:
            refused("unavailable", "left to undo", model.speaking(language).undo)

    def crash(self, model, language, number):
        language = "py" if language == "js" else language
        words = LANGUAGES[language]
        cell = model.speaking(language).run(f"{words['set'].format(number)}\n{words['crash']}")
        assert cell["kernelState"] == "rolledBack", cell
        model.remember(language)

    def close(self, model, language, number):
        if len(self.family) > 1:
            model.handle.close()
            self.family.remove(model)


@pytest.mark.parametrize(("level", "seed"), [("strict", 1), ("strict", 2), ("basic", 3)])
def test_sessions_agree_with_the_model(manager, level, seed):
    seed += int(os.environ.get("CELLKEEP_TEST_SEED", 0))
    first = Model(opened(manager, sandbox=level, undoDepth=UNDO_DEPTH), {})
    if level == "strict":
        # Changes to the real folder would show through in forks with their own files.
        first = Model(first.handle.fork(files="own"), {}, True, depth=1)
    play = Play(first, seed, ["shared", "own"] if level == "strict" else ["shared"])
    moves = [play.run, play.write, play.fork, play.undo, play.restore, play.crash, play.close]
    for number in range(STEPS):
        (move,) = play.dice.choices(moves, [5, 4, 3, 3, 2, 2, 2])
        model, language = play.dice.choice(play.family), play.dice.choice(list(LANGUAGES))
        print(number, move.__name__, model.handle.name, language)
        move(model, language, number)
        play.dice.choice(play.family).check()
    for model in play.family:
        model.check()
