"""The calls of the scripts in lua/steps/ by which steps wait and talk."""

from typing import Literal, NotRequired, TypedDict

from .. import records
from ..script import Script
from .memory import Waking
from .steps import ClaimedStep, Conditions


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


WAIT = Script("steps/wait", WaitArgs, WaitReply)


class SignalArgs(TypedDict):
    name: str
    signal: bytes
    most: int
    key: NotRequired[str | None]
    reply_to: NotRequired[str | None]
    retention: NotRequired[int | None]


class SignalReply(Waking):
    outcome: Literal["sent", "duplicate", "full", "unasked", "deleting"]
    kept: NotRequired[int]


SIGNAL = Script("steps/signal", SignalArgs, SignalReply)


class EmitArgs(ClaimedStep):
    first: int
    count: int
    most: int
    events_kept: int
    events: list[bytes]


class EmitReply(TypedDict):
    outcome: Literal["emitted", "full", "lost"]


EMIT = Script("steps/emit", EmitArgs, EmitReply)


class EmittedArgs(TypedDict):
    run: str
    last: int


class EmittedReply(TypedDict):
    outcome: Literal["emitted"]
    events: list[bytes]


EMITTED = Script("steps/emitted", EmittedArgs, EmittedReply)


class FollowArgs(TypedDict):
    run: str
    after: NotRequired[int | None]


class FollowReply(TypedDict):
    outcome: Literal["run", "missing"]
    run: NotRequired[records.Run]
    events: NotRequired[list[bytes]]


FOLLOW = Script("steps/follow", FollowArgs, FollowReply)
