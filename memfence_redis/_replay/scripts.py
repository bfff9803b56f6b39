"""The calls of the scripts in lua/replay/."""

from typing import Any, Literal, NotRequired, TypedDict

from .._memory.scripts import HeadRef, WithHead
from .._store import records
from .._store.script import Script
from .._store.scripts import Waking
from ..models import Priority


class WithStep(WithHead, total=False):
    """The part of a reply that hands a step to its claimant."""

    step: records.Step
    drift: str  # its role's last measures of drift in the task, as a JSON list
    priority: Priority  # these are its run's
    group: str
    tags: dict[str, str]
    new_effects: Literal["ask", "allow"]  # if that is a fork


class ClaimedStep(TypedDict):
    step: int
    claim: str


class RenewStepArgs(ClaimedStep):
    lease: int


class RenewStepReply(TypedDict):
    outcome: Literal["renewed", "replaced", "lost"]


RENEW_STEP = Script("replay/renew_step", RenewStepArgs, RenewStepReply)


class Watching(ClaimedStep, total=False):
    reads: list[HeadRef] | None
    untrusted: bool | str


class Progress(TypedDict, total=False):
    """What a script stores with the step, for a replay: see note_progress in lua/lib/claim.lua."""

    journal: dict[str, str] | None
    taken: list[int] | None
    pin_head: bool
    saw_items: bool


class Conditions(Watching, Progress, total=False):
    """A script acts for a step only while its claim holds and its `reads` are still the heads."""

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


PIN = Script("replay/pin", PinArgs, PinReply)


class JournalArgs(ClaimedStep):
    numbers: list[int]
    spoke: NotRequired[bool]
    heard: NotRequired[int]


Row = tuple[bytes | None, bytes | None, bytes | None, bytes | None]  # an entry, its record, value and last event


class JournalReply(TypedDict):
    outcome: Literal["journal", "lost"]
    entries: list[Row]
    ended: list[bytes]


JOURNAL = Script("replay/journal", JournalArgs, JournalReply)


class ForgetArgs(ClaimedStep):
    first: int


class ForgetReply(TypedDict):
    outcome: Literal["forgotten", "more", "lost"]
    next: NotRequired[int]


FORGET = Script("replay/forget", ForgetArgs, ForgetReply)


class InterruptedReply(TypedDict):
    outcome: Literal["listed", "lost"]
    steps: NotRequired[list[records.Unlanded]]
    told: NotRequired[bool]


INTERRUPTED = Script("replay/interrupted", ClaimedStep, InterruptedReply)


class NearestArgs(ClaimedStep):
    branch: records.InBranch
    ns: str
    known: NotRequired[list[str] | None]


class NearestReply(TypedDict):
    outcome: Literal["found", "none", "lost"]
    branch: NotRequired[int]


NEAREST = Script("replay/nearest", NearestArgs, NearestReply)


class BranchesArgs(ClaimedStep):
    first: int
    count: int


class BranchesReply(TypedDict):
    outcome: Literal["branches", "lost"]
    branches: list[list[bytes | None]]  # each one's record, input, last entry and result


BRANCHES = Script("replay/branches", BranchesArgs, BranchesReply)


class Ask(TypedDict, total=False):
    number: int
    name: str
    role: str
    timeout: int | None
    text: int  # the index in `texts` of its question or its child's input
    inherited: str | None
    again: bool
    precedents: list[str] | None


class WaitArgs(Conditions):
    roles: list[str]
    asks: list[Ask]
    drops: list[dict[str, Any]]
    heard: int
    deepest: int
    events_kept: int
    texts: list[bytes]


class WaitReply(Waking):
    outcome: Literal["waits", "moved", "lost", "over_budget"]
    ns: NotRequired[str]
    why: NotRequired[str]
    waits: NotRequired[list[records.Wait]]
    ended: NotRequired[list[tuple[bytes, bytes | None]]]
    ends: NotRequired[int]
    now: NotRequired[int]


WAIT = Script("replay/wait", WaitArgs, WaitReply)


class EmitArgs(ClaimedStep):
    first: int
    count: int
    most: int
    events_kept: int
    events: list[bytes]


class EmitReply(TypedDict):
    outcome: Literal["emitted", "full", "lost"]


EMIT = Script("replay/emit", EmitArgs, EmitReply)


class EmittedArgs(ClaimedStep):
    run: str
    owner: int
    last: NotRequired[int | None]
    known: NotRequired[int]


class EmittedReply(TypedDict):
    outcome: Literal["emitted", "lost"]
    last: int
    events: list[bytes]


EMITTED = Script("replay/emitted", EmittedArgs, EmittedReply)
