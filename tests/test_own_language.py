"""A Rust program adds a language through the public interface alone."""

import subprocess


def test_the_example_runs_cells_in_its_own_language(binary, environment, workspace):
    example = binary.parent / "examples/own_language"
    printed = subprocess.check_output([example], env=environment, cwd=workspace, text=True)
    assert printed.splitlines() == [
        'sum Completed Some("40")',
        "sum Failed None",
        'sum Completed Some("42")',
        'Some(Added("sum"))',
    ]
