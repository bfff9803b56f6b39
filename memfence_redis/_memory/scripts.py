"""The calls of the scripts in lua/memory/."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from .._store import records
from .._store.script import Script
from .._store.scripts import Renewal, Waking


class HeadRef(TypedDict):
    ns: str
    rev: int
    seal: str


class Write(HeadRef):
    """A compare-and-bump: the head that it expects, and the one that follows."""

    hash: str
    next_hash: str
    next_seal: str
    agents: Sequence[str]  # one of them must own the namespace, and all come to own a new one
    parents: NotRequired[list[HeadRef]]
    max_chain: NotRequired[int]


class WithHead(TypedDict, total=False):
    """The part of a reply that describes a namespace."""

    head: records.Namespace
    synced: bool  # whether the head agrees with the end of the log
    incarnation: str  # of the task: one that is deleted and written again has another
    entry: bytes | None


class CommitArgs(TypedDict):
    write: Write
    entry: bytes
    holder: NotRequired[str | None]
    key: NotRequired[str | None]
    updater: NotRequired[str | None]
    retention: NotRequired[int | None]


class CommitReply(WithHead):
    outcome: Literal[
        "committed", "duplicate", "lost", "yield", "stale", "busy", "not_owner", "faded", "desync", "deleting"
    ]
    ns: NotRequired[str]  # where the trouble is: the namespace written, or a parent's


COMMIT = Script("memory/commit", CommitArgs, CommitReply)


class HeadArgs(TypedDict):
    ns: str
    key: NotRequired[str | None]


class HeadReply(WithHead):
    outcome: Literal["head", "duplicate"]
    rev: NotRequired[int]
    first: bytes | None


HEAD = Script("memory/head", HeadArgs, HeadReply)


class TurnArgs(TypedDict):
    ns: str
    updater: str
    hold: NotRequired[int]


class TurnReply(WithHead):
    outcome: Literal["head", "yield"]


TURN = Script("memory/turn", TurnArgs, TurnReply, confirm=False)


class GrantArgs(TypedDict):
    ns: str
    agent: str
    retention: NotRequired[int | None]


class GrantReply(TypedDict):
    outcome: Literal["granted", "desync", "deleting"]


GRANT = Script("memory/grant", GrantArgs, GrantReply)


class UnlockArgs(TypedDict):
    ns: str
    holder: str


class UnlockReply(Waking):
    outcome: Literal["released", "lost"]


class RenewLockArgs(UnlockArgs):
    lease: int
    business: NotRequired[str | None]


class LockArgs(UnlockArgs, GrantArgs):
    lease: int


class LockReply(WithHead):
    outcome: Literal["locked", "lapsed", "busy", "not_owner", "desync", "deleting"]


LOCK = Script("memory/lock", LockArgs, LockReply)
RENEW_LOCK = Script("memory/renew_lock", RenewLockArgs, Renewal)
UNLOCK = Script("memory/unlock", UnlockArgs, UnlockReply, confirm=False)


class FindArgs(TypedDict):
    ns: str
    wanted: Sequence[int | str]


class FindReply(TypedDict):
    outcome: Literal["found"]
    found: list[tuple[int, bytes | None]]


FIND = Script("memory/find", FindArgs, FindReply)


class PruneArgs(TypedDict):
    ns: str
    incarnation: str
    oldest: int
    first: int
    floor: str
    note: bytes


class PruneReply(TypedDict):
    outcome: Literal["pruned", "changed"]


PRUNE = Script("memory/prune", PruneArgs, PruneReply)


class RebuildArgs(HeadRef):
    hash: str
    owners: list[str]
    bridged: int
    entry: bytes


class RebuildReply(TypedDict):
    outcome: Literal["rebuilt", "changed"]


REBUILD = Script("memory/rebuild", RebuildArgs, RebuildReply)
