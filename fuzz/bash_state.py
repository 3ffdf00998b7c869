"""Fuzzes the reading of a real shell's state: its list of variables, and its part of a save."""

import random
import shlex
from typing import Any

from _seeded import main, mutate, serve
from support.saves import load, reasons, run

# Bash's own `declare -f` loses the byte 1 from a here-document.
SCRAPS = [*"\n\n\r\t\x02\x7f '\"\\$`=#()[]!é", "\ng () \n", "\ndeclare -- h=1\n", "\n# 1 0"]
FORMS = {
    "string": ["{0}={1}", "export {0}={1}", "readonly {0}={1}"],
    "array": ["{0}=({1} '' [7]={1})", "declare -arx {0}=({1})"],
    "associative array": ["declare -A {0}; _key=k{1}; {0}[$_key]={1}"],
    "function": ["{0}() {{ echo {1}; }}", "{0}() {{ cat <<'END'\n{1}\nEND\n}}"],
}


def fuzz_once(chance: random.Random, manager: Any) -> None:
    kinds = {f"v{number}": chance.choice([*FORMS]) for number in range(20)}
    text = "\n".join(
        chance.choice(FORMS[kind]).format(name, shlex.quote(mutate(chance, "", SCRAPS)))
        for name, kind in kinds.items()
    )
    run(manager, "bash", text)
    assert reasons(manager.call("session.save", path="shell.save")) == {}
    assert reasons(load(manager, "shell.save")) == {}
    states = []
    for session in ("default", "loaded"):
        listed = manager.call("variables", language="bash", session=session)["variables"]
        assert {it["name"]: it["type"] for it in listed} == kinds, listed
        calls = "; ".join(name for name in kinds if kinds[name] == "function")
        states.append(run(manager, "bash", f'declare -p "${{!v@}}"; {calls}', session))
        manager.call("session.close", session=session)
    assert states[0] == states[1], states


with serve() as (client, _):
    main(fuzz_once, client)
