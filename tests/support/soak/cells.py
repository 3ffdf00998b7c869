"""The code that a soak runs, in each language."""

from typing import NamedTuple

COMPLETED, RAISED = ("completed", None), ("failed", "error")
CRASHED, OUT_OF_MEMORY = ("failed", "crash"), ("failed", "memory")


class Deed(NamedTuple):
    """`ending` is the state and cause if nothing disturbs it, or None if it then never ends."""

    code: str
    ending: tuple | None = COMPLETED
    weight: float = 1


# Every cell begins by swapping its own number for the last cell's, which it shows. So each one
# tells whether the kernel's state was what the manager had said.
STAMP = {
    "py": "was, stamp = globals().get('stamp', 0), NUMBER; print(f'<{was}>')\n",
    "js": "var was = globalThis.stamp ?? 0; globalThis.stamp = NUMBER; console.log(`<${was}>`);\n",
    "bash": 'was=${stamp-0} stamp=NUMBER; echo "<$was>"\n',
}
ASLEEP = {
    "py": Deed("import time; time.sleep(600)", None, 3),
    "js": Deed("await new Promise(wake => setTimeout(wake, 600_000))", None, 3),
    "bash": Deed("sleep 600", None, 3),
}
ENDING = {
    "py": [
        Deed("stamp", weight=60),
        Deed("def double(n): return 2 * n\nrows = [double(n) for n in range(20)]", weight=20),
        Deed("1 / 0", RAISED, 5),
        Deed("import time; time.sleep(0.002)", weight=5),
        Deed("import threading; (lambda t: t.start() or t.join())(threading.Thread(target=int))"),
        Deed("print('x' * 100_000)", weight=0.3),
    ],
    "js": [
        Deed("stamp", weight=60),
        Deed("const double = n => 2 * n; let rows = [1, 2, 3].map(double)", weight=20),
        Deed("null.field", RAISED, 5),
        Deed("await new Promise(wake => setTimeout(wake, 2))", weight=5),
        Deed("console.log('x'.repeat(100_000))", weight=0.3),
    ],
    "bash": [
        Deed(":", weight=60),
        Deed("double() { echo $((2 * $1)); }; double 2", weight=20),
        Deed("false", RAISED, 5),
        Deed("exit 3", RAISED),
        Deed("echo a | cat", weight=2),
        Deed("printf '%100000s\\n' x", weight=0.3),
    ],
}
ENDLESS = {
    "py": [
        ASLEEP["py"],
        Deed("while True: pass", None, 4),
        Deed("sum(range(10**12))", None),
        Deed("import os; os.system('sleep 600 & sleep 600'); import time; time.sleep(600)", None),
        Deed(
            "import threading as t; t.Thread(target=t.Event().wait).start(); t.Event().wait()", None
        ),
    ],
    "js": [
        ASLEEP["js"],
        Deed("while (true) {}", None, 4),
        Deed("Array.prototype.reverse.call({ length: 2 ** 53 - 1 })", None, 0.5),
    ],
    "bash": [
        ASLEEP["bash"],
        Deed("while :; do :; done", None, 3),
        Deed("sleep 600 | sleep 600", None),
        Deed("(trap '' INT; sleep 600)", None),
    ],
}
FATAL = {
    "py": [Deed("import os; os.abort()", CRASHED), Deed("import os; os._exit(3)", CRASHED)],
    "bash": [Deed("kill -9 $$", CRASHED)],
}
HOG = Deed("{ const all = []; for (;;) all.push(new Uint8Array(100_000)) }", OUT_OF_MEMORY)
# An object that is made while the heap is far larger than before has the cycles collected.
SHOW_HEAP = Deed("void [new ArrayBuffer(8 << 20), {}]; process.memoryUsage().heapUsed")

# One thread waits on a queue. The other wakes by itself, and waits on a descriptor.
START_THREADS = """
def start():
    import builtins, queue, select, socket, threading
    questions, (near, far) = queue.SimpleQueue(), socket.socketpair()

    def answer():
        while True:
            questions.get().put(threading.current_thread().name)

    def echo():
        while True:
            if select.select([far], [], [], 0.5)[0]:
                far.send(far.recv(64))

    def ask_threads():
        answers = queue.SimpleQueue()
        questions.put(answers)
        near.send(b'ping')
        names = [thread.name for thread in threading.enumerate()]
        assert (answers.get(), near.recv(64)) == ('answer', b'ping') and 'echo' in names, names

    for work in answer, echo:
        threading.Thread(target=work, name=work.__name__, daemon=True).start()
    builtins.ask_threads = ask_threads
start()
del start
"""
ASK_THREADS = Deed("ask_threads()")

WRITE = {
    "py": "write('NAME', 'TEXT')",
    "js": "require('fs').writeFileSync('NAME', 'TEXT')",
    "bash": "printf TEXT >NAME",
}
REMOVE = {
    "py": "import os; os.remove('NAME')",
    "js": "require('fs').unlinkSync('NAME')",
    "bash": "rm NAME",
}
SHOW_FILES = {
    "py": "import os\nfor name in os.listdir(): print(f'{name}={read(name)}')",
    "js": "for (const it of require('fs').readdirSync('.'))"
    " console.log(`${it}=${require('fs').readFileSync(it)}`)",
    "bash": 'for it in *; do [[ ! -e $it ]] || { read -r text <"$it"; echo "$it=$text"; }; done',
}

# Each shows the first part of the answer as it comes, and then the rest.
REQUESTS = {
    "py": [
        """
def get():
    import urllib.request
    with urllib.request.urlopen('http://HOST/PATH') as response:
        print(response.read(4).decode())
        print(response.read().decode())
get()""",
        """
def get():
    import base64, contextlib, http.client, os, urllib.parse
    proxy = urllib.parse.urlsplit(os.environ['HTTP_PROXY'])
    with contextlib.closing(http.client.HTTPConnection(proxy.hostname, proxy.port)) as tunnel:
        key = base64.b64encode(f'{proxy.username}:{proxy.password}'.encode()).decode()
        tunnel.set_tunnel('HOST', headers={'Proxy-Authorization': f'Basic {key}'})
        tunnel.request('GET', '/PATH')
        with tunnel.getresponse() as response:
            print(response.read(4).decode())
            print(response.read().decode())
get()""",
    ],
    "js": [
        "for await (const part of (await fetch('http://HOST/PATH')).body)"
        " console.log(new TextDecoder().decode(part))"
    ],
}

# Python keeps the last error's frames, with any socket in them, and a cycle may hold one too.
LET_GO = {
    "py": [Deed("1 / 0", RAISED), Deed("import gc; gc.collect()")],
    "js": [],
    "bash": [],
}
