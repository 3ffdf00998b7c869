import itertools

import pytest
from support import cases

CASES = cases.load()
FILES = itertools.groupby(CASES, lambda name: name.partition("/")[0])
QUICK = {name for _, names in FILES for name in itertools.islice(names, 4)}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in CASES]
)
def test_case(manager, workspace, name):
    cases.run(manager, workspace, CASES[name])
