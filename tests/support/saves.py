"""Saves a session and opens another from the file, through the wire protocol."""

from support.client import PATIENCE


def run(manager, language, code, session="default"):
    """The cell's value, or for bash its output. It must complete."""
    cell = manager.call("run", language=language, code=code, session=session, timeout=PATIENCE - 10)
    assert cell["state"] == "completed", cell
    return cell["output"] if language == "bash" else cell.get("value")


def reasons(answer):
    return {entry["name"]: entry["why"] for entry in answer["skipped"]}


def load(manager, path, session="loaded", **settings):
    return manager.call("session.open", session=session, settings=settings, **{"from": str(path)})


def carry_over(manager, language, cells, checks):
    """Runs each check here and in a session from a save, where it must give the same value."""
    for cell in cells:
        run(manager, language, cell)
    assert reasons(manager.call("session.save", path="carried.save")) == {}
    assert reasons(load(manager, "carried.save")) == {}
    # What was loaded must be fit to save in turn.
    assert reasons(manager.call("session.save", session="loaded", path="again.save")) == {}
    assert reasons(load(manager, "again.save", "again")) == {}
    for check in checks:
        here, *there = (run(manager, language, check, it) for it in ("default", "loaded", "again"))
        assert here and there == [here, here], check
