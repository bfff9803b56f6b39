"""What the fixtures are made of. Real servers are those in MEMFENCE_TEST_SERVERS, or else the first on PATH."""

import asyncio
import contextlib
import importlib
import inspect
import json
import os
import threading
from dataclasses import dataclass

import pytest
import redis

from memfence_redis import AsyncLock, AsyncRun, MemFence
from memfence_redis._embedded import binaries
from memfence_redis._embedded.embedded import Embedded
from memfence_redis._embedded.server import Server
from memfence_redis._embedded.workspace import wait_until
from memfence_redis._load.servers.cluster import Cluster
from memfence_redis._runs import forgetting
from memfence_redis._store import keys
from memfence_redis._store.script import Script

HOLDERS_OF_SCRIPTS = [f"{noun}.scripts" for noun in ("_store", "_memory", "_effects", "_runs", "_replay", "_worker")]
SCRIPTS = {
    script.name: script
    for module in (*HOLDERS_OF_SCRIPTS, "_store.migration.changes")
    for script in vars(importlib.import_module(f"memfence_redis.{module}")).values()
    if isinstance(script, Script)
}
BINARIES = [path for path in os.environ.get("MEMFENCE_TEST_SERVERS", "").split(os.pathsep) if path] or [binaries.find()]


def label(binary):
    return f"{os.path.split(binary)[1]}-{binaries.version(binary)[0]}" if binary else "real-server"


PLAIN_SERVERS = [label(binary) for binary in BINARIES]
BACKENDS = ["fakeredis", *PLAIN_SERVERS, "cluster", "acl"]
CLIENTS = ["blocking", "asyncio"]


def usable(binary):
    if binary and binaries.version(binary) >= binaries.OLDEST:
        return binary
    reason = "needs a real server: install redis-server 7.0+ or valkey-server"
    if os.environ.get("MEMFENCE_REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)


@dataclass
class Backend:
    name: str
    url: str
    raw: redis.Redis
    """A client with every right, for looking at and damaging what is stored."""

    def key(self, fence, name, task_id=None):
        partition = keys.Layout(fence.prefix, 16).partition_of(task_id or "")
        return partition.task_key(name, task_id)


def start_backend(name, stack):
    if name == "fakeredis" or (name == "default" and not BINARIES[0]):
        url = stack.enter_context(Embedded("fakeredis")).url
        return Backend("fakeredis", url, stack.enter_context(redis.Redis.from_url(url, protocol=2)))
    binary = usable({label(binary): binary for binary in BINARIES}.get(name, BINARIES[0]))
    if name == "cluster":
        url = stack.enter_context(Cluster(binary)).url
        raw = redis.RedisCluster.from_url("redis://" + url.partition("://")[2].split(",")[0], protocol=2)
        return Backend(name, url, stack.enter_context(raw))
    server = stack.enter_context(Server(binary, acl=keys.acl_rule("test") if name == "acl" else None))
    raw = redis.Redis("127.0.0.1", server.port, password=server.password, protocol=2)
    return Backend(name, server.url, stack.enter_context(raw))


def eventually(condition, timeout=30):
    """Waits for something that has no event to wait on, and returns it."""
    found = []
    wait_until(lambda: found.append(condition()) or found[-1], inspect.getsource(condition).strip(), timeout)
    return found[-1]


def stored_keys(backend, prefix):
    options = {"target_nodes": "primaries"} if backend.name == "cluster" else {}
    return sorted(key.decode() for key in backend.raw.keys(f"{prefix}:*", **options))


def leaked_keys(backend, prefix):
    """What finished tasks left beyond their record, and what is left once every task is deleted."""
    raw, leaks = backend.raw, []
    if not (manifest := raw.get(keys.manifest(prefix))):
        return stored_keys(backend, prefix)
    with MemFence.from_url(backend.url, prefix=prefix) as fence:
        layout = keys.Layout(prefix, json.loads(manifest)["partitions"])
        for task_id in list(fence.tasks()):
            partition, runs = layout.partition_of(task_id), list(fence.runs(task_id))
            is_fork = any(run.forked_from for run in runs)  # what it was given stays with its task
            if runs and all(run.state == "done" for run in runs) and not fence.steps(task_id) and not is_fork:
                for run in runs:
                    fence._engine.blocking.run(forgetting.forget_now(fence._store, task_id, run.run_id))
                leaks += [
                    field for field in raw.hkeys(partition.task_key("work", task_id)) if not field.startswith(b"inbox:")
                ]
                fields = raw.hkeys(partition.task_key("data", task_id))
                leaks += [
                    field
                    for field in fields
                    if field.startswith(
                        (
                            b"input:",
                            b"memo:",
                            b"journal:",
                            b"listed:",
                            b"cause:",
                            b"traceback:",
                            b"given:",
                            b"said:",
                            b"ended:",
                            b"returned:",
                            b"past:",
                            b"output:",
                            b"errors:",
                            b"branched:",
                            b"unlanded:",
                        )
                    )
                ]
            fence.delete(task_id)
    return leaks + [key for key in stored_keys(backend, prefix) if not _may_remain(raw, key, prefix)]


def _may_remain(raw, key, prefix):
    kind = key.removeprefix(f"{prefix}:").split("}:")[-1].partition(":")[0]
    if kind in ("queue", "ready"):
        return not raw.xlen(key)
    if kind == "counts":
        return not any(b":" in field and not field.endswith(b":pause") for field in raw.hkeys(key))
    if kind == "due":  # withdrawals that a stopped worker or a delete has left to the next sweep
        return all(timer.startswith((b"withdraw:", b"forget:", b"rest:")) for timer in raw.zrange(key, 0, -1))
    if kind in ("open", "attention"):  # effects under business keys outlive tasks
        return not any(
            b"@" in member or member.startswith((b"step ", b"question ")) for member in raw.zrange(key, 0, -1)
        )
    if kind in ("delivery", "pace", "permits"):
        return raw.zscore(key.partition("}:")[0] + "}:lapses", key.partition("}:")[2]) is not None
    return (
        kind
        in (
            "archiving",
            "declared",
            "notices",
            "receipts",
            "lapses",
            "left",
            "replicas",
            "manifest",
            "effect",
            "unreadable",
            "schedules",
        )
        or raw.pttl(key) != -1
    )


class Awaited:
    """Lets blocking test code drive an asyncio object whose loop runs on another thread."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    @classmethod
    @contextlib.contextmanager
    def client(cls, fence):
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            with cls(fence, loop) as driven:
                yield driven
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def _wait(self, awaitable):
        async def wait():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result()

    def _adapt(self, value):
        if inspect.isawaitable(value):
            value = self._wait(value)
        if inspect.isasyncgen(value):
            return self._iterate(value)
        return Awaited(value, self._loop) if isinstance(value, AsyncRun | AsyncLock) else value

    def _iterate(self, items):
        while (item := self._wait(anext(items, None))) is not None:
            yield item

    def __getattr__(self, name):
        value = getattr(self._target, name)
        return (lambda *args, **kwargs: self._adapt(value(*args, **kwargs))) if callable(value) else value

    def __enter__(self):
        self._wait(self._target.__aenter__())
        return self

    def __exit__(self, *exception):
        self._wait(self._target.__aexit__(*exception))


def unwrapped(fence):
    return fence._target if isinstance(fence, Awaited) else fence


def lasting(events):
    """The data of the events that were not retracted."""
    events = list(events)
    retracted = {event_id for event in events if event.kind == "retract" for event_id in event.data}
    return [event.data for event in events if event.kind == "data" and event.id not in retracted]
