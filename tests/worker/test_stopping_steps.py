"""A handler that is awaiting hears that its run was stopped. Its lease is so long that only the hint can tell it."""

import asyncio
import contextlib
import time

import pytest
from harness import SCRIPTS, eventually

from memfence_redis import App, MemFence, Worker
from memfence_redis._load.servers.relay import Relay
from memfence_redis._redis import background, listener
from memfence_redis._replay.claim import Claim

RENEW = SCRIPTS["replay/renew_step"]


class Hanging:
    """Knows the tasks whose `hangs` has been cancelled, and those whose step is watched, with nothing left to renew."""

    def __init__(self, monkeypatch):
        self.app, self.cancelled, self.watched = App(), set(), set()
        renew = Claim.renew

        def renewing(claim, *args):
            self.watched.discard(claim.task_id)
            if (is_held := (yield from renew(claim, *args))) and claim.rules.name == "hangs":
                self.watched.add(claim.task_id)
            return is_held

        monkeypatch.setattr(Claim, "renew", renewing)

        @self.app.role("hangs")
        async def hangs(step):
            try:
                await asyncio.sleep(600 if step.input is None else 0)
            except asyncio.CancelledError:
                self.cancelled.add(step.task_id)
                raise

        @self.app.role("calls", attempts=1)
        async def calls(step):
            child = asyncio.ensure_future(step.call(step.input or "hangs"))
            ending = await step.wait("end")
            if ending == "fail":
                raise ValueError
            child.cancel()
            if ending == "go on":
                await step.wait("never")

        self.app.role("gives_up", attempts=1)(lambda step: step.call("hangs", timeout=3))


@pytest.mark.parametrize("where", ["real", "cluster"])
def test_every_way_of_stopping_it_is_heard(backends, where, monkeypatch):
    hanging, backend = Hanging(monkeypatch), backends(where)
    with MemFence.from_url(backend.url, prefix="test:stops") as fence, Worker(hanging.app, fence, lease=1200, drain=0):
        runs = {task_id: fence.submit("hangs", task_id=task_id) for task_id in ("cancel", "replace", "delete", "left")}
        fence.submit("hangs", task_id="bulk", group="g"), fence.submit("hangs", task_id="deadline", deadline=3)
        fence.submit("gives_up", task_id="overdue"), fence.submit("calls", "calls", task_id="grandchild")
        runs |= {task_id: fence.submit("calls", task_id=task_id) for task_id in ("fail", "land", "go on", "parent")}
        tasks = set(fence.tasks())
        eventually(lambda: hanging.watched >= tasks - {"deadline", "overdue"})
        runs["cancel"].cancel(), runs["parent"].cancel(), fence.delete("delete"), fence.cancel_all(group="g")
        fence.submit("hangs", "quick", task_id="replace", if_busy="cancel")
        for ending in "fail", "land", "go on":
            fence.signal(ending, "end", ending)
        fence.signal("grandchild", "end", "fail")
        # Those with a time may never have begun, on a slow machine.
        eventually(lambda: hanging.cancelled >= tasks - {"left", "deadline", "overdue"})
        eventually(lambda: [queue.running for queue in fence.queues() if queue.role == "hangs"] == [1])
        eventually(lambda: hanging.watched - hanging.cancelled == {"left"})
        for task_id in tasks:
            fence.delete(task_id)


@pytest.mark.parametrize("trouble", ["connections are cut", "a renewal's reply is lost"])
def test_it_is_heard_through_trouble(client, monkeypatch, trouble):
    hanging = Hanging(monkeypatch)
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(Relay(client.url))
        fence = stack.enter_context(MemFence.from_url(relay.url, prefix=client.prefix))
        stack.enter_context(Worker(hanging.app, fence, lease=1200, drain=0))
        run = client.submit("hangs")
        eventually(lambda: hanging.watched and relay.commands["XREAD"])
        if trouble == "connections are cut":
            relay.cut_connections()
        else:
            for _ in range(2):
                relay.drop_reply(lambda command: command[1] == RENEW.contract.sha)
        run.cancel()
        eventually(lambda: hanging.cancelled)


def test_a_silent_connection_is_given_up_long_before_its_time_out(client, monkeypatch):
    monkeypatch.setattr(listener, "_BLOCK", 0.1)
    with Relay(client.url) as relay:
        url = f"{relay.url}{'&' if '?' in relay.url else '?'}socket_timeout=600"
        with MemFence.from_url(url, prefix=client.prefix) as fence:
            serve, layout = fence._engine.background.serve, fence._engine.background._chores.run(fence._store.open())
            serve(layout.watch("stops", "t", "t"))
            eventually(lambda: relay.commands["XREAD"])
            serve(watch := layout.watch("stops", "t", "t"))
            relay.go_silent(), relay.restore()
            watch.changed.result(20)


def test_many_stops_are_heard_though_their_renewals_take_longer_than_one_may(client, monkeypatch):
    hanging = Hanging(monkeypatch)
    with Worker(hanging.app, client, lease=1200, drain=0) as worker:
        for _ in range(10):
            client.submit("hangs", group="g")
        eventually(lambda: len(hanging.watched) == 10)
        renewals = worker._engine.background._renewals
        pipeline = renewals._pipeline
        renewals._pipeline = lambda node, calls: time.sleep(0.02 * len(calls)) or pipeline(node, calls)
        monkeypatch.setattr(background, "_BATCH_WAIT", 0.1), monkeypatch.setattr(background, "_BATCH", 1)
        client.cancel_all(group="g")
        eventually(lambda: len(hanging.cancelled) == 10, 10)
