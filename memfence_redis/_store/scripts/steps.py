"""The calls of the scripts in lua/steps/. `roles` names the queues that a script may touch, its step's own first."""

from typing import Literal, NotRequired, TypedDict

from ...models import Priority
from .. import records
from ..script import BatchedScript, Script
from .memory import HeadRef, Renewal, Waking, WithHead, Write


class _NewRun(TypedDict):
    run: str
    roles: list[str]
    input: bytes
    inherited: NotRequired[str | None]
    delay: NotRequired[int | None]
    retention: NotRequired[int | None]
    priority: NotRequired[Priority | None]
    group: NotRequired[str | None]


class SubmitArgs(_NewRun):
    budget: NotRequired[int | None]
    deadline: NotRequired[int | None]
    full: NotRequired[bool]  # refuse it, unless it is a repeat
    if_busy: NotRequired[Literal["cancel", "reject"] | None]


class SubmitReply(TypedDict):
    outcome: Literal["submitted", "duplicate", "full", "busy", "deleting"]
    cancelled: NotRequired[list[str]]


SUBMIT = Script("steps/submit", SubmitArgs, SubmitReply)


class DeliverArgs(_NewRun):
    latest: int


class DeliverReply(TypedDict):
    outcome: Literal["submitted", "duplicate", "late", "deleting"]


DELIVER = Script("steps/deliver", DeliverArgs, DeliverReply)


class AnnounceArgs(TypedDict):
    worker: str
    lease: int


class AnnounceReply(TypedDict):
    outcome: Literal["announced"]


ANNOUNCE = Script("steps/announce", AnnounceArgs, AnnounceReply)


class RunStepsArgs(TypedDict):
    run: str
    first: int


class RunStepsReply(TypedDict):
    outcome: Literal["listed"]
    more: NotRequired[int]
    steps: NotRequired[list[bytes]]


RUN_STEPS = Script("steps/run_steps", RunStepsArgs, RunStepsReply)


class TakeArgs(TypedDict):
    roles: list[str]
    count: int  # with 0, it only renews the offer, which wakes another worker
    lease: int
    owed: NotRequired[Priority | None]
    limits: NotRequired[bool]
    group: NotRequired[str]
    priority: NotRequired[Priority]
    is_next: NotRequired[bool]


class Ask(TypedDict):
    """A group whose turn has come at that priority, and which needs a permit."""

    group: str
    priority: Priority
    steps: dict[Priority, int]


class TakeReply(TypedDict):
    outcome: Literal["taken"]
    messages: NotRequired[list[tuple[str, str]]]  # each one's id, and its step's timer
    asks: NotRequired[list[Ask]]
    offer: NotRequired[str]
    unreadable: NotRequired[bool]


TAKE = Script("steps/take", TakeArgs, TakeReply, confirm=False)


class ResumeArgs(TypedDict):
    roles: list[str]
    group: str
    after: NotRequired[int | None]


class ResumeReply(TypedDict):
    outcome: Literal["resumed", "empty"]


RESUME = Script("steps/resume", ResumeArgs, ResumeReply, confirm=False)


class WatchArgs(TypedDict):
    group: str
    served: list[str]


class WatchReply(TypedDict):
    outcome: Literal["watching"]


WATCH = Script("steps/watch", WatchArgs, WatchReply)


class Claimant(TypedDict):
    """The attempt that wants a step, and the rules of its role that Redis enforces."""

    claim: str
    lease: int
    attempts: int
    worker: str
    writes: NotRequired[str]
    alone: NotRequired[bool]


class WithStep(WithHead, total=False):
    """The part of a reply that hands a step to its claimant."""

    step: records.Step
    drift: str  # its role's last measures of drift in the task, as a JSON list
    priority: Priority  # this and the next are its run's
    group: str


class BeginArgs(TypedDict):
    step: int
    message: str
    roles: list[str]
    claimant: Claimant


class BeginReply(WithStep):
    outcome: Literal["begun", "gone", "locked", "suspect"]
    input: NotRequired[bytes | None]


BEGIN = BatchedScript("steps/begin", BeginArgs, BeginReply, confirm=False)


class ClaimedStep(TypedDict):
    step: int
    claim: str


class RenewStepArgs(ClaimedStep):
    lease: int


class RenewStepReply(TypedDict):
    outcome: Literal["renewed", "replaced", "lost"]


RENEW_STEP = Script("steps/renew_step", RenewStepArgs, RenewStepReply)


class _Watching(ClaimedStep, total=False):
    reads: list[HeadRef] | None
    untrusted: bool


class Conditions(_Watching, total=False):
    """A script acts for a step only while its claim holds and its `reads` are still the heads. It then stores the
    rest with the step, for a replay."""

    journal: dict[str, str] | None
    request: str | None


class PinArgs(Conditions, total=False):
    memo: str | None
    value: bytes | None
    layout: str | None
    business: str | None


class PinReply(TypedDict):
    outcome: Literal["pinned", "moved", "lost"]
    ns: NotRequired[str]
    layout: NotRequired[str]
    value: NotRequired[bytes | None]


PIN = Script("steps/pin", PinArgs, PinReply)


class JournalArgs(TypedDict):
    step: int
    first: int
    count: int


class JournalReply(TypedDict):
    outcome: Literal["journal"]
    entries: list[tuple[bytes | None, bytes | None, bytes | None]]  # each with its effect or wait, and its value


JOURNAL = Script("steps/journal", JournalArgs, JournalReply)


class Send(TypedDict):
    role: str
    input: int  # its index in the landing's `inputs`
    delay: NotRequired[int]
    outbox: NotRequired[records.Outbox]


class Fan(TypedDict):
    role: str
    inputs: list[int]
    join_input: int
    join: NotRequired[str | None]
    partial: NotRequired[bool]


class LandArgs(_Watching):
    roles: list[str]
    inputs: list[bytes]
    write: NotRequired[Write | None]
    entry: NotRequired[bytes | None]
    result: NotRequired[bytes | None]
    sends: NotRequired[list[Send] | None]
    fans: NotRequired[list[Fan] | None]
    inherited: NotRequired[str | None]
    drift: NotRequired[str | None]
    retention: NotRequired[int | None]
    claimant: NotRequired[Claimant | None]
    grows: NotRequired[bool]  # it stores more than it frees, so a full server should refuse it


class LandReply(WithStep, Waking):
    outcome: Literal["landed", "lost", "moved", "over_budget", "stale", "busy", "not_owner", "faded", "desync"]
    ns: NotRequired[str]
    begun: NotRequired[int]


LAND = BatchedScript("steps/land", LandArgs, LandReply)

Suspension = Literal["paused", "parked", "blocked", "dead"]


class SuspendArgs(ClaimedStep):
    roles: list[str]
    state: Suspension
    delay: NotRequired[int | None]
    error: NotRequired[str | None]
    traceback: NotRequired[bytes | None]
    effect: NotRequired[str | None]
    rerun: NotRequired[bool]
    reconciling: NotRequired[bool]
    journal: NotRequired[dict[str, str] | None]
    fresh: NotRequired[bool]
    till: NotRequired[int | None]
    for_children: NotRequired[bool]
    died_of: NotRequired[dict[str, bool] | None]
    inherited: NotRequired[str | None]


class SuspendReply(Waking):
    outcome: Literal["suspended", "lost"]


SUSPEND = Script("steps/suspend", SuspendArgs, SuspendReply, confirm=False)


class RedriveArgs(TypedDict):
    step: int
    roles: list[str]
    fresh: NotRequired[bool]


class RedriveReply(Waking):
    outcome: Literal["redriven", "unchanged"]


REDRIVE = Script("steps/redrive", RedriveArgs, RedriveReply)


class BranchesReply(TypedDict):
    outcome: Literal["branches"]
    branches: list[list[bytes | None]]  # each one's record, input, last entry and result


BRANCHES = Script("steps/branches", records.Branches, BranchesReply)


class ResultArgs(TypedDict):
    run: str


class ResultReply(TypedDict):
    outcome: Literal["done", "not_done"]
    result: NotRequired[bytes | None]


RESULT = Script("steps/result", ResultArgs, ResultReply)

Counted = records.StepState | Literal["unreadable"]


class DepthArgs(TypedDict):
    roles: list[str]


class DepthReply(TypedDict):
    outcome: Literal["depth"]
    steps: dict[Counted, int]
    age: int


DEPTH = Script("steps/depth", DepthArgs, DepthReply)


# These three run on a role, or on `<role>:<group>`, in place of a task.
class RenewPermitArgs(TypedDict):
    holder: str
    lease: int


class PermitArgs(RenewPermitArgs, total=False):
    concurrency: int | None
    interval: int | None
    waiter: str | None
    steps: dict[Priority, int] | None


class PermitReply(TypedDict):
    outcome: Literal["granted", "wait"]
    wait: NotRequired[int]
    priority: NotRequired[Priority]
    next: NotRequired[str]
    after: NotRequired[int]


class ReturnPermitArgs(TypedDict, total=False):
    holder: str
    refund: int | None
    gone: str


class ReturnPermitReply(TypedDict):
    outcome: Literal["returned"]
    next: NotRequired[str]


PERMIT = Script("steps/permit", PermitArgs, PermitReply, confirm=False)
RENEW_PERMIT = Script("steps/renew_permit", RenewPermitArgs, Renewal)
RETURN_PERMIT = Script("steps/return_permit", ReturnPermitArgs, ReturnPermitReply, confirm=False)
