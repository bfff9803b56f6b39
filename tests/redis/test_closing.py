"""Once a client or a worker has closed, its threads do nothing more to the store."""

import threading

import pytest
from harness import eventually

from memfence_redis import MemFence
from memfence_redis._redis import background
from memfence_redis._redis.requests import Call, Invoke, KeepArchived


@pytest.fixture
def fence(client):
    with MemFence.from_url(client.url, prefix=client.prefix) as fence:
        yield fence


def write(fence):
    return Call(0, ("SET", f"{fence.prefix}:late", 1))


@pytest.mark.parametrize("following", [write, lambda fence: KeepArchived(is_urgent=True)], ids=["write", "thread"])
def test_a_sweep_that_is_under_way_goes_no_further(fence, one_backend, monkeypatch, following):
    monkeypatch.setattr(background, "_LAST_WORDS", 0)
    chores, begun, closed = fence._engine.background, threading.Event(), threading.Event()

    def sweep():
        yield Invoke(lambda: begun.set() or closed.wait(30), None)
        yield following(fence)

    chores._sweep_once = sweep
    chores.sweep_within(0)
    assert begun.wait(30)
    sweeper = chores._sweeper()._thread
    fence.close()
    closed.set()
    sweeper.join(30)

    assert not one_backend.raw.exists(f"{fence.prefix}:late") and not chores._archiver()._thread


def test_closing_waits_for_the_call_that_is_being_made(fence, monkeypatch):
    monkeypatch.setattr(background, "_LAST_WORDS", 30)
    chores, begun, order = fence._engine.background, threading.Event(), []

    def slow_call():
        begun.set()
        eventually(lambda: not chores._sweeper()._thread)
        order.append("answered")

    def sweep():
        yield Invoke(slow_call, None)

    chores._sweep_once = sweep
    chores.sweep_within(0)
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
