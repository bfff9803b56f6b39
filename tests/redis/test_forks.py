"""Forks, with and without Python's at-fork hooks, and the receipts that a copy of a process could share."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from deploying import bump

from memfence_redis import OutcomeUnknown
from memfence_redis._store import contracts, receipts
from memfence_redis._store.script import Script
from memfence_redis._store.scripts import ENTRIES

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# libc's fork runs no hooks, as under uWSGI.
PROGRAM = """
import asyncio, ctypes, os, signal, sys, time, traceback
from memfence_redis import App, AsyncMemFence, MemFence, Worker

fence = MemFence.from_url(sys.argv[1], prefix=sys.argv[2])
fork = os.fork if sys.argv[3] == "python" else ctypes.PyDLL(None).fork

def in_child(work):
    if not (pid := fork()):
        signal.alarm(20)
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0, work.__name__

def bump(client=fence):
    return client.update("t", "count", lambda old: (old or 0) + 1, agent_id="a")

def bump_with_asyncio():
    asyncio.run(bump(AsyncMemFence.sharing(fence)))

def outlast_a_lease():
    with fence.lock("t", "own", agent_id="a", lease=0.6) as own:
        time.sleep(0.9)
        own.commit("renewed")

def leave_the_block():
    held.__exit__(None, None, None)
    fence.close()

def work():
    with worker:
        assert f":{os.getpid()}:" in worker.name
        assert fence.submit("echo", 1).result(10) == 1

app = App()
app.role("echo")(lambda step: step.input)
worker = Worker(app, fence)
bump(), bump_with_asyncio()
with fence.lock("t", "held", agent_id="a") as held:
    time.sleep(0.05)  # a thread that wants the GIL during libc's fork would hang the child
    for each in bump, bump, bump_with_asyncio, outlast_a_lease, leave_the_block, work:
        in_child(each)
    held.commit("still mine")
bump()
"""


@pytest.mark.parametrize("fork", ["python", "libc"])
def test_a_child_shares_nothing_with_its_parent_or_its_siblings(client, fork):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, client.url, client.prefix, fork], capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    assert [client.head("t", name).payload for name in ("count", "own", "held")] == [6, "renewed", "still mine"]


def test_a_receipt_does_not_answer_another_call_of_the_same_number(client):
    for name in map(str, range(20)):
        heads = [client.head("t", f"{name}-{copy}") for copy in "ab"]
        bump(client)
        number = next(receipts._numbers)
        for head in heads:
            receipts._numbers = itertools.count(number)  # as in a restored snapshot
            with contextlib.suppress(OutcomeUnknown):
                assert client.commit(head, 1, agent_id="a") == client.head("t", head.mem_ns)


def test_a_script_that_one_thread_is_loading_holds_up_no_other(monkeypatch):
    """A fork would copy whatever it held, and nobody would release that."""
    loading, done, load = threading.Event(), threading.Event(), contracts.load
    slow, other = (Script(ENTRIES.name, ENTRIES.args_type, ENTRIES.reply_type) for _ in range(2))
    monkeypatch.setattr(
        contracts, "load", lambda name: (loading.is_set() or loading.set() or done.wait(), load(name))[1]
    )
    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(lambda: slow.contract)
            assert loading.wait(30) and pool.submit(lambda: other.contract).result(30) == load(other.name)
        finally:
            done.set()
