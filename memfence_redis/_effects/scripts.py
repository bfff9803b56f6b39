"""The calls of the scripts in lua/effects/. Each runs on an effect's Address."""

from typing import Literal, NotRequired, TypedDict

from .._memory.scripts import HeadRef
from .._store import records
from .._store.script import Script
from .._store.scripts import Renewal

Ending = Literal["done", "failed", "unknown", "approved"]  # the last for a tool that waits, and keeps its key


class WithEffect(TypedDict, total=False):
    effect: records.Effect
    now: int
    result: bytes | None


class InFull(WithEffect, total=False):
    arguments: bytes | None
    version: str
    decision: records.Decision


class Freeing(TypedDict, total=False):
    released: int  # the round of steps that were blocked on the effect, for the caller to wake


class ClaimArgs(TypedDict):
    effect: records.Effect
    lease: int
    policy: Literal["allow", "ask", "never"]
    arguments: bytes
    after: NotRequired[bool | str]
    ask_timeout: NotRequired[int | None]
    waiter: NotRequired[str | None]
    incarnation: NotRequired[str]  # of the waiter's task, if the effect can outlast that
    # Inside a step, its conditions:
    step: NotRequired[int]
    claim: NotRequired[str]
    reads: NotRequired[list[HeadRef] | None]
    untrusted: NotRequired[bool | str]
    saw_items: NotRequired[bool]
    journal: NotRequired[dict[str, str] | None]
    taken: NotRequired[list[int] | None]
    pin_head: NotRequired[bool]
    request: NotRequired[str | None]


class ClaimReply(WithEffect):
    outcome: Literal[
        "claimed",
        "lapsed",
        "running",
        "held",
        "done",
        "unknown",
        "mismatch",
        "pending",
        "denied",
        "forbidden",
        "namesake",
        "moved",
        "lost",
    ]
    denial: NotRequired[records.Decided]
    ns: NotRequired[str]


CLAIM_EFFECT = Script("effects/claim_effect", ClaimArgs, ClaimReply)


class RenewArgs(TypedDict):
    owner: str
    lease: int


RENEW_EFFECT = Script("effects/renew_effect", RenewArgs, Renewal)


class FinishArgs(TypedDict):
    effect: records.Effect
    state: Ending
    result: NotRequired[bytes | None]
    error: NotRequired[str | None]
    standalone: NotRequired[bool]  # it is under a business key, so it is recorded even if its claim is gone
    untrusted: NotRequired[bool]
    waiter: NotRequired[str | None]
    unstarted: NotRequired[bool]
    holds: NotRequired[Literal["waited", "acted"]]


class FinishReply(WithEffect, Freeing):
    outcome: Literal["recorded", "superseded", "duplicate"]


FINISH_EFFECT = Script("effects/finish_effect", FinishArgs, FinishReply, at_any_rate=True)


class DecideArgs(TypedDict):
    args: str
    verdict: records.Verdict
    by: str
    result: NotRequired[bytes | None]
    reason: NotRequired[str | None]
    expect: NotRequired[str | None]
    owner: NotRequired[str]
    replace: NotRequired[bool]
    nothing: NotRequired[bytes]


class DecideReply(InFull, Freeing):
    outcome: Literal["decided", "already", "stale", "reverses", "replaced", "wrong_state", "missing"]


DECIDE_EFFECT = Script("effects/decide_effect", DecideArgs, DecideReply)


class DisputeArgs(TypedDict):
    waiter: str
    incarnation: str
    call: str  # a digest of its tool's name and its arguments


class DisputeReply(WithEffect):
    outcome: Literal["same", "new", "disputed", "running", "unknown", "not_started"]


DISPUTE_EFFECT = Script("effects/dispute_effect", DisputeArgs, DisputeReply)


class WithdrawArgs(TypedDict):
    waiter: str
    late: NotRequired[bool]


class WithdrawReply(Freeing):
    outcome: Literal["withdrawn", "unchanged"]


WITHDRAW_EFFECT = Script("effects/withdraw_effect", WithdrawArgs, WithdrawReply)


class NoteCopyArgs(TypedDict):
    copy: str
    tool: str


class NoteCopyReply(WithEffect):
    outcome: Literal["noted", "not_done"]


NOTE_COPY = Script("effects/note_copy", NoteCopyArgs, NoteCopyReply)


class EraseArgs(TypedDict):
    origin: NotRequired[str | None]


class EraseReply(TypedDict):
    outcome: Literal["erased", "unchanged"]
    effect: NotRequired[records.Effect]


ERASE_EFFECT = Script("effects/erase_effect", EraseArgs, EraseReply)


class EffectArgs(TypedDict, total=False):
    waiter: str


class EffectReply(InFull):
    outcome: Literal["effect"]
    waiting: NotRequired[bool]


EFFECT = Script("effects/effect", EffectArgs, EffectReply)


class ForgetArgs(TypedDict):
    origin: str


class ForgetReply(TypedDict):
    outcome: Literal["forgotten"]


FORGET_EFFECT = Script("effects/forget_effect", ForgetArgs, ForgetReply, confirm=False)


class AdoptArgs(TypedDict):
    effect: records.Effect
    lists: list[str]


class AdoptReply(TypedDict):
    outcome: Literal["looked"]
    twin: NotRequired[str]


ADOPT_EFFECT = Script("effects/adopt_effect", AdoptArgs, AdoptReply)


class RestoreArgs(TypedDict):
    effect: bytes
    arguments: NotRequired[bytes | None]
    result: NotRequired[bytes | None]
    decision: NotRequired[bytes | None]


class RestoreReply(TypedDict):
    outcome: Literal["restored", "unchanged"]


RESTORE_EFFECT = Script("effects/restore_effect", RestoreArgs, RestoreReply)


class ReviewArgs(TypedDict):
    address: str


class ReviewReply(TypedDict):
    outcome: Literal["reviewed"]


REVIEW_EFFECT = Script("effects/review_effect", ReviewArgs, ReviewReply, confirm=False)


class SkipArgs(ForgetArgs):
    by: int


class SkipReply(TypedDict):
    outcome: Literal["skipped"]


SKIP_EFFECT = Script("effects/skip_effect", SkipArgs, SkipReply)
