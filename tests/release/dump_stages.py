"""What the old releases do to make a dump. Each stage is a process of one of them, which ends as if it were killed.

It is run by make_dumps.py, and only ever on 0.1 or 0.2, so it may use their private names.
"""

import contextlib
import json
import logging
import os
import socket
import sys
import threading
import time
from pathlib import Path

import dump_cases
import redis
from dump_app import (
    LONG,
    PAYLOAD,
    YEAR,
    Old,
    build_app,
    charge,
    fails_after,
    hang,
    happen,
    mail,
    named_by_enum,
    refund,
    world,
)
from dump_reading import read_store
from opentelemetry.sdk.trace import TracerProvider

import memfence_redis
from memfence_redis import MemFence, MemFenceError, Unavailable, Worker, telemetry, tool
from memfence_redis.models import Limits

IS_FIRST_RELEASE = not hasattr(memfence_redis, "current_step")
if not IS_FIRST_RELEASE:
    import dump_cases_2


def is_lost(script, task_id, args):
    """The calls that never reach Redis, as if their caller had died just before."""
    roles = args.get("roles")
    return {
        ("begin", "taken"): True,
        ("wake", "never_woken"): True,
        ("land", "outbox"): roles == ["@outbox"],
        ("suspend", "outbox"): True,
        # These learn from their first call which queues they need, and do the work in the second.
        ("stop", "cancelling"): roles,
        ("delete", "deleting"): roles,
        ("discard", "discarding"): roles,
        ("delete", "erasing"): args.get("erased"),
        ("withdraw_effect", ""): args.get("waiter", "") and args["waiter"].endswith(":withdrawing"),
    }.get((script, task_id))


def tap(effect_keys):
    """Loses some calls, and notes what each effect's key is the hash of."""
    if IS_FIRST_RELEASE:
        from memfence_redis import _chain as hashing
        from memfence_redis._ops.store import Store

        def script(store, name, task_id, args, *more, real=Store.script, **options):
            if is_lost(name, task_id, args):
                raise Unavailable("The call was lost.")
            return (yield from real(store, name, task_id, args, *more, **options))

        Store.script = script
    else:
        from memfence_redis._store import addresses as hashing
        from memfence_redis._store.script import BatchedScript, Script

        def call(script, store, target, args, real=Script.__call__, **options):
            if is_lost(script.name.rpartition("/")[2], target if isinstance(target, str) else "", args):
                raise Unavailable("The call was lost.")
            return (yield from real(script, store, target, args, **options))

        Script.__call__ = call
        BatchedScript.in_company = lambda script, store, task_id, args, home: call(script, store, task_id, args)

    def digest_of(kind, *parts, real=hashing.digest_of):
        digest = real(kind, *parts)
        if kind in ("step", "key"):
            effect_keys[digest[:32]] = [kind, *map(str, parts[1:])]  # all but the prefix
        return digest

    hashing.digest_of = digest_of


def until(condition, what):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, f"{what} did not happen"
        time.sleep(0.01)


def in_background(function, *arguments, **options):
    threading.Thread(target=function, args=arguments, kwargs=options, daemon=True).start()


class Stage:
    def __init__(self, url, secret, scale, turn):
        self.url, self.secret, self.scale, world.turn = url, secret, scale, turn
        self.fence, self.served = self.connect(), set()
        self.cases = dump_cases.RESTING | dump_cases.INTERRUPTED | dump_cases.RELAYED
        self.resting = list(dump_cases.RESTING)
        self.interrupted = list(dump_cases.INTERRUPTED)
        if not IS_FIRST_RELEASE:
            self.cases |= dump_cases_2.RESTING | dump_cases_2.INTERRUPTED
            self.resting += dump_cases_2.RESTING
            self.interrupted += dump_cases_2.INTERRUPTED

    def connect(self, **options):
        return MemFence.from_url(self.url, prefix="dump", secret=self.secret, partitions=2, **options)

    def worker(self, *roles, fence=None, lease=LONG, schedules=False):
        self.served = {*roles, "@outbox"}
        app = build_app(first_release=IS_FIRST_RELEASE, schedules=schedules)
        return Worker(app, fence or self.fence, roles=roles, lease=lease, concurrency=64)

    def start_worker(self, *roles, **options):
        self.worker(*roles, **options).__enter__()

    def tasks(self, *names):
        """The ids of these cases' tasks, with their copies."""
        copies = [f"~{number}" for number in range(1, self.scale)]
        known = [name for name in names if name in self.cases]
        return [name + copy for name in known for copy in ["", *(copies if name in self.resting else ())]]

    def submit(self, *names):
        for task_id in self.tasks(*names):
            case = self.cases[name := task_id.partition("~")[0]]
            self.fence.submit(case.role, [name], task_id=task_id, **case.options)

    def run_of(self, task_id):
        return self.fence.run(task_id, next(iter(self.fence.runs(task_id))).run_id)

    def effect_of(self, task_id):
        """The open one that blocks its step."""
        return next(step.effect for step in self.fence.steps(task_id) if step.effect)

    def settle(self, *names):
        """Waits until their steps have got as far as they will."""

        def is_still(task_id):
            steps = [step for step in self.fence.steps(task_id) if step.role in self.served]
            running = sum(step.state == "running" for step in steps)
            return running == world.hung[task_id] and not any(step.state == "queued" for step in steps)

        for _ in range(2):  # some wait for a timer of 10 ms
            for task_id in self.tasks(*names):
                until(lambda task_id=task_id: is_still(task_id), f"the rest of {task_id}")
            time.sleep(0.1)
            with contextlib.suppress(Unavailable):
                self.fence.sweep()

    def resume(self, *names):
        for task_id in names:
            for step in self.fence.steps(task_id):
                if step.state == "paused":
                    self.fence.run(task_id, step.run_id).retry(step.step_id)
        self.settle(*names)

    def crash(self):
        """Twice, so that the step becomes a suspect."""
        if not list(self.fence.runs("suspect")):
            self.submit("suspect")
        self.start_worker("fragile", lease=0.3)
        until(lambda: world.hung["suspect"], "the crash")

    def fill(self):
        self.write_memory()
        self.start_graph()
        self.call_effects()
        self.prepare()
        self.leave_queued_again()
        self.work()
        if not IS_FIRST_RELEASE:
            self.use_format_2()
        self.leave_under_way()

    def write_memory(self):
        fence = self.fence
        for number in range(3):
            fence.update("memory", "notes", lambda old: PAYLOAD, agent_id="solver", key=f"message {number}")
        fence.prune("memory", "notes", keep=2)
        fence.grant("memory", "notes", "editor")
        labels = {"agent_id": "reader", "reason": "fetched", "trust": "untrusted", "internal": True, "step_id": 7}
        empty = fence.head("memory", "web")
        page = fence.commit(empty, "a page", **labels)
        for head, agent_id in (empty, "reader"), (page, "stranger"):
            with contextlib.suppress(MemFenceError):  # each leaves an incident
                fence.commit(head, "refused", agent_id=agent_id)
        parents = [page, fence.head("memory", "notes")]
        fence.bridge(parents, into=fence.head("memory", "merged"), payload="both", agent_id="solver")

        def lose_a_race(old):
            if old:
                hang("contended")
            fence.commit(fence.head("contended", "count"), 1, agent_id="counter")

        in_background(fence.update, "contended", "count", lose_a_race, agent_id="counter")
        until(lambda: world.hung["contended"], "the second try")

        retaining = self.connect(retention=YEAR)
        for task_id in "retained", "expiring", "kept":
            retaining.update(task_id, "notes", lambda old: "something", agent_id="solver")
        fence.expire("expiring", LONG)
        fence.expire("kept", None)

    def start_graph(self):
        from dump_graph import THREAD, build_graph  # slow to import

        build_graph(self.fence).invoke({"log": ["hello"]}, THREAD)

    def call_effects(self):
        fence, slow_may_end = self.fence, threading.Event()

        def call(function, word, key=None, **options):
            try:
                fence.effect(function, {"task": "client", "word": word}, key=key or f"client {word}", **options)
            except Exception as error:
                return getattr(error, "effect_id", None)

        def slow(task, word):
            slow_may_end.wait()
            return happen(task, word)

        call(mail, "done")
        call(mail, "kept", keep=YEAR / 12)
        call(named_by_enum, "enum", Old.KEY)
        call(charge, "failed")
        call(fails_after, "unknown")
        call(refund, "pending")
        fence.approve(call(refund, "approved"), by="grace")
        fence.deny(call(refund, "denied"), by="grace", reason="fraud")
        call(tool(lambda task, word: {happen(task, word): object()}, name="odd"), "unstorable")
        fence.resolve(call(tool(slow, timeout=0.01), "duplicate"), applied=False, by="grace")
        slow_may_end.set()
        until(lambda: any(effect.duplicate for effect in fence.effects()), "the duplicate")

    def prepare(self):
        """What some cases find in their tasks."""
        fence = self.fence
        for task_id in self.tasks("retrying"):
            fence.update(task_id, "facts", lambda old: "as first read", agent_id="clerk")
        for task_id in self.tasks("locked_out"):
            fence.lock(task_id, "work", agent_id="agent", lease=LONG).__enter__()
        for task_id in self.tasks("questioning"):
            fence.update(task_id, "work", lambda old: ["first"], agent_id="agent")
            fence.append(task_id, "work", ["second"], agent_id="agent")
        for task_id in self.tasks("sleeping", "racing", "afresh"):
            fence.signal(task_id, "early", "kept", key="once")

    def leave_queued_again(self):
        """Steps that a person or a signal has sent on, and that no worker has taken since."""
        fence = self.fence
        names = "approved", "admitted", "crowd_admitted", "signalled", "distinct", "afresh", "events_expired"
        forgetful = fence if IS_FIRST_RELEASE else self.connect(limits=Limits(events_kept=0.01))
        self.submit(*names)
        with self.worker("later", fence=forgetful):
            self.settle(*names)
        for task_id in self.tasks("approved"):
            fence.approve(self.effect_of(task_id), by="grace")
        for task_id in self.tasks("admitted", "crowd_admitted", "distinct"):
            fence.resolve(self.effect_of(task_id), applied="admitted" in task_id, by="grace")
        for task_id in self.tasks("signalled"):
            fence.signal(task_id, "early", "offered", trust="untrusted")
        for task_id in self.tasks("afresh"):
            self.run_of(task_id).retry(fresh=True)

    def work(self):
        fence = self.fence
        names = [name for name in self.resting + self.interrupted if not list(fence.runs(name))]
        self.submit(*names)
        traces = TracerProvider()
        with telemetry.instrument(tracer_provider=traces), traces.get_tracer("app").start_as_current_span("request"):
            for task_id in self.tasks("queued"):
                fence.submit("later", ["says", "second"], task_id=task_id)
        with redis.Redis.from_url(self.url) as raw:
            raw.xadd(min(raw.keys("dump:*:queue:agent")), {"not": "a step"})
        self.start_worker("agent", "fragile", "guarded", "limited", *(() if IS_FIRST_RELEASE else ("racer", "tenant")))
        until(lambda: world.hung["suspect"] and has_delivered(fence), "the takeover and the delivery")
        self.settle(*(name for name in names if name not in ("taken", "outbox", "passed_over", "low_priority")))

        for task_id in self.tasks("retrying"):
            fence.update(task_id, "facts", lambda old: "changed since", agent_id="clerk")
        for task_id in self.tasks("asking"):
            fence.submit("agent", ["says", "held"], task_id=task_id)
        for task_id in self.tasks("denied"):
            fence.deny(self.effect_of(task_id), by="grace", reason="fraud")
        for task_id in self.tasks("dead_after_asking", "never_woken"):
            fence.approve(self.effect_of(task_id), by="grace")
        for task_id in self.tasks("cancelled"):
            self.run_of(task_id).cancel()
        fence.submit("limited", ["says", "next"], task_id="with_a_permit")
        self.settle("denied", "dead_after_asking")

    def use_format_2(self):
        fence = self.fence
        for task_id in self.tasks("prioritised"):
            fence.submit("later", ["says", "normal"], task_id=task_id, group="acme")
        for task_id in self.tasks("questioning"):
            self.run_of(task_id).wait(0.01)
        fence.signal("stirred", "early", "stirred")
        fence.submit("agent", ["says", "newer"], task_id="replaced", if_busy="cancel")
        fence.submit("tenant", ["says", "sent"], task_id="tenant", group="acme")

        for task_id in "erased", "answered", "erasing":
            with fence.lock(task_id, "work", agent_id="agent") as lock:
                lock.effect(mail, {"task": task_id, "word": "sent"}, key=task_id)
                with contextlib.suppress(MemFenceError):
                    lock.effect(fails_after, {"task": task_id, "word": "unknown"}, key=task_id)
            with contextlib.suppress(Unavailable):
                fence.delete(task_id, erase_effects=True)
        (doubt,) = (effect for effect in fence.effects() if effect.key == "answered")
        for _ in range(2):  # the first result is erased, and the second stays
            fence.resolve(doubt.id, applied=True, result="given", by="grace")
        self.run_schedules()

    def run_schedules(self):
        served = self.served
        with self.worker("guarded", schedules=True):
            until(lambda: any(task_id.startswith("tick:") for task_id in self.fence.tasks()), "the tick")
        self.served = served

    def leave_under_way(self):
        fence = self.fence
        for task_id in "deleting", "withdrawing":
            fence.submit("agent", ["branch_asks", "paid"], task_id=task_id).wait(30)
        fence.submit("later", ["says", "never"], task_id="deleting")
        fence.delete("withdrawing")
        with contextlib.suppress(Unavailable):
            fence.delete("deleting")
        with contextlib.suppress(Unavailable):
            self.run_of("cancelling").cancel()

    def first_turn(self):
        names = "old_new", "old_new_old", "listed_by_new", "asked_of_both", "old_step_waits"
        with self.worker("relay"):
            self.submit(*names)
            self.settle(*names)
        self.fence.update("old_step_waits", "work", lambda old: ["whole"], agent_id="relay")

    def second_turn(self):
        fence, names = self.fence, ("new_old", "landed_by_old", "unlisted_by_old", "approved_by_old", "buried_by_old")
        with self.worker("relay"):
            self.submit(*names)
            fence.approve(self.effect_of("asked_of_both"), by="grace")
            self.resume("old_new", "old_new_old", "listed_by_new")
            self.settle(*names, "asked_of_both")
            fence.submit("relay", ["branch_asks", "paid"], task_id="crowd").wait(30)
        fence.deny(self.effect_of("approved_by_old"), by="grace", reason="fraud")
        self.run_of("buried_by_old").retry()

    def third_turn(self):
        fence = self.fence
        fence.approve(self.effect_of("landed_by_old"), by="grace")
        fence.approve(next(iter(fence.effects("approved_by_old"))).id, by="ada")  # which overturns the denial
        with self.worker("relay"):
            self.resume("new_old", "old_new_old", "unlisted_by_old")
            self.settle("landed_by_old", "buried_by_old")

    def fourth_turn(self):
        until(lambda: not any(queue.workers for queue in self.fence.queues()), "the end of the killed workers")
        with self.worker("relay"):
            self.resume("old_step_waits")
        self.fence.append("old_step_waits", "work", ["appended"], agent_id="relay")

    def read(self):
        return read_store(self.fence)


def has_delivered(fence):
    return any(run.state == "done" for run in fence.runs("addressee"))


def main(notes_file, stage, turn):
    notes = json.loads(Path(notes_file).read_text())
    logging.disable(logging.ERROR)  # all these failures are meant
    socket.gethostname = lambda: "host"
    world.calls = notes["calls"]
    tap(notes["effect keys"])
    notes["read"] = getattr(Stage(notes["url"], notes["secret"], notes["scale"], int(turn)), stage)()
    Path(notes_file).write_text(json.dumps(notes))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)  # with no clean-up, as a kill would
