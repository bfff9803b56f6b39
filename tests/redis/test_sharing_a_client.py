"""One client among threads, forked children, event loops and cancelled callers."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from deploying import both_clients, bump, echo_app, fresh_prefix, opened
from harness import eventually, unwrapped

from memfence_redis import AsyncMemFence, Worker
from memfence_redis._embedded.server import Server

LARGEST = "x" * (16 * 2**20 - 2)

# In a process of its own: forking the test run would copy its threads' locks.
FORKING = """
import asyncio, os, sys
from memfence_redis import AsyncMemFence, MemFence

fence, awaited = (kind.from_url(sys.argv[1], prefix=sys.argv[2]) for kind in (MemFence, AsyncMemFence))
loop = asyncio.new_event_loop()

def count(loop):
    for _ in range(25):
        fence.update("t", "count", lambda old: (old or 0) + 1, agent_id="a")
        loop.run_until_complete(awaited.update("t", "count", lambda old: (old or 0) + 1, agent_id="a"))

count(loop)
with fence.lock("t", "held", agent_id="a") as lock:
    children = []
    for _ in range(3):
        children.append(os.fork())
        if not children[-1]:
            count(asyncio.new_event_loop())
            fence.close()
            asyncio.run(awaited.close())
            os._exit(0)
    count(loop)
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    lock.commit("still mine")
count(loop)
print(fence.head("t", "count").payload, fence.verify("t").ok)
"""


@both_clients
def test_more_threads_than_connections(kind, any_binary):
    with Server(any_binary) as server, opened(kind, server.url) as fence, ThreadPoolExecutor(100) as threads:
        counts = threads.map(lambda name: [bump(fence, name).payload for _ in range(5)], map(str, range(100)))
        assert list(counts) == [[1, 2, 3, 4, 5]] * 100
        assert server.admin.info("clients")["connected_clients"] <= 33


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_children_share_nothing_with_their_parent(one_backend):
    command = [sys.executable, "-c", FORKING, one_backend.url, fresh_prefix()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.stdout.split() == ["300", "True"], done.stderr


def test_event_loops_one_after_another_and_side_by_side(any_binary):
    async def count():
        for _ in range(5):
            await bump(fence)

    with Server(any_binary) as server:
        fence = AsyncMemFence.from_url(server.url)
        for _ in range(10):
            asyncio.run(count())
        eventually(lambda: server.admin.info("clients")["connected_clients"] <= 2)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda _: asyncio.run(count()), range(20)))
        assert asyncio.run(fence.head("t", "count")).payload == 150
        asyncio.run(fence.close())
        eventually(lambda: server.admin.info("clients")["connected_clients"] == 1)


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
async def test_cancelled_calls_never_hand_their_replies_to_others(any_binary, tls):
    async def write(name):
        entry = await fence.commit(await fence.head(name, "n"), name, agent_id="a")
        return (await fence.read(name, "n", expect=entry.mem_hash)).payload

    with Server(any_binary, tls=tls) as server:
        async with AsyncMemFence.from_url(server.url) as fence:
            for ticks in range(20):  # so that cancellation strikes at each stage, connecting included
                names = [f"{ticks}-{number}" for number in range(20)]
                calls = [asyncio.create_task(write(name)) for name in names]
                for _ in range(ticks):
                    await asyncio.sleep(0)
                for call in calls[::2]:
                    call.cancel()
                assert (await asyncio.gather(*calls, return_exceptions=True))[1::2] == names[1::2]
                for name in names[::2]:
                    assert (await fence.head(name, "n")).payload in (None, name)


@both_clients
def test_the_largest_payload_among_small_calls(kind, one_backend):
    with opened(kind, one_backend.url) as fence, ThreadPoolExecutor(1) as thread:
        small = thread.submit(lambda: [bump(fence).payload for _ in range(50)])
        fence.commit(fence.head("large", "n"), LARGEST, agent_id="a")
        assert fence.head("large", "n").payload == LARGEST
        assert small.result() == list(range(1, 51))
        assert fence.delete("large")


def test_the_largest_payload_through_a_worker(one_backend):
    with opened("blocking", one_backend.url) as fence, Worker(echo_app(), unwrapped(fence)):
        run = fence.submit("echo", LARGEST[:-1000])
        assert run.result(timeout=60) == LARGEST[:-1000]
        assert fence.delete(run.task_id)
