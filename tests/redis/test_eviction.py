"""A server that drops keys to make room."""

import contextlib
import threading
import uuid

import redis
from deploying import bump, opened
from harness import eventually

from memfence_redis import App, ConfigError, Worker, tool
from memfence_redis._embedded.server import Server


def evict_all_that_can_be(server):
    server.admin.set("cached", "x", ex=3600)
    server.admin.config_set("maxmemory", 1)
    with contextlib.suppress(redis.ResponseError):
        server.admin.set("more", "x")
    eventually(lambda: server.admin.info("keyspace")["db0"]["expires"] == 0)
    server.admin.config_set("maxmemory", 0)
    assert server.admin.info("stats")["evicted_keys"]


def test_a_volatile_policy_takes_nothing_that_a_guarantee_rests_on(any_binary):
    app, paid, running, go = App(), [], [], threading.Event()
    app.role("limited", group_concurrency=1)(lambda step: running.append(step.input) or go.wait(30))
    app.role("marker")(lambda step: None)
    pay = tool(lambda: paid.append(1), name="pay")
    with (
        Server(any_binary, settings=[("maxmemory-policy", "volatile-lru")]) as server,
        opened("blocking", server.url) as fence,
        Worker(app, fence),
    ):
        fence.effect(pay, key="order", keep=3600)
        first = fence.submit("limited", 1, group="acme")
        eventually(lambda: running)
        evict_all_that_can_be(server)
        fence.effect(pay, key="order", keep=3600)
        second = fence.submit("limited", 2, group="acme")
        fence.submit("marker").result(30)
        assert (paid, running) == ([1], [1])
        go.set()
        assert first.result(30) and second.result(30)


def test_what_is_kept_for_a_time_still_goes(client):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay")
    eventually(lambda: client.effect(pay, key="order", keep=0.05) or len(paid) > 1)


def test_a_server_that_may_evict_any_key_is_given_no_new_work(any_binary):
    app, running, go = App(), threading.Event(), threading.Event()
    slow = tool(lambda: running.set() or go.wait(30), name="slow")
    app.role("a", writes="n")(lambda step: step.write(step.effect(slow)))

    def is_refused(call):
        try:
            call()
        except ConfigError as error:
            return "maxmemory-policy" in str(error)

    with Server(any_binary) as server, opened("blocking", server.url) as fence, Worker(app, fence):
        server.admin.config_set("maxmemory-policy", "allkeys-lru")
        begun, queued = fence.submit("a", task_id="t"), fence.submit("nobody")
        assert running.wait(30)
        server.admin.config_set("maxmemory", "1gb")
        eventually(lambda: is_refused(lambda: bump(fence, "other")))
        eventually(lambda: is_refused(lambda: fence.submit("nobody", task_id="other")))
        eventually(lambda: is_refused(lambda: fence.effect(dict, key=uuid.uuid4().hex)))
        go.set()
        assert begun.wait(30).state == "done" and fence.head("t", "n").payload is True
        assert queued.cancel() and fence.delete("t")
