"""Fuzzes the filling of Python's values into a `!command`."""

import random
import traceback
from types import SimpleNamespace

from _seeded import main, mutate
from runtime.shell import expansion

expansion.caller_scope = lambda: {"n": 7, "é": "{n}'$n", "o": SimpleNamespace(a="A")}

FILLED = {"{n}": "7", "$n.txt": "7.txt", "$o.a": "A", "{n:03d}": "007", "{o.a!r}": "'A'"}
FILLED |= {"$é": "{n}'$n", '"it\'s $n"': '"it\'s 7"', "{{n}}": "{n}", "$$n": "$n", "'{n}'": "'7'"}
THE_SHELLS = ["$HOME", "${n}", "'$n'", r"\$n", r"\'", r"'\'", "{}", "{1,n}", "{1..3}", "a{b,c}"]
THE_SHELLS += ["'{print $1}'", "'{++n}'", """'{"a":{"b":[1]}}'""", "{ ls; }", "$(ls)", "\n"]
SCRAPS = [*"{}{}$'\"\\!:.,=()[] \n#\0\ud800né", '"""', "lambda", "await "]


def fuzz_once(chance: random.Random) -> None:
    words = chance.choices([*FILLED, *THE_SHELLS], k=chance.randint(1, 6))
    text = " ".join(words)
    assert expansion.expand(text) == " ".join(FILLED.get(word, word) for word in words)

    text = mutate(chance, text, SCRAPS)
    try:
        expanded = expansion.expand(text)
    except Exception as error:
        # Only the user's own expression may fail.
        assert "_evaluated" in [it.name for it in traceback.extract_tb(error.__traceback__)[-2:]]
        assert "_parsed" not in traceback.format_exc()
    else:
        if not any(mark in text for mark in ("n", "é", "o", "(", "{{", "}}", "$$")):
            assert expanded == text


main(fuzz_once)
