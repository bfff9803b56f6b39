"""Makes and loads a dump of a store with steps in flight.

A released format's dump is never made again. For a new format: PYTHONPATH=tests python tests/release/dumps.py FILE
"""

import contextlib
import json
import re
import sys
import threading
from pathlib import Path

import redis
from harness import eventually

from memfence_redis import App, ApprovalRequired, MemFence, NoRetry, Worker, tool
from memfence_redis._servers.embedded import Embedded

PREFIX, SECRET = "dump", "not a real secret"
PAYLOAD = {"big": 10**30, "float": 1.0, "empty": [[], {}, None], "text": "é👩‍👧"}


def build_app(calls, before_landing):
    app = App()

    def mail(to):
        calls.append(f"mail {to}")
        return "sent"

    @app.role("fan")
    def fan(step):
        step.fan_out("branch", ["quick", "slow"], join="join")

    @app.role("branch", writes="work")
    def branch(step):
        draft = step.memo("draft", lambda: calls.append("model") or step.input)
        step.write([draft, step.effect(mail, {"to": step.input})])
        before_landing(step)

    @app.role("join", writes="work")
    def join(step):
        step.bridge([branch.entry for branch in step.branches], "joined")
        return [branch.entry.payload for branch in step.branches]

    @app.role("echo")
    def echo(step):
        if step.input == "refund":
            return step.effect(tool(mail, name="refund", policy="ask"), {"to": "customer"})
        before_landing(step)
        return step.input

    @app.role("asks", writes="chat")
    def asks(step):
        step.emit(step.memo("greeting", lambda: calls.append("model") or "hello"))
        order = step.wait("order", question={"text": "Which order?"})
        step.append([order])
        return step.items("chat")

    @app.role("sleeps")
    def sleeps(step):
        step.sleep("cool off", 600)
        return step.wait("early")

    @app.role("calls")
    def parent(step):
        return step.call("waits")

    app.role("waits")(lambda step: step.wait("late"))
    app.role("ticks")(lambda step: None)
    app.schedule("yearly", "ticks", cron="0 0 1 1 *")

    return app, mail


def fill(fence, taken):
    def before_landing(step):
        if step.input == "dead":
            raise NoRetry("on purpose")
        if step.input == "slow":
            inside.set()
            leave.wait()

    inside, leave = threading.Event(), threading.Event()
    app, mail = build_app([], before_landing)
    for number in range(3):
        fence.update("memory", "notes", lambda old: PAYLOAD, agent_id="solver", key=f"message {number}")
    fence.prune("memory", "notes", keep=2)
    fence.effect(mail, {"to": "billing"}, key="invoice-42")
    with contextlib.suppress(ApprovalRequired):
        fence.effect(tool(mail, name="gift", policy="ask"), {"to": "ada"}, key="gift-1")
    fence.approve(next(fence.effects()).id, by="grace")
    for items in ["first"], [PAYLOAD]:
        fence.append("asks", "chat", items, agent_id="asks")
    fence.signal("sleeps", "early", "kept", key="once")
    with Worker(app, fence):
        fanned = fence.submit("fan", task_id="fanned")
        for task_id, message in ("done", "done"), ("dead", "dead"), ("blocked", "refund"), ("blocked", "held"):
            fence.submit("echo", message, task_id=task_id).wait()
        fence.submit("echo", "delayed", task_id="delayed", delay=600)
        for role in "asks", "sleeps", "calls":
            fence.submit(role, task_id=role)
        eventually(lambda: sum(queue.parked for queue in fence.queues()) == 4)
        eventually(lambda: inside.is_set() and fanned.status().branches_ended)
        for priority in "low", "high":
            fence.submit("fair", priority, task_id=priority, priority=priority, group="tenant")
        for number in range(2):
            fence.submit("later", number, task_id="queued")
        dumped = taken()
        leave.set()
    return dumped


def take(raw):
    """Every time is moved ten years back, so that leases have lapsed and delays have passed on any clock."""
    back, root = 10 * 365 * 86400 * 1000, f"{Path(__file__).resolve().parents[2]}/"  # tracebacks hold paths

    def text(value):
        return re.sub(r"\b1\d{12}\b", lambda time: str(int(time[0]) - back), value.decode("latin-1").replace(root, ""))

    keys = {}
    for key in sorted(raw.keys(f"{PREFIX}:*")):
        kind = raw.type(key).decode()
        if raw.pttl(key) > 0:
            continue
        if kind == "string":
            value = text(raw.get(key))
        elif kind == "hash":
            value = {text(field): text(item) for field, item in sorted(raw.hgetall(key).items())}
        elif kind == "zset":
            value = {
                text(member): score and int(score) - back for member, score in raw.zrange(key, 0, -1, withscores=True)
            }
        else:
            value = {
                text(id): {text(name): text(item) for name, item in entry.items()} for id, entry in raw.xrange(key)
            }
        if value:
            keys[text(key)] = [kind, value]
    return keys


def load(raw, path, prefix):
    for key, (kind, value) in json.loads(path.read_text()).items():
        key = prefix + key.removeprefix(PREFIX)
        if kind == "string":
            raw.set(key, value)
        elif kind == "hash":
            raw.hset(key, mapping={field: item.encode("latin-1") for field, item in value.items()})
        elif kind == "zset":
            raw.zadd(key, value)
        else:
            for id, entry in value.items():
                raw.xadd(key, {"step": entry} if isinstance(entry, str) else entry, id=id)


if __name__ == "__main__":
    with (
        Embedded() as server,
        MemFence.from_url(server.url, prefix=PREFIX, secret=SECRET, partitions=2) as fence,
        redis.Redis.from_url(server.url, protocol=2) as raw,
    ):
        Path(sys.argv[1]).write_text(json.dumps(fill(fence, lambda: take(raw)), indent=1) + "\n")
