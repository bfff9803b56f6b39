"""The app that the dumps were made with, and that finishes their work. It runs on every release, by public names.

A step's input names its handler. While a dump is being made the world is broken: tools fail and handlers hang.
"""

import functools
import math
import threading
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum

from memfence_redis import App, NoRetry, RetryLater, tool

# Every lease, delay and back-off is this long, so nothing lapses while a dump is made, and all have when it is loaded.
LONG = 600
YEAR = 365 * 86400
PAYLOAD = {"big": 10**30, "float": 1.0, "empty": [[], {}, None], "text": "é👩‍👧"}
HANDLERS = {}


@dataclass
class World:
    calls: list[str] = field(default_factory=list)  # "<task> <word>" for each tool or memo that really ran
    turn: float = math.inf  # which of the workers that make a dump this is
    hung: Counter[str] = field(default_factory=Counter)  # by task

    @property
    def is_broken(self):
        return self.turn < math.inf


world = World()


def happen(task, word):
    world.calls.append(f"{task} {word}")
    return word


def has_happened(task, word):
    return f"{task} {word}" in world.calls


def hang(task):
    """Here the worker is killed."""
    if world.is_broken:
        world.hung.update([task])
        threading.Event().wait()


def die():
    if world.is_broken:
        raise NoRetry("on purpose")


def pause_in_turn(turn):
    if world.turn <= turn:
        raise RetryLater(LONG)


class Declined(Exception):
    def __init__(self, message, code):
        super().__init__(message)
        self.code = code


@tool(harmless=Declined)
def charge(task, word):
    """It would work on a replay, on top of the fallback."""
    if world.is_broken:
        raise Declined("no funds", 402)
    return happen(task, word)


def fails_after(task, word):
    happen(task, word)
    raise OSError("no reply")


def fails_before(task, word):
    if world.is_broken:
        raise OSError("no reply")
    return happen(task, word)


@tool(timeout=None)
def hangs_after(task, word):
    happen(task, word)
    hang(task)


@tool(timeout=None, idempotent=True)
def hangs_before(task, word):
    hang(task)
    return happen(task, word)


class Old(str, Enum):  # noqa: UP042  str() of these is "Old.SMS", which is how 0.1 spelled them in keys
    SMS = "sms"
    KEY = "enum key"


def logged(function):
    return functools.wraps(function, updated=())(lambda **arguments: function(**arguments))


mail = tool(happen, name="mail")
refund = tool(happen, name="refund", policy="ask")
picky = tool(happen, name="picky", policy=lambda task, word: "never" if word == "forbidden" else "allow")
browse = tool(happen, name="browse", returns="untrusted")
reconciled = tool(fails_after, name="wire", settle=LONG, reconcile=lambda key, arguments: arguments["word"])
named_by_enum = tool(happen, name=Old.SMS)
wrapped = logged(tool(happen, name="inner"))  # 0.1 knew it as "happen"


def call(step, function, word, **options):
    return step.effect(function, {"task": step.task_id, "word": word}, **options)


def think(step, word):
    return step.memo(word, lambda: happen(step.task_id, word))


def declined(step, word, **options):
    try:
        return call(step, charge, word, **options)
    except Declined as error:
        return f"{error} {error.code}"


def handler(function):
    HANDLERS[function.__name__] = function
    return function


@dataclass
class Case:
    """One task. `results` are those of its runs, in any order; a run that is not to be done gives its state."""

    calls: list[str]
    results: list[object]
    role: str
    options: dict[str, object]


def case(cases, calls, *results, role="agent", **options):
    """Without `results`, it has one run, which returns the words of its calls."""

    def register(function):
        cases[function.__name__] = Case(calls.split(), list(results or [calls.split()]), role, options)
        return handler(function)

    return register


def handle(step):
    name, *arguments = step.input
    return HANDLERS[name](step, *arguments)


async def handle_async(step):
    return await handle(step)


def build_app(*, first_release=False, schedules=False):
    app = App()
    # No worker serves "later" at the end, so its steps stay queued. The releases take turns at those of "relay".
    for role in "agent", "later", "relay", "fragile":
        app.role(role, writes="work", backoff=LONG, timeout=None)(handle)
    app.role("guarded", echo_guard=True)(handle)
    rate = 1 / LONG if world.is_broken else 100
    app.role("limited", writes="work", concurrency=1, rate=rate, timeout=None)(handle)
    if not first_release:
        app.role("racer", timeout=None)(handle_async)
        app.role("tenant", writes="work", group_concurrency=1, group_rate=rate, timeout=None)(handle)
    if schedules:
        app.schedule("tick", "later", ["says", "tick"], every=1)
        app.schedule("report", "later", ["says", "report"], cron="*/10 * * * *", tz="UTC", priority="low", group="cron")
    return app


@handler
def says(step, word):
    return call(step, mail, word)
