"""A real Ray cluster of two nodes, on loopback. What it must do is in support/ray_scenes.py."""

import subprocess
import sys

import pytest
from support.ray_driver import play


@pytest.mark.slow
def test_a_cluster_of_two_nodes_loses_one_and_accounts_for_every_cell(ray_environment):
    play("two_nodes", ray_environment)


def test_the_extra_names_what_it_lacks(ray_environment):
    def failure(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=ray_environment, capture_output=True, text=True).stderr

    assert "install cellkeep[ray]" in failure("-S", "-c", "import cellkeep.ray")
    assert "Call ray.init()" in failure("-c", "import cellkeep.ray; cellkeep.ray.Cluster()")
