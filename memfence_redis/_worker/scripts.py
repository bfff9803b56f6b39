"""The calls of the scripts in lua/worker/. `roles` names the queues that a script may touch, its step's own first."""

from typing import Literal, NotRequired, TypedDict

from .._memory.scripts import Write
from .._replay.scripts import ClaimedStep, Progress, Watching, WithStep
from .._store import records
from .._store.script import BatchedScript, Script
from .._store.scripts import Renewal, Waking
from ..models import Priority


class AnnounceArgs(TypedDict):
    worker: str
    lease: int


class AnnounceReply(TypedDict):
    outcome: Literal["announced"]


ANNOUNCE = Script("worker/announce", AnnounceArgs, AnnounceReply)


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


TAKE = Script("worker/take", TakeArgs, TakeReply, confirm=False)


class ResumeArgs(TypedDict):
    roles: list[str]
    group: str
    after: NotRequired[int | None]


class ResumeReply(TypedDict):
    outcome: Literal["resumed", "empty"]


RESUME = Script("worker/resume", ResumeArgs, ResumeReply, confirm=False)


class WatchArgs(TypedDict):
    group: str
    served: list[str]


class WatchReply(TypedDict):
    outcome: Literal["watching"]


WATCH = Script("worker/watch", WatchArgs, WatchReply)


class Claimant(TypedDict):
    """The attempt that wants a step, and the rules of its role that Redis enforces."""

    claim: str
    lease: int
    attempts: int
    worker: str
    writes: NotRequired[str]
    alone: NotRequired[bool]
    history: NotRequired[int]


class BeginArgs(TypedDict):
    step: int
    message: str
    roles: list[str]
    claimant: Claimant
    untaken: NotRequired[bool]


class BeginReply(WithStep):
    outcome: Literal["begun", "gone", "locked", "suspect"]
    offer: NotRequired[str]
    input: NotRequired[bytes | None]


BEGIN = BatchedScript("worker/begin", BeginArgs, BeginReply, confirm=False)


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


class LandArgs(Watching):
    roles: list[str]
    inputs: list[bytes]
    journal: NotRequired[dict[str, str] | None]
    taken: NotRequired[list[int] | None]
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
    why: NotRequired[str]
    begun: NotRequired[int]


LAND = BatchedScript("worker/land", LandArgs, LandReply)

Suspension = Literal["paused", "parked", "blocked", "dead"]


class SuspendArgs(ClaimedStep, Progress):
    roles: list[str]
    state: Suspension
    delay: NotRequired[int | None]
    error: NotRequired[str | None]
    traceback: NotRequired[bytes | None]
    effect: NotRequired[str | None]
    rerun: NotRequired[bool]
    reconciling: NotRequired[bool]
    fresh: NotRequired[bool]
    explained: NotRequired[bool]
    spent: NotRequired[bool]
    untrusted: NotRequired[bool | str]
    till: NotRequired[int | None]
    for_children: NotRequired[bool]
    heard: NotRequired[int]
    cut_off: NotRequired[str | None]
    inherited: NotRequired[str | None]


class SuspendReply(Waking):
    outcome: Literal["suspended", "lost"]


SUSPEND = Script("worker/suspend", SuspendArgs, SuspendReply, confirm=False)


# These three run on a role, on `<role>:<group>` or on `@<shared limit>`, in place of a task.
class RenewPermitArgs(TypedDict):
    holder: str
    lease: int


class PermitArgs(RenewPermitArgs, total=False):
    concurrency: int | None
    interval: int | None
    waiter: str | None
    turn: str | None
    detour: int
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
    turn: str
    back_in: int
    gone: str


class ReturnPermitReply(TypedDict):
    outcome: Literal["returned"]
    next: NotRequired[str]


PERMIT = Script("worker/permit", PermitArgs, PermitReply, confirm=False)
RENEW_PERMIT = Script("worker/renew_permit", RenewPermitArgs, Renewal)
RETURN_PERMIT = Script("worker/return_permit", ReturnPermitArgs, ReturnPermitReply, confirm=False)


class PauseArgs(TypedDict):
    roles: list[str]
    paused: NotRequired[bool]


class PauseReply(TypedDict):
    outcome: Literal["changed", "unchanged"]


PAUSE = Script("worker/pause", PauseArgs, PauseReply)


class NoticesArgs(TypedDict):
    count: int
    lease: int


class NoticesReply(TypedDict):
    outcome: Literal["taken"]
    notices: NotRequired[list[str]]


NOTICES = Script("worker/notices", NoticesArgs, NoticesReply)


class EndNoticeArgs(TypedDict):
    notice: str
    again: NotRequired[str]
    after: NotRequired[int]


class EndNoticeReply(TypedDict):
    outcome: Literal["ended"]


END_NOTICE = Script("worker/end_notice", EndNoticeArgs, EndNoticeReply)
