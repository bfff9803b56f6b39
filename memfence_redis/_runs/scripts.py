"""The calls of the scripts in lua/runs/."""

from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

from .._store import records
from .._store.script import Script
from .._store.scripts import Waking
from ..models import Priority


class WakeArgs(TypedDict):
    step: int
    roles: list[str]
    settled: NotRequired[str | None]


class WakeReply(Waking):
    outcome: Literal["woken", "taken_over", "blocked", "early", "gone"]
    effect: NotRequired[str]


WAKE = Script("runs/wake", WakeArgs, WakeReply, confirm=False)


class PageArgs(TypedDict):
    """Where a removal that takes several calls has got to, and the queues that it has come to need."""

    cursor: str
    roles: list[str]


class PageReply(TypedDict, total=False):
    cursor: str | int
    need: str  # a role whose queue must be declared before this page can be finished


def turn_page(args: PageArgs, reply: PageReply) -> None:
    if "need" in reply:
        args["roles"].append(reply["need"])
    else:
        args["cursor"] = str(reply["cursor"])


class StopArgs(PageArgs):
    run: str
    cancel: NotRequired[bool]
    expect: NotRequired[str | None]


class StopReply(PageReply, Waking):
    outcome: Literal["stopped", "more", "unchanged", "stale"]
    first: NotRequired[bool]  # this call stopped the run, or discarded something of a run that was done


STOP = Script("runs/stop", StopArgs, StopReply)


class DeleteArgs(PageArgs, total=False):
    start: Literal["now", "if_expired"] | None
    erase: bool
    erased: list[str] | None
    archive: Literal["claim", "take"] | None
    archived: str | None
    deleted: str | None
    expect: str | None


class DeleteReply(PageReply, Waking):
    outcome: Literal["deleted", "more", "checking", "kept", "missing", "unarchived", "outdated", "stale"]
    version: NotRequired[str]
    expires: NotRequired[int]
    deleted: NotRequired[str]
    has_archive: NotRequired[bool]
    erase: NotRequired[list[str]]  # effects' keys


DELETE = Script("runs/delete", DeleteArgs, DeleteReply)


class ExpireArgs(TypedDict, total=False):
    after: int | None


class ExpireReply(TypedDict):
    outcome: Literal["set", "missing"]


EXPIRE = Script("runs/expire", ExpireArgs, ExpireReply)


class RunArgs(TypedDict):
    run: str


class DiscardArgs(RunArgs):
    roles: list[str]


class DiscardReply(Waking):
    outcome: Literal["discarded", "more"]
    need: NotRequired[str]


DISCARD = Script("runs/discard", DiscardArgs, DiscardReply, confirm=False)


class RemainsArgs(TypedDict):
    step: int


class RemainsReply(Waking):
    outcome: Literal["cleared", "more"]


CLEAR_REMAINS = Script("runs/clear_remains", RemainsArgs, RemainsReply, confirm=False)


class OverdueArgs(TypedDict):
    child: int


class OverdueReply(Waking):
    outcome: Literal["timed_out", "unchanged"]


OVERDUE = Script("runs/overdue", OverdueArgs, OverdueReply, confirm=False)


class ExpireEventsReply(TypedDict):
    outcome: Literal["expired"]


EXPIRE_EVENTS = Script("runs/expire_events", RunArgs, ExpireEventsReply)


class _NewRun(TypedDict):
    run: str
    roles: list[str]
    input: bytes
    inherited: NotRequired[str | None]
    delay: NotRequired[int | None]
    retention: NotRequired[int | None]
    history: NotRequired[int | None]
    priority: NotRequired[Priority | None]
    group: NotRequired[str | None]
    tags: NotRequired[dict[str, str] | None]


class SubmitArgs(_NewRun):
    of: NotRequired[str]
    budget: NotRequired[int | None]
    deadline: NotRequired[int | None]
    full: NotRequired[bool]  # refuse it, unless it is a repeat
    if_busy: NotRequired[Literal["cancel", "reject"] | None]


class SubmitReply(TypedDict):
    outcome: Literal["submitted", "duplicate", "other", "full", "busy", "deleting"]
    cancelled: NotRequired[list[str]]


SUBMIT = Script("runs/submit", SubmitArgs, SubmitReply)


class DeliverArgs(_NewRun):
    latest: int


class DeliverReply(TypedDict):
    outcome: Literal["submitted", "duplicate", "late", "deleting"]


DELIVER = Script("runs/deliver", DeliverArgs, DeliverReply)


class DraftArgs(TypedDict):
    beside: list[str]
    fields: list[int]
    words: list[bytes]
    first: NotRequired[bool]


class DraftReply(TypedDict):
    outcome: Literal["drafted", "lapsed"]


DRAFT = Script("runs/draft", DraftArgs, DraftReply)


class _Published(TypedDict):
    beside: list[str]
    roles: list[str]


class PublishArgs(_Published, total=False):
    retention: int | None
    # For a fork:
    run: str
    input: bytes
    step: Mapping[str, object]
    fork: records.Fork
    of: str
    inherited: str | None
    budget: int | None
    priority: Priority | None
    group: str | None
    tags: dict[str, str] | None
    history: int | None


class PublishReply(Waking):
    outcome: Literal["published", "duplicate", "exists", "lapsed", "deleting"]


PUBLISH = Script("runs/publish", PublishArgs, PublishReply)


class IndexArgs(TypedDict, total=False):
    start: bool


class IndexReply(TypedDict):
    outcome: Literal["indexed", "more"]
    wake: NotRequired[list[str]]


INDEX_TASK = Script("runs/index_task", IndexArgs, IndexReply, confirm=False)


class SkipArgs(RunArgs):
    served: dict[str, bool]
    by: NotRequired[int]


class SkipReply(Waking):
    outcome: Literal["idle", "busy", "skipped"]
    ahead: NotRequired[int]
    effects: NotRequired[list[str]]


SKIP = Script("runs/skip", SkipArgs, SkipReply)


class RunStepsArgs(RunArgs):
    first: int


class RunStepsReply(TypedDict):
    outcome: Literal["listed"]
    more: NotRequired[int]
    steps: NotRequired[list[bytes]]


RUN_STEPS = Script("runs/run_steps", RunStepsArgs, RunStepsReply)


class RecentArgs(TypedDict):
    cursor: str
    most: int
    since: dict[str, int]


Picked = tuple[int, list[bytes], list[tuple[int, bytes]]]  # a count, the open ones, and the newest with their times


class RecentReply(TypedDict):
    outcome: Literal["scanned"]
    cursor: str
    runs: Picked
    effects: Picked


RECENT = Script("runs/recent", RecentArgs, RecentReply)


class HistoryArgs(RunStepsArgs, total=False):
    last: int | None


class HistoryReply(TypedDict):
    outcome: Literal["steps", "missing"]
    run: NotRequired[records.Run]
    steps: NotRequired[list[list[bytes | None]]]


HISTORY = Script("runs/history", HistoryArgs, HistoryReply)


class CallsArgs(TypedDict):
    step: int
    first: int
    last: int


class CallsReply(TypedDict):
    outcome: Literal["calls"]
    now: int
    calls: list[list[bytes | None]]


HISTORY_CALLS = Script("runs/history_calls", CallsArgs, CallsReply)


class ForgetHistoryArgs(RunArgs, total=False):
    early: bool


class ForgetHistoryReply(Waking):
    outcome: Literal["forgotten", "more", "kept"]


FORGET_HISTORY = Script("runs/forget_history", ForgetHistoryArgs, ForgetHistoryReply, confirm=False)


class RedriveArgs(TypedDict):
    step: int
    roles: list[str]
    fresh: NotRequired[bool]
    expect: NotRequired[str | None]


class RedriveReply(Waking):
    outcome: Literal["redriven", "unchanged", "stale"]
    parent: NotRequired[tuple[int, str]]  # its id and its role


REDRIVE = Script("runs/redrive", RedriveArgs, RedriveReply)


class BudgetArgs(RunArgs):
    budget: int


class BudgetReply(TypedDict):
    outcome: Literal["set"]


BUDGET = Script("runs/budget", BudgetArgs, BudgetReply)


class ResultReply(TypedDict):
    outcome: Literal["done", "not_done"]
    result: NotRequired[bytes | None]


RESULT = Script("runs/result", RunArgs, ResultReply)


Counted = records.StepState | Literal["unreadable"]


class DepthArgs(TypedDict):
    roles: list[str]


class DepthReply(TypedDict):
    outcome: Literal["depth"]
    steps: dict[Counted, int]
    age: int
    paused: NotRequired[bool]


DEPTH = Script("runs/depth", DepthArgs, DepthReply)


class SeenWait(TypedDict):
    step: int
    number: int
    version: str


class SignalArgs(TypedDict):
    name: str
    signal: bytes
    most: int
    key: NotRequired[str | None]
    reply_to: NotRequired[str | None]
    wait: NotRequired[SeenWait | None]
    retention: NotRequired[int | None]


class SignalReply(Waking):
    outcome: Literal["sent", "duplicate", "full", "unasked", "deleting"]
    kept: NotRequired[int]


SIGNAL = Script("runs/signal", SignalArgs, SignalReply)


class FollowArgs(RunArgs):
    after: NotRequired[int | None]


class FollowReply(TypedDict):
    outcome: Literal["run", "missing"]
    run: NotRequired[records.Run]
    events: NotRequired[list[bytes]]


FOLLOW = Script("runs/follow", FollowArgs, FollowReply)


class DeclareArgs(TypedDict):
    version: str
    since: int
    next: int
    definition: records.ScheduleDefinition


class DeclareReply(TypedDict):
    outcome: Literal["declared"]
    after: int


DECLARE_SCHEDULE = Script("runs/declare_schedule", DeclareArgs, DeclareReply)


class FireArgs(DeliverArgs):
    schedule: str
    version: str
    instant: int
    next: int


class FireReply(TypedDict):
    outcome: Literal["started", "skipped", "passed", "untimely", "undeclared", "deleting"]


FIRE_SCHEDULE = Script("runs/fire_schedule", FireArgs, FireReply)
