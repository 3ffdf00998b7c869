"""The other kernels, each driven as its own documentation shows."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pydantic_monty
import quickjs_rs
from jupyter_client.manager import start_new_kernel
from measure import Samples

BARE_PYTHON = """
import json, sys
names = {}
for line in sys.stdin:
    print(json.dumps(repr(eval(json.loads(line), names))), flush=True)
"""

BARE_NODE = """
const vm = require('node:vm'), context = vm.createContext({});
require('node:readline').createInterface({ input: process.stdin }).on('line', line => {
  console.log(JSON.stringify(String(vm.runInContext(JSON.parse(line), context))));
});
"""

LOADED = "import pandas; rows = pandas.DataFrame({'n': range(10**6)})"

BARE_FORK = f"""{LOADED}
import os, sys, time
for _ in sys.stdin:
    start = time.perf_counter()
    os.waitpid(os.fork() or os._exit(0), 0)
    print(time.perf_counter() - start, flush=True)
"""


class Child:
    """A process that answers each line of code with a line: the least that a kernel can be."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self.pid, self._input, self._output = process.pid, process.stdin, process.stdout

    def evaluate(self, code: str) -> str:
        self._input.write(json.dumps(code).encode() + b"\n")
        self._input.flush()
        return str(json.loads(self._output.readline()))

    def add(self) -> None:
        assert self.evaluate("1+1") == "2"


@contextmanager
def bare(language: str) -> Iterator[Child]:
    command = [sys.executable, "-c", BARE_PYTHON] if language == "py" else ["node", "-e", BARE_NODE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Child(process)


@contextmanager
def bare_forks(times: int) -> Iterator[Callable[[], Samples]]:
    """Gives a function that times so many forks, exits and waits of a process that ran `LOADED`."""
    command, pipe = [sys.executable, "-c", BARE_FORK], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as process:

        def take() -> Samples:
            assert process.stdin and process.stdout
            process.stdin.write(b"\n" * times)
            return [float(process.stdout.readline()) for _ in range(times)]

        yield take


class Jupyter:
    def __init__(self, manager: Any, client: Any) -> None:
        self.manager, self.client, self.pid = manager, client, manager.provisioner.pid

    def run(self, code: str) -> list[Any]:
        messages: list[Any] = []
        reply = self.client.execute_interactive(code, output_hook=messages.append, timeout=600)
        assert reply["content"]["status"] == "ok", reply
        return [message["content"] for message in messages]

    def add(self) -> None:
        assert {"text/plain": "2"} in [content.get("data") for content in self.run("1+1")]

    def start(self, code: str) -> None:
        self.client.execute(code, stop_on_error=False)

    def stop(self) -> None:
        self.manager.interrupt_kernel()
        assert self.client.get_shell_msg(timeout=30)["content"]["ename"] == "KeyboardInterrupt"


@contextmanager
def ipykernel() -> Iterator[Jupyter]:
    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)
    try:
        yield Jupyter(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


class Monty:
    def __init__(self, session: Any) -> None:
        self.session = session

    def add(self) -> None:
        assert self.session.feed_run("1+1") == 2


@contextmanager
def monty() -> Iterator[Monty]:
    with pydantic_monty.Monty() as pool, pool.checkout() as session:
        yield Monty(session)


class QuickJs:
    def __init__(self, context: Any) -> None:
        self.context = context

    def add(self) -> None:
        assert self.context.eval("1+1") == 2


@contextmanager
def quickjs() -> Iterator[QuickJs]:
    with quickjs_rs.Runtime() as runtime, runtime.new_context() as context:
        yield QuickJs(context)
