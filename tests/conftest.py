"""Servers and clients for the behavioural suite. Each test gets a prefix of its own, checked for leaks after it."""

import contextlib
import gc
import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import selection
from harness import BACKENDS, BINARIES, CLIENTS, SCRIPTS, Awaited, Backend, label, leaked_keys, start_backend, usable
from hypothesis import settings

from memfence_redis import AsyncMemFence, MemFence
from memfence_redis._store import contracts
from memfence_redis._util.shipped import shipped

# A shell starts background jobs with SIGINT ignored, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STARTUP, os.environ.get("PYTHONPATH")]))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="every server with both clients, and the tests marked wide")
    parser.addoption("--few", action="store_true", help="each test on one server, with one client")


def pytest_configure(config):
    config.addinivalue_line("markers", "wide: more seeds or a larger size of a test that always runs; needs --all")


@pytest.hookimpl(trylast=True)  # after -k
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        left_out = set(selection.left_out(items, config.getoption("--few")))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
    if sys.version_info < (3, 14):  # there Hypothesis would not find what holds its generator, and warn
        gc.freeze()  # all is imported, and need not be searched for garbage again


@pytest.fixture(scope="session")
def backends():
    started = {}
    with contextlib.ExitStack() as stack:

        def get(name) -> Backend:
            if name not in started:
                started[name] = start_backend(name, stack)
            return started[name]

        yield get


@pytest.fixture(params=BACKENDS)
def backend(request, backends):
    """Every server in turn: fakeredis, each real one, a Cluster, and one behind the documented ACL."""
    return backends(request.param)


@pytest.fixture
def one_backend(backends):
    """A real server if there is one, for tests of what does not depend on the server."""
    return backends("default")


@pytest.fixture
def real_backend(backends):
    return backends("real")


@contextlib.contextmanager
def _fresh_prefix(backend):
    prefix = f"test:{uuid.uuid4().hex[:12]}"
    yield prefix
    assert leaked_keys(backend, prefix) == []


@pytest.fixture
def prefix(backend):
    with _fresh_prefix(backend) as name:
        yield name


@pytest.fixture(params=CLIENTS)
def connect(request, backend, prefix):
    """Makes clients of each kind in turn. The asyncio one is driven from a thread, so one test serves both."""
    with contextlib.ExitStack() as stack:

        def make(url=backend.url, **options):
            if request.param == "blocking":
                return stack.enter_context(MemFence.from_url(url, prefix=prefix, **options))
            return stack.enter_context(Awaited.client(AsyncMemFence.from_url(url, prefix=prefix, **options)))

        yield make


@pytest.fixture
def fence(connect):
    return connect()


@pytest.fixture
def client(one_backend):
    """One blocking client on one server, for slower tests. Its `.url` and `.prefix` serve other processes."""
    with _fresh_prefix(one_backend) as name, MemFence.from_url(one_backend.url, prefix=name) as fence:
        yield fence


@pytest.fixture
def memfence(client, tmp_path):
    """Runs the command line against `client`'s store, in `tmp_path`. `.start` leaves it running."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MEMFENCE_")}
    env |= {
        "MEMFENCE_URL": client.url,
        "MEMFENCE_PREFIX": client.prefix,
        "PYTHONPATH": os.pathsep.join([STARTUP, *map(str, Path(__file__).parents[:2])]),
    }
    env["HF_HUB_OFFLINE"] = "1"  # no command waits for a download
    command, started = [sys.executable, "-m", "memfence_redis"], []

    def run(*args, extra_env=(), **options):
        return subprocess.run(
            [*command, *map(str, args)],
            env=env | dict(extra_env),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=100,
            **options,
        )

    def start(*args, extra_env=(), **options):
        started.append(
            subprocess.Popen([*command, *map(str, args)], env=env | dict(extra_env), cwd=tmp_path, text=True, **options)
        )
        return started[-1]

    run.start = start
    yield run
    for process in started:
        process.kill()
        with process:
            pass


@pytest.fixture
def impatient(monkeypatch):
    """For a handler with an await that cannot be judged."""
    monkeypatch.setattr("memfence_redis._replay.order.PATIENCE", 0.5)


@pytest.fixture
def lua(tmp_path, monkeypatch):
    """A copy of the scripts, which this process loads in place of the real ones."""

    def forget_loaded():
        contracts.load.cache_clear()
        for script in SCRIPTS.values():
            for loaded in "contract", "_blobs":
                vars(script).pop(loaded, None)

    folder = Path(shutil.copytree(shipped("lua"), tmp_path / "lua"))
    monkeypatch.setattr(contracts, "shipped", lambda name: folder)
    forget_loaded()
    yield folder
    forget_loaded()


@pytest.fixture(params=BINARIES, ids=label)
def each_binary(request):
    return usable(request.param)


@pytest.fixture
def any_binary():
    return usable(BINARIES[0])
