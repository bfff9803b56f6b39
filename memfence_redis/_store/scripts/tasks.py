"""The calls of the scripts in lua/tasks/."""

from typing import Literal, NotRequired, TypedDict

from ..script import Script
from .memory import Waking


class WakeArgs(TypedDict):
    step: int
    roles: list[str]
    settled: NotRequired[str | None]


class WakeReply(Waking):
    outcome: Literal["woken", "taken_over", "blocked", "early", "gone"]
    effect: NotRequired[str]


WAKE = Script("tasks/wake", WakeArgs, WakeReply, confirm=False)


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


class StopReply(PageReply, Waking):
    outcome: Literal["stopped", "more", "unchanged"]
    first: NotRequired[bool]  # this call stopped the run, or discarded something of a run that was done


STOP = Script("tasks/stop", StopArgs, StopReply)


class DeleteArgs(PageArgs, total=False):
    start: Literal["now", "if_expired"] | None
    erase: bool
    erased: list[str] | None


class DeleteReply(PageReply, Waking):
    outcome: Literal["deleted", "more", "checking", "kept", "missing"]
    erase: NotRequired[list[str]]  # effects' keys


DELETE = Script("tasks/delete", DeleteArgs, DeleteReply)


class ExpireArgs(TypedDict, total=False):
    after: int | None


class ExpireReply(TypedDict):
    outcome: Literal["set", "missing"]


EXPIRE = Script("tasks/expire", ExpireArgs, ExpireReply)


class RunArgs(TypedDict):
    run: str


class DiscardArgs(RunArgs):
    roles: list[str]


class DiscardReply(Waking):
    outcome: Literal["discarded", "more"]
    need: NotRequired[str]


DISCARD = Script("tasks/discard", DiscardArgs, DiscardReply, confirm=False)


class ExpireEventsReply(TypedDict):
    outcome: Literal["expired"]


EXPIRE_EVENTS = Script("tasks/expire_events", RunArgs, ExpireEventsReply)
