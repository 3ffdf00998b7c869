"""Fuzzes the rewrite of `!command` and `%magic` lines."""

import ast
import random

from _seeded import main, mutate
from runtime.shell.compiler import Compiler
from runtime.shell.magic_syntax import UsageError, rewrite, without_prompts

# Valid Python, much of which resembles a magic.
STATEMENTS = [
    "x = 1",
    "x %= 2",
    "x = y % cd",
    "x = y != z",
    "x == y %cd",
    "f(a = 1, b = 2 %time)",
    "x = (7\n%cd )",
    "x = [7\n!= 1]",
    "x = 7 \\\n%pwd",
    "x = {1: (2\n%env\n)}",
    "s = '''\n!ls\ny = !ls\n'''",
    's = """\\"""\n%cd\n"""',
    "s = 'a\\\n!ls'",
    "s = r'\\'' # (",
    "s = '(' # '''",
    "s = '''('''",
    "d['a = !b'] = 1",
    'd["= %cd "] = 1',
    "print('x = !ls')",
    "f('a', 'b = !c')",
    "s = f'{x!r:>{y}} = !ls'",
    "# !ls ' (",
    "é = 'é'; é",
    "pip = list",
    "s = '''\npip list\n>>> x\n... '''",
    "",
]
MAGICS = [
    "!ls",
    "!echo it's (",
    '!echo """ # \\\\ x',
    "!echo a \\\n b",
    "x = !ls '",
    "a, b = !ls",
    "d['k'] = !ls",
    "o.a = %pwd",
    "%cd é ]",
    "%env A=1",
    "o.é?",
    "%time x = (1,\n2)",
    "%time f(); g()",
    "%time for i in x: pass",
    "y = %time f()",
    "%timeit -n1 f('",
    "%time !ls",
    "%time x = %time %pwd",
    "pip install a \\\n b",
]
HEADERS = ["if x:", "def f():", "for i in x:", "class A:", "with x:", "async def g():"]
SCRAPS = [*"!%'\"\\\n\n\t\f\r #()[]{}=;:,*@$?é\0\ufeff\u2028", "'''", "%%", "%time ", "%%time\n"]
SCRAPS += ["%%bash\n", "else:", "lambda:", "await ", "f'", "try:", "case x:", "match x:\n "]
SCRAPS += [">>> ", "\n... ", "%%capture x\n", *MAGICS]


def program(chance: random.Random, pieces: list[str]) -> tuple[str, list[int]]:
    """A valid cell, and the lines of its `mark` statements."""
    text, depth, marks = "", 0, []
    for _ in range(chance.randint(1, 8)):
        if chance.random() < 0.25:
            text += "  " * depth + chance.choice(HEADERS) + "\n"
            depth += 1
        text += "  " * depth + chance.choice(pieces) + "\n"
        marks.append(text.count("\n") + 1)
        text += "  " * depth + "mark\n"
        depth = chance.randint(0, depth)
    return text, marks


def check_python_is_untouched(text: str) -> None:
    try:
        ast.parse(text)
    except (SyntaxError, ValueError):
        return
    if "\r" not in text:
        assert rewrite(without_prompts(text)).text == text


def check_lines_are_kept(text: str, marks: list[int]) -> None:
    Compiler().compile("<cell>", text)
    names = [node for node in ast.walk(ast.parse(rewrite(text).text)) if type(node) is ast.Name]
    assert sorted(name.lineno for name in names if name.id == "mark") == marks


def check_errors_are_clear(text: str) -> None:
    try:
        assert rewrite(without_prompts(text)).text.count("\n") == text.count("\n")
        Compiler().compile("<cell>", text)
    except (SyntaxError, UsageError):
        pass
    except ValueError:
        if "\0" not in text:
            raise


def fuzz_once(chance: random.Random) -> None:
    text, _ = program(chance, STATEMENTS)
    check_python_is_untouched(text)
    check_python_is_untouched(mutate(chance, text, SCRAPS))
    text, marks = program(chance, STATEMENTS + MAGICS)
    check_lines_are_kept(text, marks)
    check_errors_are_clear(mutate(chance, text, SCRAPS))


main(fuzz_once)
