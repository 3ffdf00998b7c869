"""Many episodes from one prepared state. Each has its own variables and, where it can, files.

python examples/rollouts.py [EPISODES]
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import cellkeep

PREPARE = """
import random
write("log.txt", "prepared\\n")
position = 0

def walk(seed, steps=100):
    global position
    dice = random.Random(seed)
    for _ in range(steps):
        position += dice.choice([-1, 1])
    with open("log.txt", "a") as log:
        print("walked to", position, file=log)
    return position
"""


def main(episodes: int) -> None:
    with cellkeep.Manager(workspace=":private") as manager:
        files: Literal["shared", "own"] = "own" if manager.info().sandbox == "strict" else "shared"
        base = manager.session("base")
        base.run(PREPARE)

        def reward(seed: int) -> int:
            with base.fork(files=files) as episode:
                return int(episode.run("walk(seed)", inputs={"seed": seed}, result="json").json)

        with ThreadPoolExecutor(4) as threads:
            rewards = list(threads.map(reward, range(episodes)))
        print(f"{episodes} episodes; the best reached {max(rewards)}")
        lines = len(base.download("log.txt").splitlines())
        print(f"The base is at {base.get('position')}. Lines in its log: {lines}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40)
