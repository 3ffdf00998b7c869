"""`session.save` and `session.open {from}`: the file, its place, and the ways to ask for them."""

import asyncio
import ctypes
import os
import random
import shutil

import cellkeep
import pytest
from hosts.fixtures import PYTHONS
from support.agents import GATED, ROOT
from support.client import PATIENCE, Refusal, eventually
from support.saves import carry_over, load, reasons, run

SAMPLE = ROOT / "fixtures/saves/format-1.save"


def refusal(call, *arguments, **params):
    with pytest.raises(Refusal) as refused:
        call(*arguments, **params)
    return refused.value


def test_a_save_waits_for_no_cell_and_holds_the_state_from_before_it(manager, serve, tmp_path):
    run(manager, "py", "x = 1")
    run(manager, "js", "let x = 2")
    run(manager, "bash", "x=3")
    live = manager.py("x = 100; print('changed')\n" + GATED, timeout=0)
    manager.until_output(live, "changed")
    saved = manager.call("session.save", path=str(outside := tmp_path / "new/folder/a.save"))
    names = [(entry["language"], entry["name"]) for entry in saved["saved"]]
    assert names == [("py", "x"), ("js", "x"), ("bash", "x"), ("bash", "PWD")]
    assert manager.call("peek", cellId=live["runId"])["state"] == "detached"
    assert os.listdir(outside.parent) == ["a.save"]
    assert "save" not in str(manager.call("file.list", path="local://"))

    other = serve()
    opening = other.start("session.open", **{"from": str(outside)})
    assert run(other, "py", "x") == "1"
    assert opening.result(PATIENCE)["skipped"] == []
    assert (run(other, "js", "x"), run(other, "bash", "echo $x")) == ("2", "3\n")


@pytest.mark.parametrize("python", PYTHONS)
def test_the_sample_of_format_1_opens(serve, python):
    manager = serve("--python", python)
    missing = reasons(load(manager, SAMPLE))
    check = "total(basket), basket[0] is favourite, favourite.size, list(Size), json.dumps(tally())"
    expected = "(7, True, <Size.LARGE: 2>, [<Size.SMALL: 1>, <Size.LARGE: 2>], '2')"
    if run(manager, "py", "import sys; sys.version_info[1]", "loaded") == "11":
        assert missing.keys() == {"steps"} and run(manager, "py", check, "loaded") == expected
    else:
        assert "3.11" in missing["total"] and run(manager, "py", "json.dumps(1)", "loaded") == "'1'"
    check = "[next(), pets.get('rex').speak(), pets.get('rex') instanceof Dog, bytes[2]]"
    assert run(manager, "js", check, "loaded") == "[ 2, 'rex: woof', true, 3 ]"
    assert run(manager, "bash", 'greet "${words[1]}"', "loaded") == "hello, b c\n"


def test_a_cut_changed_or_foreign_file_is_refused_and_opens_no_session(manager, workspace):
    whole, chance = SAMPLE.read_bytes(), random.Random(1)

    def flipped(place):
        return whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]

    cases = [
        (b"", "is empty"),
        (b"\x80\x05K\x01.", "not a cellkeep save"),
        (whole.replace(b"save 1", b"save 2", 1), "format 2, and this release reads only format 1"),
        (whole.replace(b"\n", b"\r\n"), "as if it were text"),
        (b"\xef\xbb\xbf" + whole, "as if it were text"),
        (whole + b"\n", "something added"),
        *((whole[:size], "cut short") for size in (5, 16, 20, len(whole) - 23, len(whole) - 1)),
        *((whole[: chance.randrange(1, len(whole))], "cut short") for _ in range(20)),
        *((flipped(chance.randrange(16, len(whole) - 23)), "damaged") for _ in range(20)),
    ]
    for content, cause in cases:
        (workspace / "bad").write_bytes(content)
        refused = refusal(load, manager, "bad")
        assert refused.kind == "invalid" and cause in str(refused), content[:40]
    os.mkfifo(workspace / "fifo")
    for name, cause in ("fifo", "regular file"), ("absent", "No such file"):
        assert all(cause in str(refusal(load, manager, it)) for it in (name, workspace / name))
    assert manager.call("session.list")["sessions"] == []


def test_a_shell_keeps_its_folder_variables_and_functions(manager, workspace):
    code = """
mkdir 'a b' && cd 'a b'; text=$'two\\nlines "quoted"'; export SEEN=1; declare -i n=3; _own=4
declare -a list=(x 'y z'); declare -A map=([k]=v); PATH=/nowhere:$PATH
shopt -s extglob
pick() { case $1 in +(a)) echo all ;; *) echo "other $n" ;; esac; }
export -f pick; _help() { echo helped; }
"""
    checks = [
        "pwd; declare -p text SEEN n list map _own",
        "shopt -s extglob; pick aa; bash -O extglob -c 'pick b'; _help",
    ]
    checks.append(
        'echo "${PATH//"$TMPDIR"/TMP}"; touch "$TMPDIR/mine"; compgen -v __cellkeep_w; true'
    )
    carry_over(manager, "bash", [code], checks)
    (elsewhere := workspace.parent / "elsewhere").mkdir()
    moved = load(manager, workspace / "carried.save", "moved", workspace=str(elsewhere))
    assert reasons(moved) == {"PWD": "the folder is not there"}
    assert run(manager, "bash", "pwd; pick b", "moved") == f"{elsewhere}\nother 3\n"


def test_a_shell_that_was_replaced_has_no_more_to_save(manager):
    run(manager, "bash", "x=1")
    manager.call("run", language="bash", code="kill -9 $$", timeout=PATIENCE - 10)
    run(manager, "bash", "x=2")
    saved = manager.call("session.save", path="a.save")["saved"]
    assert [it["name"] for it in saved] == ["x", "PWD"]


def test_a_shells_folder_is_found_again_in_another_private_copy(serve, workspace, tmp_path):
    (workspace / "inner").mkdir()
    manager = serve("--workspace-mode", "staged", "--sandbox", "off")
    run(manager, "bash", "cd inner")
    manager.call("session.save", path=str(tmp_path / "a.save"))
    assert reasons(load(manager, tmp_path / "a.save")) == {}
    run(manager, "bash", "echo >made", "loaded")
    changes = manager.call("workspace.changes", session="loaded")["changes"]
    assert changes == [{"path": "inner/made", "kind": "added"}]


def test_a_save_makes_no_other_name_that_a_kill_could_leave(manager, state_dir):
    """Its folder is on the state folder's file system."""
    (folder := state_dir.parent / "saves").mkdir()
    run(manager, "js", "let x = 1")
    libc, created = ctypes.CDLL(None), 0x100
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as watcher:
        assert libc.inotify_add_watch(watcher.fileno(), bytes(folder), created) > 0
        manager.call("session.save", path=str(folder / "a.save"))
        assert watcher.read(4096) is None and os.listdir(folder) == ["a.save"]


def test_a_save_is_loaded_inside_the_sandbox(manager, tmp_path):
    outside = tmp_path / "outside"
    code = (
        f"class Bold:\n def __reduce__(self): return open, ({str(outside)!r}, 'w')\nbold = Bold()"
    )
    run(manager, "py", code)
    manager.call("session.save", path="a.save")
    load(manager, "a.save")
    assert not outside.exists()
    load(manager, "a.save", "unconfined", sandbox="off")
    assert outside.exists()


def test_a_link_that_a_cell_made_does_not_lead_a_save_elsewhere(manager, workspace, tmp_path):
    run(manager, "bash", f"ln -s {tmp_path}/outside a.save")
    for path in "a.save", str(workspace / "a.save"):
        assert refusal(manager.call, "session.save", path=path).kind == "invalid"
    assert not (tmp_path / "outside").exists()
    assert "regular file" in str(refusal(manager.call, "session.save", path=str(workspace)))


def test_a_save_that_fails_leaves_the_old_file(serve, workspace):
    manager = serve("--temp-mb", 1)
    run(manager, "js", "let text = 'short'")
    manager.call("session.save", path="a.save")
    old = (workspace / "a.save").read_bytes()
    run(manager, "js", "text = 'x'.repeat(2 << 20); 0")
    assert "tempMb" in str(refusal(manager.call, "session.save", path="a.save"))
    assert os.listdir(workspace) == ["a.save"] and (workspace / "a.save").read_bytes() == old


def test_a_load_never_replaces_variables(manager):
    assert refusal(manager.call, "session.save", path="a.save").kind == "unknownSession"
    run(manager, "py", "favourite = 'mine'")
    assert refusal(load, manager, SAMPLE, "default").kind == "sessionConflict"
    assert run(manager, "py", "favourite") == "'mine'"


def test_copies_that_are_asked_for_during_a_load_wait_for_it(manager, workspace):
    gate = GATED.replace("\n", "\n ")
    code = f"def gate():\n open('loading', 'w').close()\n {gate}\n"
    run(manager, "py", code + "class Slow:\n def __reduce__(self): return gate, ()\nslow = Slow()")
    run(manager, "py", "x = 1")
    manager.call("session.save", path="a.save")
    b = {"session": "b"}
    opening = manager.start("session.open", settings={"undoDepth": 1}, **b, **{"from": "a.save"})
    eventually((workspace / "loading").exists, "the load's start")
    assert refusal(manager.call, "undo", language="py", **b).kind == "busy"
    waiting = [
        manager.start("run", language="py", code="x", scratch=True, **b),
        manager.start("session.fork", **b, **{"as": "fork"}),
        manager.start("session.save", path="b.save", **b),
        manager.start("variables", language="py", **b),
        manager.start("run", language="py", code="x = 2", **b),
        opening,
    ]
    manager.call("info")
    (workspace / "go").touch()
    scratch, *_ = [call.result(PATIENCE) for call in waiting]
    manager.call("undo", language="py", **b)
    load(manager, "b.save")
    assert [run(manager, "py", "x", it) for it in ("b", "fork", "loaded")] == ["1"] * 3
    assert scratch["value"] == "1"


def test_a_fork_of_a_load_that_fails_is_refused(manager, workspace):
    code = "class Fatal:\n def __reduce__(self): return exec, (CODE,)\nfatal = Fatal()"
    manager.py(code, inputs={"CODE": GATED + "\nimport os; os.abort()"})
    manager.call("session.save", path="a.save")
    opening = manager.start("session.open", session="b", **{"from": "a.save"})
    forking = manager.start("session.fork", session="b", **{"as": "fork"})
    manager.call("info")
    (workspace / "go").touch()
    assert "loading fatal failed" in str(refusal(opening.result, PATIENCE))
    assert "did not load" in str(refusal(forking.result, PATIENCE))


@pytest.mark.namespaces
def test_the_deepest_fork_is_saved_among_its_own_files_and_loads_as_a_new_root(manager, workspace):
    run(manager, "py", "x = 1", "0")
    for depth in range(12):
        run(manager, "py", "x += 1", str(depth))
        manager.call("session.fork", session=str(depth), **{"as": str(depth + 1)})
    manager.call("session.save", session="12", path="deep.save")
    load(manager, "deep.save")
    manager.call("session.fork", session="loaded", files="own", **{"as": "own"})
    manager.call("session.save", session="own", path="own.save")
    assert manager.call("file.read", session="own", path="own.save")["size"] > 0
    assert not (workspace / "own.save").exists()
    manager.call("session.save", session="own", path=str(workspace.parent / "out.save"))
    load(manager, workspace.parent / "out.save", "again")
    assert run(manager, "py", "x", "again") == "13"


def test_the_command_line_saves_and_loads(cli, workspace):
    cli.eval("x = 42; steps = (n for n in [1])")
    saved = cli.run("save", "a.save")
    assert saved.stdout == "Variables saved: 1.\n" and "Not saved: steps (py)" in saved.stderr
    assert "Missing: steps (py)" in cli.run("load", "-s", "b", "a.save").stderr
    assert "variables of its own" in cli.run("load", "-s", "b", "a.save", exits=1).stderr
    assert cli.eval("x", "-s", "b")["value"] == "42"
    shutil.copy(__file__, workspace / "foreign")
    assert "not a cellkeep save" in cli.run("load", "-s", "c", "foreign", exits=1).stderr
    assert "No session 'c'" in cli.run("save", "-s", "c", "c.save", exits=1).stderr.replace(
        '"', "'"
    )


def test_the_python_client_moves_a_session_to_a_remote_manager_and_back(client, workspace):
    here = client.session("a", workspace=":private", tools=[cellkeep.Tool(lambda: 2, name="two")])
    here.run("x = 20; steps = (n for n in [1])")
    assert here.save("a.save").saved == (cellkeep.SavedVariable(language="py", name="x"),)

    async def there():
        command = ["cellkeep", "serve", "--stdio"]
        async with cellkeep.AsyncManager(command=command, workspace=":private") as manager:
            session = await manager.session()
            assert [missing.name for missing in await session.load("a.save")] == ["steps"]
            await session.run("x *= 2")
            await session.save("back/b.save")

    asyncio.run(there())
    here.close()
    assert here.load(workspace / "back/b.save") == ()
    assert here.run("x + tool.two()").value == "42"
