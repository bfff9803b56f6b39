"""Once a client or a worker has closed, its threads start nothing more. test_archive.py has the archiver."""

import asyncio
import threading

import pytest
from harness import eventually

from memfence_redis import AsyncMemFence, MemFence
from memfence_redis._redis import background
from memfence_redis._redis.requests import Call, Invoke, ReadyToRenew


@pytest.fixture
def fence(client):
    with MemFence.from_url(client.url, prefix=client.prefix) as fence:
        yield fence


def write(fence):
    return Call(0, ("SET", f"{fence.prefix}:late", 1))


def start(chores, name, work):
    chore, attribute = {
        "sweep": (chores._sweeper(), "_sweep_once"),
        "room": (chores._room_maker(), "_make_room_in"),
    }[name]
    setattr(chores, attribute, work)
    chore.run_within(0)
    return chore._thread


@pytest.mark.parametrize("name", ["sweep", "room"])
@pytest.mark.parametrize("following", [write, lambda fence: ReadyToRenew()], ids=["write", "thread"])
def test_work_that_is_under_way_goes_no_further(fence, one_backend, monkeypatch, name, following):
    monkeypatch.setattr(background, "_LAST_WORDS", 0)
    chores, begun, closed = fence._engine.background, threading.Event(), threading.Event()

    def work(*slot):
        yield Invoke(lambda: begun.set() or closed.wait(30), None)
        yield following(fence)

    thread = start(chores, name, work)
    assert begun.wait(30)
    fence.close()
    closed.set()
    thread.join(30)

    assert not one_backend.raw.exists(f"{fence.prefix}:late") and not chores._renewer()._thread


async def test_the_event_loop_goes_on_while_its_client_waits(client, monkeypatch):
    monkeypatch.setattr(background, "_LAST_WORDS", 30)
    loop, begun, order = asyncio.get_running_loop(), asyncio.Event(), []

    def slow_call():
        loop.call_soon_threadsafe(begun.set)
        eventually(lambda: not chores._sweeper()._thread)
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(10)
        order.append("the loop has run")

    def sweep():
        yield Invoke(slow_call, None)

    async with AsyncMemFence.from_url(client.url, prefix=client.prefix) as fence:
        start(chores := fence._engine.background, "sweep", sweep)
        await begun.wait()
    assert order == ["the loop has run"]


def test_closing_waits_for_the_call_that_is_being_made(fence, monkeypatch):
    monkeypatch.setattr(background, "_LAST_WORDS", 30)
    chores, begun, order = fence._engine.background, threading.Event(), []

    def slow_call():
        begun.set()
        eventually(lambda: not chores._sweeper()._thread)
        order.append("answered")

    def sweep():
        yield Invoke(slow_call, None)

    start(chores, "sweep", sweep)
    assert begun.wait(30)
    fence.close()
    order.append("closed")

    assert eventually(lambda: len(order) == 2 and order) == ["answered", "closed"]


def test_a_chore_can_stop_itself():
    """As when the garbage collector finds a forgotten client on the client's own thread."""
    stopped = threading.Event()
    chore = background.Chore("memfence-test", lambda: chore.stop(3600) or stopped.set())
    chore.run_within(0)
    assert stopped.wait(30)
