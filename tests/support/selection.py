"""Which tests a run takes, and how many processes share them. docs/testing.md has the rules."""

import os
from collections import defaultdict

import pytest
from hosts.fixtures import HAS_NAMESPACES, OTHER_PYTHONS

QUICK_FUNCTIONS = 3
MAX_WORKERS = 8
AVAILABLE = {"namespaces": HAS_NAMESPACES, "root": os.geteuid() == 0}
LACKING = [marker for marker, is_there in AVAILABLE.items() if not is_there]


def text_parameters(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else []
    return [value for value in values if isinstance(value, str)]


def mark_by_parameters(item):
    for text in text_parameters(item):
        if text == "strict" or text.startswith("strict-"):
            item.add_marker("namespaces")
        if text in OTHER_PYTHONS:
            item.add_marker("other_python")


def mark_quick(items):
    """The first and last parameters differ most: another language, or another kind of host."""
    files = defaultdict(lambda: defaultdict(list))
    for item in items:
        if not item.get_closest_marker("slow"):
            files[item.path][item.originalname].append(item)
    for functions in files.values():
        for variants in list(functions.values())[:QUICK_FUNCTIONS]:
            variants[0].add_marker("quick")
            variants[-1].add_marker("quick")


# Before `-m` reads the markers.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    kept, deselected = [], []
    for item in items:
        mark_by_parameters(item)
        (deselected if any(map(item.get_closest_marker, LACKING)) else kept).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = kept
    mark_quick(items)


def pytest_terminal_summary(terminalreporter):
    for marker in LACKING:
        terminalreporter.line(f"This run is without {marker}: tests marked so are deselected.")


def pytest_xdist_auto_num_workers():
    """Tests spend much of their time waiting, so one more than there are processors."""
    return min(len(os.sched_getaffinity(0)) + 1, MAX_WORKERS)
