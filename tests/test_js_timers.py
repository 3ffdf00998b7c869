import pytest
from support.client import eventually
from support.js import SLEEP, error, value

PENDING = "[timers left pending, which fire only during a later cell: {}]\n"


@pytest.fixture(autouse=True)
def sleep(manager):
    value(manager, SLEEP)


def test_microtasks_run_before_each_timer(manager):
    code = """
        const seen = []
        setTimeout(() => { seen.push('a'); queueMicrotask(() => seen.push('after a')) })
        setTimeout(() => seen.push('b'))
        Promise.resolve().then(() => seen.push(1))
        queueMicrotask(() => seen.push(2))
        Promise.resolve().then(() => seen.push(3))
        await sleep(20)
        seen.join()
    """
    assert value(manager, code) == "'1,2,3,a,after a,b'"


def test_a_timer_never_fires_early_even_after_busy_code(manager):
    busy = "for (const end = performance.now() + 50; performance.now() < end;) {}"
    assert (
        value(
            manager,
            (
                f"setTimeout(() => {{}}); {busy}; const t = performance.now(); await sleep(30); "
                "performance.now() - t >= 30"
            ),
        )
        == "true"
    )


def test_timers_take_arguments_and_are_cleared_by_object_or_number(manager):
    code = """
        const seen = []
        setTimeout((a, b) => seen.push(a + b), 1, 2, 3)
        clearTimeout(+setTimeout(() => seen.push('number')))
        clearImmediate(setImmediate(() => seen.push('immediate')))
        setTimeout(() => seen.push('closed')).unref().close().refresh()
        clearTimeout(undefined); clearInterval({})
        await sleep(20)
        seen
    """
    assert value(manager, code) == "[ 5 ]"


def test_an_interval_can_clear_itself(manager):
    code = (
        "let n = 0; await new Promise(done => { const t = setInterval(() => { if "
        "(++n === 3) done(clearInterval(t)) }) })"
    )
    assert value(manager, f"{code}; await sleep(20); n") == "3"


def test_a_pending_timer_does_not_hold_its_cell_and_fires_in_a_later_one(manager, workspace):
    cell = manager.js(
        "let fired = false; setTimeout(() => { fired = true; print('late') }); "
        "setInterval(() => {}, 1e6); fired"
    )
    assert (cell["value"], cell["output"]) == ("false", PENDING.format(2))
    later = eventually(lambda: (cell := manager.js("fired"))["value"] == "true" and cell)
    assert later["output"] == "late\n"


@pytest.mark.parametrize(
    ("code", "pending"),
    [
        ("setTimeout(() => {}, 1e6); null.x", 1),
        ("setImmediate(() => {})", 1),
        ("setInterval(() => {}); await sleep(10)", 1),
        ("setTimeout(() => {}, 1e6).unref().ref()", 1),
        ("setTimeout(() => {}, 1e6).unref().refresh()", 0),
        ("setInterval(() => {}).unref(); await sleep(10)", 0),
        ("clearTimeout(setTimeout(() => {}, 1e6))", 0),
        ("AbortSignal.timeout(1e6)", 0),
    ],
)
def test_a_cell_counts_the_timers_that_it_leaves_pending(manager, code, pending):
    manager.js("(function again() { setTimeout(again) })()")
    assert manager.js(code)["output"] == (PENDING.format(pending) if pending else "")


def test_the_timers_of_a_cell_that_threw_go_on(manager):
    error(manager, "let fired = false; setTimeout(() => fired = true); null.x")
    assert value(manager, "await sleep(10); fired") == "true"


def test_a_cell_ends_only_when_its_microtasks_have_drained(manager):
    cell = manager.js(
        "void (async () => { for (let i = 0; i < 100; i++) await null; print('drained') })()"
    )
    assert cell["output"] == "drained\n"


def test_a_final_promise_gives_its_value_or_its_error(manager):
    assert value(manager, "sleep(1).then(() => 7)") == "7"
    cell = manager.js("sleep(1).then(() => { throw RangeError('final') })")
    assert (cell["error"]["name"], cell["output"]) == ("RangeError", "")


def test_a_deadlock_is_found_once_the_last_timer_has_fired(manager):
    cell = manager.js("setTimeout(print, 5, 'fired'); await new Promise(() => {})")
    assert (cell["error"]["name"], cell["output"]) == ("DeadlockError", "fired\n")


def test_a_rejection_that_is_handled_later_in_the_cell_is_no_stray(manager):
    cell = manager.js(
        "const p = Promise.reject(Error('x')); await sleep(5); await p.catch(() => 'caught')"
    )
    assert (cell["value"], cell["output"]) == ("'caught'", "")


def test_each_stray_failure_is_printed_once_with_its_line(manager):
    cell = manager.js(
        "Promise.reject(Error('one'))\nqueueMicrotask(() => { throw Error('two') })\n7"
    )
    assert cell["value"] == "7"
    assert cell["output"].count("Uncaught (in promise) Error: one") == 1
    assert cell["output"].count("Uncaught Error: two") == 1
    assert "Promise.reject(Error('one'))" in cell["output"]
    assert manager.js("await sleep(1)")["output"] == ""


def test_handled_rejections_and_fired_timers_are_freed(manager):
    manager.open("small", memoryMb=8)
    code = """
        for (let i = 0; i < 200; i++) {
            const big = new Uint8Array(5e5)
            await Promise.reject(big).catch(() => {})
            await new Promise(done => setImmediate(done, big))
        }
        'freed'
    """
    assert value(manager, code, session="small") == "'freed'"


def test_a_callback_must_be_a_function(manager):
    assert error(manager, "setTimeout('code', 1)")["name"] == "TypeError"
