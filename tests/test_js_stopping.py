import os

import pytest
from support.client import eventually
from support.js import SLEEP, STUCK, begin, javascript_threads, stopped, value
from support.processes import descriptor_count, status_kib

# Each waits for `gate`, which an earlier cell made, and would then set `ran`.
CONTINUATIONS = {
    "await": "await gate.promise; ran = true",
    "then": "gate.promise.then(() => { ran = true })",
    "finally": "gate.promise.finally(() => { ran = true })",
    "nested call": "(async () => { await null; await gate.promise; ran = true })()",
    "combinator": "Promise.all([gate.promise]).then(() => { ran = true })",
    "generator": "(async function* () { await gate.promise; ran = true })().next()",
    "for await": "for await (const _ of [gate.promise]) ran = true",
    "parallel": "await parallel([async () => { await gate.promise; ran = true }])",
    "from a timer": "setTimeout(async () => { await gate.promise; ran = true })",
    "from a microtask": "queueMicrotask(async () => { await gate.promise; ran = true })",
}


@pytest.mark.parametrize("code", CONTINUATIONS.values(), ids=CONTINUATIONS)
def test_a_stopped_cell_does_not_go_on_when_an_older_promise_settles(manager, code):
    value(manager, f"{SLEEP}; let ran = false, gate = Promise.withResolvers()")
    cell = stopped(
        manager,
        f"setTimeout(print, 5, 'ready'); setInterval(() => {{}}, 1e6); {code}; await sleep(1e6)",
    )
    assert cell["kernelState"] == "kept"
    assert value(manager, "gate.resolve(); await sleep(20); ran") == "false"

    control = (
        f"gate = Promise.withResolvers(); setTimeout(gate.resolve, 5); {code}; await sleep(20); ran"
    )
    assert value(manager, control) == "true"


def test_jobs_that_a_stopped_cell_had_queued_never_run(manager):
    value(manager, "let ran = 0")
    queued = (
        "queueMicrotask(() => ran++); Promise.resolve().then(() => ran++); "
        "Promise.reject(Error('stray'))"
    )
    assert stopped(manager, f"{queued}; print('ready'); while (true) {{}}")["kernelState"] == "kept"
    cell = manager.js("await null; ran")
    assert (cell["value"], cell["output"]) == ("0", "")


BACKGROUND = {
    "interval": "setInterval(() => ticks++, 1)",
    "async loop": "void (async () => { while (true) { await sleep(1); ticks++ } })()",
    "timer chain": "(function again() { ticks++; setTimeout(again, 1) })()",
    "then chain": "void (function again() { ticks++; return sleep(1).then(again) })()",
}


@pytest.mark.parametrize(
    "ending", ["print('ready'); await sleep(1e6)", "print('ready'); while (true) {}", STUCK]
)
@pytest.mark.parametrize("work", BACKGROUND.values(), ids=BACKGROUND)
def test_the_work_of_an_earlier_cell_survives_a_stop(manager, work, ending):
    value(manager, f"{SLEEP}; let ticks = 0; {work}")
    cell = stopped(manager, f"while (ticks < 5) await sleep(1); {ending}")
    assert "earlier cell" not in cell["interruptNote"]
    goes_on = "const seen = ticks; for (let i = 0; i < 50 && ticks < seen + 3; i++) await sleep(2)"
    assert value(manager, f"{goes_on}; ticks >= seen + 3") == "true"


def test_an_earlier_cell_that_the_stopped_one_woke_goes_on(manager):
    value(
        manager,
        (
            "let ran = false; const gate = Promise.withResolvers(); "
            "void gate.promise.then(() => ran = true)"
        ),
    )
    stopped(manager, "gate.resolve(); print('ready'); while (true) {}")
    assert value(manager, "ran") == "true"


def test_a_deadlocked_cell_does_not_go_on_either(manager):
    value(manager, "let ran = false; const gate = Promise.withResolvers()")
    cell = manager.js("1\nawait gate.promise\nran = true")
    assert cell["error"]["name"] == "DeadlockError"
    assert "await gate.promise" in cell["error"]["traceback"]
    assert value(manager, "gate.resolve(); await new Promise(setImmediate); ran") == "false"


def test_a_rollback_undoes_variables_and_timers_but_not_files(manager, workspace):
    value(manager, f"{SLEEP}; const data = new Map([[1, 'a']]); let fired = []")
    value(manager, "const old = setTimeout(() => fired.push('old'), 1e6); env('K', 'before')")
    changes = (
        "data.clear(); const extra = 1; clearTimeout(old); "
        "setTimeout(() => fired.push('new')); env('K', 'after')"
    )
    cell = stopped(manager, f"{changes}; await write('f', 'stays'); {STUCK}")
    assert (cell["kernelState"], cell["output"]) == ("rolledBack", "ready\n")
    assert "not undone" in cell["interruptNote"]
    assert (workspace / "f").read_text() == "stays"
    after = (
        "await sleep(10); [data.get(1), typeof extra, fired, env('K'), "
        "new URL('http://a/b').pathname]"
    )
    assert value(manager, after) == "[ 'a', 'undefined', [], 'before', '/b' ]"


def test_a_rollback_brings_back_a_timer_that_the_cell_cleared(manager):
    value(manager, f"{SLEEP}; let ticks = 0; const timer = setInterval(() => ticks++, 1)")
    stopped(manager, f"clearInterval(timer); {STUCK}")
    assert value(manager, "const seen = ticks; await sleep(10); ticks > seen") == "true"


def test_a_rollback_goes_back_one_cell_even_after_a_stop_that_kept(manager):
    value(manager, "const list = new Array(3e5).fill(1)")
    assert (
        stopped(manager, "list.push(2); print('ready'); while (true) {}")["kernelState"] == "kept"
    )
    assert stopped(manager, f"list.fill(0); {STUCK}")["kernelState"] == "rolledBack"
    assert value(manager, "list.reduce((a, b) => a + b)") == "300002"


def test_random_numbers_repeat_neither_across_kernels_nor_after_a_rollback(manager):
    draw = "print(Math.random(), crypto.randomUUID())"
    outputs = [manager.js(draw, session=name)["output"] for name in "ab"]
    outputs += [stopped(manager, f"{draw}; {STUCK}", session="a")["output"] for _ in range(2)]
    assert len({word for output in outputs for word in output.split()[:2]}) == 8


def test_past_the_size_limit_there_is_no_checkpoint_until_the_data_goes(manager):
    manager.open(rollbackMaxMb=8)
    assert "noCheckpoint" not in manager.js("let big = new Uint8Array(16e6)")
    assert "rollbackMaxMb" in manager.js("big = null")["noCheckpoint"]
    cell = stopped(manager, STUCK)
    assert (cell["kernelState"], cell.get("noCheckpoint")) == ("rolledBack", None)

    value(manager, "big = new Uint8Array(16e6); 0")
    cell = stopped(manager, STUCK)
    assert cell["kernelState"] == "lost"
    assert "rollbackMaxMb" in cell["interruptNote"]
    assert value(manager, "typeof big") == "'undefined'"


def test_with_rollback_off_no_cell_complains_of_it(manager):
    manager.open(rollback=False)
    assert "noCheckpoint" not in manager.js("1")


# Each prints from inside a built-in function, which would then run for very long.
ENDLESS_BUILTINS = {
    "a loop that calls nothing": (
        "'a'.repeat(2e7).indexOf({ toString() { print('ready'); return 'a'.repeat(1e6) + 'b' } })"
    ),
    "an extension": (
        "const key = await crypto.subtle.importKey("
        "'raw', new Uint8Array(8), 'PBKDF2', false, ['deriveBits']); "
        "await crypto.subtle.deriveBits({ name: 'PBKDF2', hash: 'SHA-512', "
        "salt: new Uint8Array(8), get iterations() { print('ready'); return 2e9 } }, "
        "key, 512)"
    ),
}


@pytest.mark.parametrize("code", ENDLESS_BUILTINS.values(), ids=ENDLESS_BUILTINS)
def test_a_peek_and_a_stop_reach_every_part_of_the_engine(manager, code):
    value(manager, "let x = 42")
    cell = begin(manager, f"x = 0; {code}")
    assert "<cell" in manager.call("peek", cellId=cell["runId"], stack=True)["stack"]
    assert manager.call("stop", cellId=cell["runId"])["kernelState"] == "rolledBack"
    assert value(manager, "x") == "42"


def test_a_peek_and_a_stop_do_not_wait_for_the_engines_own_poll(manager):
    """The engine polls at every 10,000th jump or call, and this loop's body is very long."""
    value(manager, "const body = 'a ^= b; b ^= a;'.repeat(1e5)")
    cell = begin(manager, "Function('a', 'b', `print('ready'); for (;;) { ${body} }`)(1, 2)")
    assert "<cell" in manager.call("peek", cellId=cell["runId"], stack=True)["stack"]
    assert manager.call("stop", cellId=cell["runId"])["kernelState"] == "kept"


def test_a_stop_leaves_the_cells_of_other_sessions_running(manager):
    other = begin(manager, "print('ready'); while (true) {}", session="other")
    assert stopped(manager, STUCK)["kernelState"] == "rolledBack"
    assert manager.call("peek", cellId=other["runId"])["state"] == "detached"
    assert manager.call("stop", cellId=other["runId"])["kernelState"] == "kept"


def test_a_stop_at_any_moment_never_hits_the_next_cell(manager):
    value(manager, "let n = 0")
    for round in range(100):
        work = f"for (let i = 0; i < {round * 200}; i++) {{}}"
        cell = manager.js(f"{work}; await new Promise(() => setInterval(() => {{}}, 1))", timeout=0)
        assert manager.call("stop", cellId=cell["runId"])["stateRetained"]
        assert value(manager, "++n") == str(round + 1)


def test_five_hundred_rollbacks_leak_nothing(manager):
    pid = manager.process.pid
    manager.open(memoryMb=8)
    value(manager, "const data = new Array(1e5).fill(7)")

    def roll_back(times):
        for _ in range(times):
            cell = manager.js("data.fill(0); setTimeout(() => {}); new ArrayBuffer(1e7)")
            assert (cell["cause"], cell["kernelState"]) == ("memory", "rolledBack")
        eventually(lambda: not javascript_threads(pid), "the threads to end")
        return status_kib(pid, "VmRSS"), status_kib(pid, "VmSize"), descriptor_count(pid)

    resident, mapped, descriptors = roll_back(50)
    after = roll_back(500)
    # One leaked instance maps 4 GiB. The manager's records of the cells account for some memory.
    assert after[0] < resident + 8 * 1024
    assert after[1] < mapped + 1024 * 1024
    assert after[2] == descriptors
    assert value(manager, "data.reduce((a, b) => a + b)") == "700000"


def test_stops_leak_none_of_the_kernels_own_memory(manager):
    manager.open(memoryMb=8)
    holds = (
        "const big = new Uint8Array(1e6); setInterval(() => big, 1e6); queueMicrotask(() => big)"
    )
    for _ in range(30):
        cell = stopped(manager, f"{{ {holds}; print('ready'); while (true) {{}} }}")
        assert cell["kernelState"] == "kept"


def test_more_busy_cells_than_processors_all_get_their_turn(serve):
    manager = serve(prefix=["taskset", "-c", min(os.sched_getaffinity(0))])
    spin = "for (const end = performance.now() + 100; performance.now() < end;) {}"
    stuck = begin(manager, f"{spin}; {STUCK}", session="stuck")
    cells = [
        begin(manager, f"{spin}; print('ready'); {spin}; for (;;) {{}}", session=s) for s in "abc"
    ]
    assert value(manager, f"{spin}; 'done'") == "'done'"
    assert "<cell" in manager.call("peek", cellId=cells[0]["runId"], stack=True)["stack"]
    states = [manager.call("stop", cellId=cell["runId"])["kernelState"] for cell in [*cells, stuck]]
    assert states == ["kept"] * 3 + ["rolledBack"]
