"""The values memfence takes and returns. All are immutable."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any, Generic, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, field_validator
from typing_extensions import TypeVar

__all__ = [
    "Attention",
    "AttentionKind",
    "Branch",
    "Effect",
    "EffectState",
    "Entry",
    "Envelope",
    "Event",
    "EventKind",
    "HeadRef",
    "Incident",
    "Limits",
    "Parent",
    "PastCall",
    "PastStep",
    "Priority",
    "Problem",
    "QueueStatus",
    "RunState",
    "RunStatus",
    "StateKeys",
    "StepStatus",
    "Trust",
    "Verification",
]

Trust = Literal["trusted", "untrusted"]
Priority = Literal["high", "normal", "low"]
RunState = Literal["running", "blocked", "failed", "cancelled", "done"]
EffectState = Literal["pending", "approved", "denied", "running", "done", "failed", "unknown"]

AttentionKind = Literal["approval", "doubt", "question", "dead_letter", "blocked"]
EventKind = Literal["data", "retract", "question", "blocked", "end"]
_Payload = TypeVar("_Payload", covariant=True, default=Any)

EMPTY_HASH = hashlib.sha256().hexdigest()


class _Value(BaseModel):
    # Building validators is most of a model's import cost, and few of these are ever validated.
    model_config = ConfigDict(frozen=True, defer_build=True)


class Limits(_Value):
    """Sizes past which input is refused."""

    model_config = ConfigDict(extra="forbid")

    payload: int = Field(default=16 * 2**20, gt=0, description="Bytes in one payload, input, result or memo.")
    landing: int = Field(default=32 * 2**20, gt=0, description="Bytes in all that one step writes and sends.")
    nesting: int = Field(default=100, gt=0, le=250, description="Depth of lists and objects.")
    identifier: int = Field(default=512, gt=0, description="Bytes in an id, a name or a key.")
    fan_out: int = Field(default=10_000, gt=0, description="Steps that one step starts; parents of a bridge.")
    inbox: int = Field(default=1000, gt=0, description="Signals of one name that a task holds for its waits.")
    journal: int = Field(default=250_000, gt=0, description="Memos, effects and waits in one step.")
    depth: int = Field(default=500, gt=0, description="Children inside each other.")
    events: int = Field(default=100_000, gt=0, description="Events that one run emits.")
    events_kept: float = Field(default=3600, gt=0, lt=1e9, description="Seconds for which they outlast the run.")
    history_kept: float = Field(default=86400, ge=0, lt=1e9, description="Seconds for which its history outlasts it.")


class HeadRef(_Value):
    """Names one revision of a namespace."""

    mem_ns: str
    mem_rev: int
    mem_hash: str


class Parent(HeadRef):
    """A head that a bridge merged."""

    seal: str


class StateKeys(_Value):
    """Where in a task's memory something happened, and who did it."""

    task_id: str
    mem_ns: str
    agent_id: str
    step_id: int
    mem_rev: int
    mem_hash: str
    dedupe_key: str
    timestamp: str


class Entry(StateKeys, Generic[_Payload]):
    """One revision of a namespace. At revision 0 it stands for the empty namespace.

    An append's `payload` is only its new items, and `items_from` is the revision at which the whole list starts.
    """

    if TYPE_CHECKING:
        payload: _Payload = Field(default=cast(Any, None))
    else:
        payload: Any = None

        def __class_getitem__(cls, payload):
            """`Entry[Plan]` is for type checkers. pydantic would make it a subclass, which no entry is."""
            return cls

    prev_hash: str = EMPTY_HASH
    seal: str = ""
    parents: tuple[Parent, ...] = ()
    reason: str | None = None
    dropped: tuple[str, ...] = ()
    trust: Trust = "trusted"
    internal: bool = False
    items_from: int | None = None
    source: str | None = None  # where its distrust comes from: None for this write itself, "" for nobody's word

    @property
    def _label(self) -> bool | str:
        if self.trust == "trusted":
            return False
        return f"the namespace {self.mem_ns!r}" if self.source is None else self.source or True

    @property
    def appended(self) -> bool:
        """Whether it is an append, rather than a whole write."""
        return self.items_from is not None


class Envelope(_Value):
    """A write to shared memory. It lands only if mem_rev and mem_hash are still the namespace's head."""

    model_config = ConfigDict(extra="forbid", strict=True)

    task_id: str = Field(description="The task whose memory is written.")
    mem_ns: str = Field(description="The namespace to write.")
    agent_id: str = Field(description="The role that writes.")
    mem_rev: int | None = Field(
        default=None, ge=0, description="The revision of the head you saw; 0 if it was empty. An append needs none."
    )
    mem_hash: str | None = Field(default=None, description="That head's hash; optional at revision 0.")
    payload: Any = Field(description="The new content: any JSON value.")
    append: bool = Field(default=False, description="The payload is a list of items for the end of the list.")
    replace: bool = Field(default=False, description="The payload replaces all the items of a list with appends.")
    step_id: int | None = Field(default=None, ge=0, description="Defaults to the revision being written.")
    dedupe_key: str | None = Field(default=None, description="Ignored: it is always computed.")
    timestamp: str | None = Field(default=None, description="ISO 8601 with a time zone; defaults to now.")
    op_id: str | None = Field(default=None, description="Sent again under this id, it is applied once.")

    @field_validator("mem_rev", "step_id", mode="before")
    @classmethod
    def _whole_number(cls, value: Any) -> Any:
        """To JSON Schema 3.0 is an integer, and some languages cannot write it otherwise."""
        return int(value) if isinstance(value, float) and value.is_integer() else value


class Problem(_Value):
    """Something `verify` found.

    Its `kind` is changed_content, changed_metadata, or changed if no sound neighbour shows which; missing, misplaced,
    swapped or replayed; foreign (from another task), broken_link (from another history), forged (sealed anew without
    the secret), unknown_secret or unreadable; parent (a bridge's is gone or different); desync (the head disagrees
    with the log); or, given `heads`, rollback.
    """

    mem_ns: str
    mem_rev: int
    kind: str
    detail: str

    def __str__(self) -> str:
        return f"{self.mem_ns} revision {self.mem_rev}: {self.detail}"


class Verification(_Value):
    """What `verify` walked, and the first problems it found."""

    task_id: str
    ok: bool
    namespaces: int
    entries: int
    problems: tuple[Problem, ...]


class Branch(_Value):
    """How one branch of a fan-out ended. `result` is the last value other than None that its handlers returned."""

    input: Any
    state: Literal["done", "failed"]
    entry: Entry | None
    error: str | None
    result: Any = None


class Event(_Value):
    """Something that a run tells its readers. `step_id` is None for the kinds "blocked" and "end"."""

    id: str
    kind: EventKind
    data: Any
    step_id: int | None


class RunStatus(_Value):
    """A run at one moment. `reason` says why it is blocked, failed or cancelled, or what holds it up."""

    task_id: str
    run_id: str
    role: str
    state: RunState
    reason: str | None
    steps: int
    landed: int
    blocked: int
    dead: int
    branches: int
    branches_ended: int
    created: str
    changed: str
    priority: Priority = "normal"
    group: str | None = None
    tags: dict[str, str] = {}
    version: str = ""  # changes with its state and with each retry: for expect=
    forked_from: tuple[str, str, int] | None = None  # a task, a run and a step


class PastCall(_Value):
    """A memo, an effect, a wait for a signal, a sleep or a child, in a step's history.

    `name` is the memo's, the tool's, the signal's, the sleep's or the child's role. `arguments` are the tool's, the
    question, or the child's input. It is `inside` the call with that `number`, or else in the handler itself.
    A call is "open" until it ends, and an effect in doubt is "unknown".
    """

    number: int
    kind: Literal["memo", "effect", "signal", "sleep", "child"]
    name: str
    state: Literal["open", "done", "failed", "denied", "cancelled", "unknown"]
    arguments: Any = None
    result: Any = None
    error: str | None = None
    started: str | None = None
    ended: str | None = None
    id: str | None = None  # as it was given with id=
    inside: int | None = None
    effect: str | None = None  # its effect's id
    child: int | None = None  # the id of its child's first step


class PastStep(_Value):
    """A step in a run's history. It is "landed", "cancelled", or in one of the states of an unfinished step.

    `branch` is its branch's place among the inputs of the fan-out, or its child's among the parent's, from 0.
    `parent` is the step that sent it, called it or fanned out. `errors` are those of its last 20 failed attempts.
    """

    task_id: str
    run_id: str
    step_id: int
    role: str
    state: str
    input: Any = None
    result: Any = None
    started: str | None = None
    ended: str | None = None
    branch: int | None = None
    branch_id: int | None = None
    parent: int | None = None
    error: str | None = None  # why it is dead or blocked
    errors: tuple[str, ...] = ()
    traceback: str | None = None  # of the last of them
    trust: Trust = "trusted"
    calls: tuple[PastCall, ...] = ()


class StepStatus(_Value):
    """A step that has not landed, or a join that has not fired. `effect` is the id of what blocks it.

    A dead letter comes with its `input`. A step that is blocked or has failed comes with the input that its branch
    began with, for as long as that is kept: until its join's step has landed.
    """

    task_id: str
    run_id: str
    step_id: int
    role: str
    state: Literal["delayed", "waiting", "queued", "running", "parked", "blocked", "dead", "joining"]
    branch: int | None = None
    failures: int = 0
    crashes: int = 0
    worker: str | None = None
    until: str | None = None
    error: str | None = None
    traceback: str | None = None
    effect: str | None = None
    input: Any = None
    branches: int = 0
    branches_ended: int = 0
    branch_input: Any = None
    reason: str | None = None  # why it is delayed, waiting or queued, unless that is plain


class Effect(_Value):
    """An effect's record. `origin` holds the state keys of the step or lock that called it.

    `version` changes with each attempt and each decision. Pass it as `expect=` to decide only about what you saw.
    """

    id: str
    tool: str
    state: EffectState
    key: str | None
    arguments: Any
    result: Any
    origin: StateKeys | None
    runs: int
    changed: str
    error: str | None
    decided_by: str | None
    reason: str | None
    duplicate: bool
    mismatch: bool
    version: str = ""
    erased: bool = False
    times_out: str | None = None  # when its request is denied, unless it has been decided
    untrusted: str | None = None  # what the caller that asks had read
    effect_key: str = ""  # what its tool is given, and so what a provider may know it by


class Incident(_Value):
    """A refused write or a takeover."""

    kind: str
    agent_id: str
    mem_ns: str | None
    step_id: int | None
    timestamp: str


class QueueStatus(_Value):
    """One role's steps across all partitions. `oldest` is the longest wait on its queue, in seconds."""

    role: str
    queued: int
    waiting: int
    running: int
    delayed: int
    blocked: int
    dead: int
    unreadable: int
    oldest: float
    workers: tuple[str, ...]
    parked: int = 0
    paused: bool = False
    writes: str | None = None  # the namespace that its last worker declared


class Attention(_Value):
    """Something that needs a person.

    For an "approval" or a "doubt", `id` and `version` are its effect's, and `name` is the tool's. For a "question",
    they are what signal() takes as `reply_to` and as its name. For a "dead_letter", or a step that is "blocked" for
    any other reason, they are the step's id and its role.
    """

    kind: AttentionKind
    task_id: str | None
    run_id: str | None
    id: str
    name: str
    summary: str
    since: str
    step_id: int | None = None
    version: str | None = None
