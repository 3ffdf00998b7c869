"""No folder of Rust source imports one that imports it.

Within each folder, the parties are its subfolders, each taken whole, and its files. A circle among
them may hold only files. A name that a parent merely passes on counts where it is defined.
"""

import os
import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TOKEN = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|\b[bc]?r(#*)"[\s\S]*?"\1|"(?:\\[\s\S]|[^"\\])*"|'(?:\\.[^']*|[^'\\])'"""
    r"|(\w+|::|[{};,*()])"
)


def read_tree(tokens, prefix=()):
    """Takes what follows `use` off the stack, and yields each name with its path."""
    path = (*prefix, tokens.pop())
    if path[-1] == "{":
        while tokens[-1] != "}":
            yield from read_tree(tokens, prefix)
            if tokens[-1] == ",":
                tokens.pop()
        tokens.pop()
    elif tokens[-1] == "::":
        tokens.pop()
        yield from read_tree(tokens, path)
    elif tokens[-1] == "as":
        tokens.pop()
        yield tokens.pop(), path
    else:
        yield path[-1], path


def paths_in(source, module):
    """Yields each path with the module that it stands in, and the name that it imports, if any."""
    tokens = ["", *reversed([found[2] for found in TOKEN.finditer(source) if found[2]])]
    scopes = [module]
    while len(tokens) > 1:
        if tokens[-1] == "use":
            tokens.pop()
            yield from ((scopes[-1], name, path) for name, path in read_tree(tokens))
        elif tokens[-2] == "::" and tokens[-1].isidentifier():
            path = [tokens.pop()]
            while tokens[-1] == "::" and tokens[-2].isidentifier():
                path.append(tokens[-2])
                del tokens[-2:]
            yield scopes[-1], None, tuple(path)
        elif tokens[-1] == "mod" and tokens[-3] == "{":
            scopes.append((*scopes[-1], tokens[-2]))
            del tokens[-3:]
        elif (token := tokens.pop()) == "{":
            scopes.append(scopes[-1])
        elif token == "}":
            scopes.pop()


def circles(sources):
    """`sources` has the text of a crate's files, by their paths under its `src`."""
    uses = defaultdict(list)
    for name, source in sources.items():
        parts = Path(name).with_suffix("").parts
        module = parts[:-1] if parts[-1] == "mod" or parts in [("lib",), ("main",)] else parts
        uses[module] += paths_in(source, module)
    folders = {Path(name).parent.parts for name in sources}

    def resolve(scope, path, user):
        if path[0] not in ("crate", "super", "self") and (*scope, path[0]) not in uses:
            return None
        for step in path:
            if step in ("crate", "super", "self"):
                scope = {"crate": (), "super": scope[:-1], "self": scope}[step]
            elif (*scope, step) in uses:
                scope = (*scope, step)
            else:
                is_parent = scope != user and user[: len(scope)] == scope
                for at, name, origin in uses.get(scope, []) if is_parent else []:
                    if (at, name) == (scope, step):
                        return resolve(scope, origin, user)
                break
        return scope

    # A party is a module; a folder's own `mod.rs` is the party with the last part "".
    imports = defaultdict(set)
    for user, paths in uses.items():
        for scope, _, path in paths:
            if (used := resolve(scope, path, user)) not in (None, user):
                ends = (*user, ""), (*used, "")
                depth = next(at for at, (a, b) in enumerate(zip(*ends, strict=False)) if a != b) + 1
                imports[ends[0][:depth]].add(ends[1][:depth])

    found = []
    for folder in sorted(folders):
        routes, seen = [[folder]], set()
        for route in routes:
            for party in sorted(imports[route[-1]] - seen):
                seen.add(party)
                routes.append([*route, party])
                if party == folder:
                    found.append(" -> ".join("/".join(it) or "/" for it in routes[-1]))
    return found


def crates():
    for folder, inner, files in os.walk(ROOT):
        inner[:] = sorted(
            it for it in inner if it not in ("target", "node_modules") and it[0] != "."
        )
        if "Cargo.toml" in files and "src" in inner:
            yield Path(folder, "src").relative_to(ROOT)


def sources_of(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.rs")}


@pytest.mark.parametrize("crate", list(crates()), ids=str)
def test_no_folder_imports_one_that_imports_it(crate):
    assert circles(sources_of(ROOT / crate)) == []


@pytest.mark.parametrize("front_end", ["cli", "rpc", "mcp"])
def test_only_the_command_line_imports_a_front_end(front_end):
    sources = sources_of(ROOT / "src")
    assert f"{front_end}/mod.rs" in sources
    users = {
        name
        for name, source in sources.items()
        if any(path[:2] == ("crate", front_end) for *_, path in paths_in(source, ()))
    }
    assert {name for name in users if not name.startswith(f"{front_end}/")} == {"command.rs"}


@pytest.mark.parametrize(
    ("back", "is_circle"),
    [
        ("use crate::a::X;", True),
        ("use crate::{c::{self, Y}, a::X as Z};", True),
        ("fn f() { super::a::g() }", True),
        ("mod tests { use super::super::a::*; }", True),
        ("use crate::X;", True),
        ("use crate::c::Y;", True),
        ("use crate::Leaf;", False),
        ('// crate::a::X\nconst S: &str = "crate::a::X";', False),
        ("mod tests { use super::*; }", False),
    ],
)
def test_a_circle_is_found_however_it_is_spelled(back, is_circle):
    sources = {
        "lib.rs": "pub use a::X; pub use leaf::Leaf;",
        "a/mod.rs": "use crate::b::B;",
        "b/mod.rs": back,
        "c.rs": "use crate::a::X;",
        "leaf.rs": "",
    }
    assert bool(circles(sources)) == is_circle
