"""Libraries with threads of their own go on working after a rollback, with nothing to redo."""

import pytest
from hosts.fixtures import LEVELS
from support.python_kernel import crash, note_of_crash, value

# What is set up, a use, and its value.
LIBRARIES = {
    "polars": (
        "import polars; rows = polars.DataFrame({'n': range(10**5)})",
        "rows.sort('n').write_parquet('rows'); polars.scan_parquet('rows').sum().collect().item()",
        4999950000,
    ),
    "duckdb": (
        "import duckdb; db = duckdb.connect(config={'threads': 2})",
        "db.sql('select count(distinct range % 1000) from range(1000000)').fetchall()",
        [(1000,)],
    ),
    "arrow": (
        "import pyarrow; rows = pyarrow.table({'key': [1, 2, 3] * 10**5})",
        "rows.group_by('key').aggregate([]).num_rows",
        3,
    ),
    "openmp": (
        "import numpy; from sklearn.ensemble import HistGradientBoostingClassifier as Model\n"
        "points = numpy.arange(4000.0).reshape(-1, 1); is_high = points[:, 0] >= 2000",
        "Model(max_iter=5).fit(points, is_high).predict([[5], [3995]]).tolist()",
        [False, True],
    ),
    "grpc": (
        "import grpc; from concurrent.futures import ThreadPoolExecutor\n"
        "shout = {'Shout': grpc.unary_unary_rpc_method_handler(lambda text, _: text.upper())}\n"
        "handlers = [grpc.method_handlers_generic_handler('S', shout)]\n"
        "server = grpc.server(ThreadPoolExecutor(2), handlers)\n"
        "port = server.add_insecure_port('127.0.0.1:0'); server.start()\n"
        "call = grpc.insecure_channel(f'127.0.0.1:{port}').unary_unary('/S/Shout')",
        "call(b'hi', timeout=60)",
        b"HI",
    ),
    "zeromq": (
        "import zmq; inbox, outbox = map(zmq.Context().socket, [zmq.PULL, zmq.PUSH])\n"
        "outbox.connect(f\"tcp://127.0.0.1:{inbox.bind_to_random_port('tcp://127.0.0.1')}\")",
        "outbox.send(b'hi'); inbox.recv()",
        b"hi",
    ),
    "multiprocessing": (
        "import multiprocessing.pool; pool = multiprocessing.pool.ThreadPool(2)\n"
        "line = multiprocessing.Queue()",
        "pool.map(line.put, [7]); line.get(timeout=60)",
        7,
    ),
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", LIBRARIES)
def test_it_works_again(serve, name, level):
    set_up, use, expected = LIBRARIES[name]
    manager = serve("--sandbox", level, f"--network={str(level == 'basic').lower()}")
    # The library is loaded only after a first rollback, and so never knew the first process id.
    value(manager, "import sqlite3")
    crash(manager)
    value(manager, set_up)
    for _ in range(3):
        cell = manager.py(use)
        assert (cell.get("value"), cell.get("lateOutput")) == (repr(expected), None), cell
        assert note_of_crash(manager, use) == ""


def test_the_random_numbers_of_openssl_do_not_repeat(manager):
    value(manager, "import ssl; ssl.RAND_bytes(16)")
    undone = crash(manager, "print(ssl.RAND_bytes(16).hex())")["output"]
    assert manager.py("print(ssl.RAND_bytes(16).hex())")["output"] != undone
