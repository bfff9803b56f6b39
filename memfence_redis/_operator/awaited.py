"""What a task's steps wait for, and which signals it keeps. Nothing here writes."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, cast

from .._redis.requests import Op, Page
from .._runs import runs, signals
from .._runs.listing import state_of
from .._store import messages, places, reads, records, seals
from .._store.messages import EventId
from .._store.store import Store
from ..models import Trust

WaitKind = Literal["signal", "sleep", "child"]
WaitState = Literal["open", "done", "failed", "timed_out"]
_PAGE = 200
_PAGE_OF_SIGNALS = 50
# Of a child's unfinished steps, the one that says most about it comes first.
_TELLING = ("blocked", "running", "queued", "paused", "parked", "delayed", "held", "waiting", "dead")


class Wait(NamedTuple):
    """One thing that a step waits for. It has ended once it is not "open", though its step may not have run since."""

    run_id: str
    step_id: int
    number: int  # tells it from the step's other waits
    role: str
    kind: WaitKind
    name: str  # the signal's, the sleep's, or the child's role
    state: WaitState
    until: str | None  # when it times out; for a sleep, when it wakes
    version: str  # tells it from a later wait under the same number: see lua/runs/signal.lua
    question: Any = None
    question_id: str | None = None  # of its event, for reply_to
    child_id: int | None = None  # the child's branch number, and the id of its first step
    child_step: int | None = None  # where an open child stands: one of its steps, and that step's state
    child_state: str | None = None
    error: str | None = None  # of a child that failed


class Inbox(NamedTuple):
    """A signal's name that is in use: with none `kept`, some step has a wait for it."""

    name: str
    kept: int


class KeptSignal(NamedTuple):
    name: str
    place: int  # the next wait takes number 1
    out_of: int
    value: Any
    trust: Trust


def waits(store: Store, task_id: str, step_ids: Collection[int] | None) -> Op[Page[Wait]]:
    """The open ones first. Of those that have ended, only children, and what a step has yet to wake up to."""
    task_id = store.task_id(task_id)
    found = [
        wait
        for wait in (yield from reads.waits(store, task_id))
        if (wait["state"] in ("open", "offered") or "child" in wait) and (step_ids is None or wait["step"] in step_ids)
    ]
    if not found:
        return [], None
    found, steps, now = yield from _in_force(store, task_id, found)
    of_child = defaultdict[int | None, list[records.Step]](list)
    for step in steps.values():
        of_child[records.child_of(step)].append(step)

    def describe(wait: records.Wait, entry: records.JournalEntry, question: bytes | None) -> Wait:
        step, (kind, _, name) = steps[wait["step"]], entry["wait"].partition(":")
        state, until = _state(wait, now), seals.timestamp(wait["till"]) if "till" in wait else None
        version = wait.get("question") or f"{step['run']}/{wait.get('round', 0)}"
        place = step["run"], step["id"], wait["number"], step["role"]
        row = Wait(*place, cast(WaitKind, kind), name, state, until, version)
        if kind != "child":
            box, asked = places.events(store.vault, task_id, step["run"]), question and question.partition(b"\n")[2]
            question_id = None if "halted" in step else wait.get("question")  # a reply to it would be refused
            return row._replace(question=messages.question_in(asked, box), question_id=question_id)
        if row.state == "open" and (inside := of_child[wait["child"]]):
            telling = min(inside, key=lambda each: (_TELLING.index(each["state"]), each["id"]))
            row = row._replace(child_step=telling["id"], child_state=state_of(telling)[0])
        return row._replace(child_id=wait["child"], error=wait.get("error"))

    def page(start: int) -> Op[Page[Wait]]:
        some = found[start : start + _PAGE]
        entries = yield from reads.journal_entries(store, task_id, [(wait["step"], wait["number"]) for wait in some])
        asked = {wait["question"]: at for wait in some if (at := EventId.parse(wait.get("question", "")))}
        questions = dict(zip(asked, (yield from reads.events(store, task_id, list(asked.values()))), strict=True))
        rows = [
            describe(wait, entry, questions.get(wait.get("question", "")))
            for wait, entry in zip(some, entries, strict=True)
            if entry and "wait" in entry and "cancelled" not in entry  # or its step has landed, or given up on it
        ]
        return rows, page(start + _PAGE) if start + _PAGE < len(found) else None

    return (yield from page(0))


def _in_force(
    store: Store, task_id: str, found: list[records.Wait]
) -> Op[tuple[list[records.Wait], dict[int, records.Step], int]]:
    """Those of the waits that still matter, the open ones first; with the task's steps, and the server's time."""
    steps = {step["id"]: step for step in (yield from reads.steps(store, task_id))}
    now = yield from reads.server_time((yield from store.open()).partition_of(task_id))
    # A dead letter takes no signal and wakes from no sleep.
    found = [w for w in found if w["step"] in steps and ("child" in w or steps[w["step"]]["state"] != "dead")]
    return sorted(found, key=lambda wait: (_state(wait, now) != "open", wait["step"], wait["number"])), steps, now


def _state(wait: records.Wait, now: int) -> WaitState:
    """The record of a wait whose time is up stays open until its step runs again."""
    if wait["state"] == "open" and wait.get("till", now + 1) <= now:
        return "timed_out" if "name" in wait or "child" in wait else "done"
    return "done" if wait["state"] == "offered" else cast(WaitState, wait["state"])


def inboxes(store: Store, task_id: str) -> Op[list[Inbox]]:
    found = yield from reads.inboxes(store, store.task_id(task_id))
    return [Inbox(name, inbox["last"] - inbox["first"] + 1) for name, inbox in sorted(found.items())]


def kept_signals(store: Store, task_id: str) -> Op[Page[KeptSignal]]:
    """By name, and then oldest first."""
    task_id = store.task_id(task_id)
    held = yield from reads.inboxes(store, task_id)
    spots = [(name, number) for name in sorted(held) for number in range(held[name]["first"], held[name]["last"] + 1)]

    def page(start: int) -> Op[Page[KeptSignal]]:
        some, rows = spots[start : start + _PAGE_OF_SIGNALS], []
        for (name, number), stored in zip(some, (yield from reads.signals(store, task_id, some)), strict=True):
            if stored:  # or a wait has just taken it
                before, (wrapped, untrusted) = held[name]["first"] - 1, messages.opened_signal(stored)
                place, trust = (number - before, held[name]["last"] - before), "untrusted" if untrusted else "trusted"
                value = places.signals(store.vault, task_id, name).shown(wrapped)
                rows.append(KeptSignal(name, *place, value, cast(Trust, trust)))
        return rows, page(start + len(some)) if start + len(some) < len(spots) else None

    return (yield from page(0))


def was_signalled(store: Store, task_id: str, name: str, key: str) -> Op[bool]:
    """Whether a signal of that name has been sent under that key."""
    field = f"signalled:{signals.stored_key(store, name, key)}"
    return (yield from reads.field(store, store.task_id(task_id), "data", field)) is not None


def before_last_events(store: Store, task_id: str, run_id: str, count: int) -> Op[str | None]:
    """The id after which the run has so many events. None if it has no more than that."""
    run = runs.reference(store, task_id, run_id)
    record = yield from run.record()
    number = record.get("events", 0) - count
    return str(EventId(run.run_id, number)) if number > record.get("events_expired", 0) else None
