"""The calls of the scripts in lua/replay/."""

from typing import Literal, NotRequired, TypedDict

from .._memory.scripts import HeadRef, WithHead
from .._store import records
from .._store.script import Script
from .._store.scripts import Waking
from ..models import Priority


class WithStep(WithHead, total=False):
    """The part of a reply that hands a step to its claimant."""

    step: records.Step
    drift: str  # its role's last measures of drift in the task, as a JSON list
    priority: Priority  # this and the next are its run's
    group: str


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
    untrusted: bool


class Conditions(Watching, total=False):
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


PIN = Script("replay/pin", PinArgs, PinReply)


class JournalArgs(TypedDict):
    step: int
    first: int
    count: int


class JournalReply(TypedDict):
    outcome: Literal["journal"]
    entries: list[tuple[bytes | None, bytes | None, bytes | None]]  # each with its effect or wait, and its value


JOURNAL = Script("replay/journal", JournalArgs, JournalReply)


class BranchesReply(TypedDict):
    outcome: Literal["branches"]
    branches: list[list[bytes | None]]  # each one's record, input, last entry and result


BRANCHES = Script("replay/branches", records.Branches, BranchesReply)


class WaitFor(TypedDict, total=False):
    name: str
    timeout: int | None
    question: bytes | None
    events_kept: int
    input: bytes
    inherited: str | None
    pin_head: bool
    drop: bool


class WaitArgs(Conditions, WaitFor):
    roles: list[str]
    number: int


class WaitReply(Waking):
    outcome: Literal["wait", "moved", "lost", "over_budget"]
    ns: NotRequired[str]
    wait: NotRequired[records.Wait]
    value: NotRequired[bytes | None]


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


class EmittedArgs(TypedDict):
    run: str
    last: int


class EmittedReply(TypedDict):
    outcome: Literal["emitted"]
    events: list[bytes]


EMITTED = Script("replay/emitted", EmittedArgs, EmittedReply)
