"""What moving 100 MB into a session and out again costs, through the Python client."""

import base64
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import wire
from measure import MIB, Row, Samples, in_turns, timed

SIZE = 100_000_000
# Each takes all of its input, and only then gives it back.
HOLD = f"import sys; print(flush=True); sys.stdout.buffer.write(sys.stdin.buffer.read({SIZE}))"
HOLD_IN_FILE = f'echo; head -c {SIZE} > "$0"; cat "$0"'
HOLD_NOTHING = f"echo; head -c {SIZE} > /dev/null; head -c {SIZE} /dev/zero"


def through_pipe(command: list[str], data: bytes) -> Samples:
    """The clock starts once the other process has said that it is ready."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        back = []

        def move() -> None:
            assert child.stdin and child.stdout
            child.stdin.write(data)
            child.stdin.flush()
            back.append(child.stdout.read(len(data)))

        assert child.stdout and child.stdout.readline()
        seconds = timed(move)
    assert len(back[0]) == len(data)
    return [seconds]


def rows() -> Iterator[Row]:
    sys.path.insert(0, str(wire.ROOT / "clients/python"))
    client = import_module("cellkeep")
    data = os.urandom(SIZE)
    with (
        tempfile.TemporaryDirectory() as folder,
        client.Manager(binary=wire.BINARY, state_dir=folder, workspace=":private") as manager,
        wire.cellkeep() as plain,
    ):
        session = manager.session()

        def attached() -> Samples:
            back = []
            seconds = timed(partial(session.upload, data, "local://moved"))
            seconds += timed(lambda: back.append(session.download("local://moved")))
            assert back == [data]
            session.remove_file("local://moved")
            return [seconds]

        def in_base64() -> Samples:
            call, back = partial(plain.call, path="local://moved"), []

            def move() -> None:
                for start in range(0, SIZE, MIB):
                    piece = base64.b64encode(data[start : start + MIB]).decode()
                    call("file.write", data=piece, append=True)
                for start in range(0, SIZE, MIB):
                    back.append(
                        base64.b64decode(call("file.read", offset=start, limit=MIB)["data"])
                    )

            seconds = timed(move)
            assert b"".join(back) == data
            call("file.remove")
            return [seconds]

        def through_file() -> Samples:
            samples = through_pipe(["sh", "-c", HOLD_IN_FILE, f"{folder}/held"], data)
            Path(folder, "held").unlink()
            return samples

        takes = {
            "ours": attached,
            "a plain pipe": lambda: through_pipe([sys.executable, "-c", HOLD], data),
            "a pipe to a file and back": through_file,
            "a pipe that keeps nothing": lambda: through_pipe(["sh", "-c", HOLD_NOTHING], data),
        }
        samples = in_turns(takes, 10)
        samples |= in_turns({"`file.*` in base64": in_base64}, 2)
    yield Row("`upload` and `download` 100 MB", samples.pop("ours"), samples, at_most=3)
