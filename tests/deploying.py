"""What the deployment tests share."""

import contextlib
import itertools
import socket
import uuid

import pytest
from harness import Awaited

from memfence_redis import App, AsyncMemFence, MemFence
from memfence_redis._store import keys
from memfence_redis._util import log

both_clients = pytest.mark.parametrize("kind", ["blocking", "asyncio"])


def fresh_prefix():
    return f"test:{uuid.uuid4().hex[:12]}"


def opened(kind, target, **options):
    """A client of that kind for a URL or a redis-py client, as a context manager. Tests drive both alike."""
    options.setdefault("prefix", fresh_prefix())
    client_class = MemFence if kind == "blocking" else AsyncMemFence
    fence = (client_class.from_url if isinstance(target, str) else client_class)(target, **options)
    return fence if kind == "blocking" else Awaited.client(fence)


def bump(fence, task_id="t", **options):
    return fence.update(task_id, "count", lambda old: (old or 0) + 1, agent_id="counter", **options)


def echo_app():
    app = App()

    @app.role("echo", writes="heard")
    async def echo(step):
        step.write(step.input)
        return step.input

    return app


def exercise(fence):
    """A little of everything whose replies differ between protocols, decodings and servers."""
    task_id, payload, sent = uuid.uuid4().hex, {"text": "λ \r\n \0", "big": 2**70, "none": []}, []
    with fence.lock(task_id, "plan", agent_id="planner") as lock:
        entry = lock.commit(payload)
    assert fence.read(task_id, "plan", expect=entry.mem_hash).payload == payload

    def send(to):
        sent.append(to)
        return len(sent)

    assert [fence.effect(send, {"to": "a"}, key=task_id) for _ in range(2)] == [1, 1]
    assert list(fence.history(task_id, "plan")) == [entry]
    assert fence.verify(task_id).ok
    assert task_id in fence.tasks()
    assert fence.delete(task_id)


def partition_of(prefix, task_id):
    return keys.Layout(prefix, 16).partition_of(task_id)


def task_on(cluster, shard):
    names = (f"task-{number}" for number in itertools.count())
    return next(name for name in names if cluster.shard_of(partition_of("any", name).slot) == shard)


@contextlib.contextmanager
def closed_port():
    """A loopback port that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@contextlib.contextmanager
def events():
    seen = []

    def listener(event, fields):
        seen.append((event, fields))

    log.listeners.append(listener)
    try:
        yield seen
    finally:
        log.listeners.remove(listener)
