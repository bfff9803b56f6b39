"""The records that scripts store as JSON. The fields' names are part of the format, and their meanings stand here.

Times are the server's, in milliseconds. A flag is either true or absent.
"""

import json
from typing import Any, Literal, NotRequired, TypedDict, get_args

import orjson

from ..errors import Damaged
from ..models import EffectState, Priority, RunState
from .vault import Vault

StepState = Literal["delayed", "waiting", "held", "queued", "running", "paused", "parked", "blocked", "dead"]
RUN_STATES: tuple[RunState, ...] = get_args(RunState)
# The role of the steps that submit to another task. Every worker serves it, and no user can name it.
OUTBOX = "@outbox"


class Lock(TypedDict):
    holder: str
    agent: str
    till: int


class UpdateTurn(TypedDict):
    """The update that other updates wait for, because it has lost a race."""

    holder: str
    till: int


class Namespace(TypedDict):
    """A namespace's head, and who may move it."""

    rev: int
    seal: str
    token: int  # rises with each holder of the lock
    hash: NotRequired[str]
    owners: NotRequired[dict[str, bool]]
    lock: NotRequired[Lock]
    waiters: NotRequired[list[int]]  # the steps that wait for the lock
    turn: NotRequired[UpdateTurn]
    bridged: NotRequired[int]  # the revision of its last bridge
    times: NotRequired[str]  # when its last few revisions landed, if its task had steps by then: `<rev>@<µs> ` for each
    unreadable: NotRequired[bool]  # in a reply: what is stored is no such record


class Incident(TypedDict):
    number: int
    kind: str
    agent: str
    at: int
    ns: NotRequired[str]
    step: NotRequired[int]


class Fork(TypedDict):
    """The step that a run was forked from."""

    task: str
    run: str
    step: int
    new_effects: Literal["ask", "allow"]


class Run(TypedDict):
    role: str
    state: RunState
    created: int
    changed: int
    open: bool  # whether it has steps left, and so keeps its task from expiring
    live: int  # this and the next two count its unfinished steps
    blocked: int
    dead: int
    steps: int  # all that it has had
    landed: int
    branches: int
    branches_ended: int
    budget: NotRequired[int]
    of: NotRequired[str]  # under a key: the hash of its role, its input and its group
    deadline: NotRequired[int]
    priority: NotRequired[Priority]  # with this, which a group brings too, its steps are queued in lines
    group: NotRequired[str]
    tags: NotRequired[dict[str, str]]
    retried: NotRequired[int]  # how often one of its steps has been sent round again
    stopped: NotRequired[Literal["failed", "cancelled"]]  # none of its steps may act any more
    error: NotRequired[str]
    waiting: NotRequired[str]  # why the oldest of its blocked steps is blocked; one that needs a person comes first
    reconciling: NotRequired[bool]  # they all wait for a reconciler
    causes: NotRequired[dict[str, dict[str, int]]]  # the ends of the lists in lua/lib/causes.lua
    successor: NotRequired[int]  # the first step of the run that has replaced it
    cut_off: NotRequired[str]  # the await that one of its parked steps did not wait for
    children: NotRequired[int]  # how many it has had
    severed: NotRequired[bool]  # one of them has been halted or discarded
    discard_from: NotRequired[int]  # from this one on, its listed steps may be out of line with their children's fates
    watched: NotRequired[bool]  # somebody has waited for it, so its changes are announced
    events: NotRequired[int]  # the number of its last event
    events_expired: NotRequired[int]  # and of the last one that has expired
    events_kept: NotRequired[int]  # for how long they outlast it
    history: NotRequired[int]  # and its history, unless that is a day
    fork: NotRequired[Fork]
    restored: NotRequired[int]  # when; its history and its events last from then
    past: NotRequired[bool]  # it has had some
    forgotten: NotRequired[bool]  # that has been removed,
    forgetting: NotRequired[int]  # or has up to this step
    answered: NotRequired[int]  # the step in its history that gave its result


class Inherited(TypedDict, total=False):
    """What a step hands to its follow-ups besides their input."""

    untrusted: bool | str  # here and elsewhere, a Label: see _memory/trust.py
    trail: list[str] | None  # the echo guard's marks of the last messages and tool calls
    trace: dict[str, str] | None  # the trace context that they continue


class Outbox(TypedDict):
    """The run that an outbox step is to start."""

    role: str
    task: str
    delay: NotRequired[int | None]


class Branches(TypedDict):
    """A join's branches, whose ids are consecutive."""

    first: int
    count: int


class InBranch(TypedDict):
    """Where a step or a join is, if that is inside a branch or a child."""

    id: int  # the branch whose lane and namespace it uses
    index: NotRequired[int]  # its place among its fan-out's inputs, or among its parent's children
    awaited: NotRequired[bool]  # that branch is waiting for it to end, and has not given up on it
    child: NotRequired[int]  # the innermost child that it is part of
    tolerant: NotRequired[bool]  # a join above it takes partial results
    around: NotRequired[list[int]]  # after a dead letter that was tolerated: the branches around that one


_From = TypedDict("_From", {"from": int}, total=False)  # the step that sent it, called it or fanned out


class _Work(_From):
    id: int
    run: str
    branch: NotRequired[InBranch]
    carry: NotRequired[str]  # an Inherited, as JSON text, since Lua never looks inside


class Attempts(TypedDict):
    """How a step's attempts have gone."""

    failures: int  # those that raised
    crashes: int  # those whose lease lapsed
    suspensions: NotRequired[int]  # those that ended without landing, for any reason
    worker: NotRequired[str]  # of the last
    as_of: NotRequired[str]  # the microsecond at which the last one began that had pinned nothing
    started: NotRequired[int]  # when the first one began, if that was another
    error: NotRequired[str]


class Replay(TypedDict, total=False):
    """What a step's attempts leave for the next."""

    start_hash: str  # its namespace's hash at the first attempt
    pins: dict[str, int]  # the revision that it read of each namespace
    untrusted: bool | str
    spent: str  # a child of its has spent the run's budget
    saw_items: bool  # it has read all of its own list
    journal: int  # the number of its journal's last entry
    waits: bool  # its journal has some
    question: int  # the number of the last of them that asked one
    ends: int  # the lines in the log of those that have closed
    children: int  # the number in the run of its first child
    called: int  # how many it has had
    history: bool  # its errors and its effects' arguments are kept
    asked: bool  # it has asked for the steps that were cut short before it: see lua/lib/unlanded.lua
    told: bool  # a step that had it among those has landed
    round: int  # rises when it is revived or starts afresh
    revised: int  # rises when entries that had their outcomes may have changed
    afresh: Literal["memos", "all"]  # what its next attempt is to forget
    event: int  # the number of the last event that its handler emitted, outside memos and tools
    spoke: int  # the bytes of all its events
    request: str  # the address of the last Request that it made


class Queued(TypedDict, total=False):
    message: str  # its id on the role's stream
    line: str  # or else its line, and its number there: see lua/lib/lines.lua
    place: str


class Running(TypedDict):
    claim: str  # the random id of the attempt that may act for it
    most_attempts: int  # that its role allows
    ns: NotRequired[str]  # the namespace whose lock it holds
    alone: NotRequired[bool]  # it runs apart from others suspected of crashing their worker
    emitted: NotRequired[int]  # how many events this attempt has stored


class Paused(TypedDict):
    lock: str  # the namespace whose lock it waits for


class Parked(TypedDict, total=False):
    for_children: bool  # and for nothing else
    cut_off: str  # the await that it did not wait for


class Blocked(TypedDict, total=False):
    effect: str  # the address of the effect that blocks it
    rerun: bool  # at `till` it runs again, even if nothing was settled
    reconciling: bool  # it needs no person
    explained: bool  # its effects are items of their own in what needs a person


class Dead(TypedDict, total=False):
    tolerated: bool  # it does not fail its run


class Step(_Work):
    role: str
    created: int
    listed: int  # its number in its run
    outbox: NotRequired[Outbox]
    span: NotRequired[Branches]  # for a join's step: the branches that it is given
    after: NotRequired[list[str]]  # the runs that its own has replaced, which must be gone before it begins
    previous: NotRequired[int]  # its neighbours in its lane
    next: NotRequired[int]
    causes: NotRequired[dict[str, int]]  # its places in its run's lists of blocked and dead steps
    halted: NotRequired[bool]  # it is part of a halted child, and does not count in its run
    uncounted: NotRequired[bool]  # it has been restored, and is not yet in its partition's counts
    attention: NotRequired[Literal["dead_letter", "blocked"]]  # its kind in what needs a person
    attempts: Attempts
    replay: Replay

    state: StepState
    till: NotRequired[int]  # when its lease, delay or pause ends
    # It has at most one of these: that of its state.
    queued: NotRequired[Queued]
    running: NotRequired[Running]
    paused: NotRequired[Paused]
    parked: NotRequired[Parked]
    blocked: NotRequired[Blocked]
    dead: NotRequired[Dead]


class PastStep(_From):
    """What a step that has gone leaves in its run's history. Its fields are as in its own record."""

    id: int
    role: str
    ended: int
    cancelled: NotRequired[bool]
    failed: NotRequired[bool]  # it may have errors
    returned: NotRequired[bool]
    branch: NotRequired[InBranch]
    carry: NotRequired[str]
    span: NotRequired[Branches]
    outbox: NotRequired[Outbox]
    as_of: NotRequired[str]
    started: NotRequired[int]
    journal: NotRequired[int]
    untrusted: NotRequired[bool | str]


class Unlanded(TypedDict):
    id: int
    run: str
    listed: int


class Request(TypedDict):
    """An effect that a step has asked approval for or waited on, to be withdrawn when the step goes."""

    id: int
    role: str
    address: str
    next: NotRequired[str]


class Wait(TypedDict):
    """For a signal, for a child, or only for time to pass. Its states are drawn in lua/lib/inbox.lua."""

    step: int
    number: int  # of its entry in that step's journal
    state: Literal["open", "offered", "done", "failed", "timed_out", "dropped"]
    till: NotRequired[int]
    round: NotRequired[int]  # the step's, when it last asked
    ended: NotRequired[int]  # when it last closed,
    line: NotRequired[int]  # and where the step's log says so
    value: NotRequired[str]  # the field that holds what it was given
    replied: NotRequired[bool]  # that is a reply to its question, and for no other wait
    spoke: NotRequired[int]  # the number of its child's first event
    name: NotRequired[str]  # its signal's
    place: NotRequired[int]  # among that inbox's waits
    question: NotRequired[str]  # the id of the event that asked for it
    earlier: NotRequired[int]  # the number of an earlier wait with a question, or 0: see lua/lib/step.lua
    child: NotRequired[int]
    error: NotRequired[str]  # the child's
    untrusted: NotRequired[bool | str]  # the child was
    asked: NotRequired[str]  # in a history: its question


class Inbox(TypedDict):
    """The numbers of a name's kept signals, and of its open waits. One of the two ranges is empty."""

    first: int
    last: int
    front: int
    back: int


ANYWHERE = -1


class Kept(TypedDict):
    args: str
    result: str
    untrusted: bool


class JournalEntry(TypedDict, total=False):
    """A memo, a call or a wait of a step."""

    inside: int  # the entry of the memo or call that it was made in; 0 for the handler; ANYWHERE if that is not known
    asked: int  # the last place that had been given when it was asked for: see _replay/order.py
    ended: int  # the place of its outcome
    at: int  # how long the attempt had run when it was asked for or cancelled, if that was long
    began: int  # when it was first asked for, or a memo last computed
    took: int  # how long it took, if it is a memo or has failed
    by: str  # the random part of the claim that last changed it,
    change: int  # and how many changes that claim had made to the journal by then
    failure: str  # what it raised, if the handler went on from that: a KeptError as JSON text
    attempt: int  # how many attempts had failed by then
    cancelled: int  # true if the handler gave up on it, and went on
    aside: bool  # it followed the exception that ended its attempt, so the step need not come to it again
    loose: bool  # a person has had the step start afresh since

    memo: str

    tool: str
    args: str  # the hash of its arguments
    shown: str  # their start, for a person
    key: str  # its effect's
    count: int  # its number among the tool's calls; or else one of:
    id: str
    business: str
    kept: Kept  # for the last: what it gave, since its own record may be erased or lapse
    of: str  # the function, unless its tool was given a name
    untrusted: bool  # its tool returns outside content
    borrowed: bool  # its failure was that of an earlier call with other arguments

    wait: str  # its kind, a colon, and its name or role; with `id`, or for a child the hash of its input as `args`
    about: str  # the hash of its question, or of the input of a child with an id
    stale: bool  # the step has started afresh since, so it matches only a wait that is about the same
    again: bool  # its time-out ended an attempt
    retracted: bool  # its child is gone, and so are that one's events
    over: Wait  # in a history: part of its record


class KeptError(TypedDict):
    """An exception. A part is a JSON scalar, or an object whose one key says what it holds: see _replay/caught.py."""

    module: str
    name: str
    message: str
    parts: dict[str, Any]


class Join(_Work, Branches):
    ended: int
    role: NotRequired[str]
    partial: NotRequired[bool]
    error: NotRequired[str]


class Branch(TypedDict):
    run: str
    join: NotRequired[int]
    parent: NotRequired[int]  # for a child, in place of a join: the step that waits for it,
    wait: NotRequired[int]  # the number of that wait,
    within: NotRequired[int]  # the child that this step is part of,
    depth: NotRequired[int]  # how many it is inside, itself included,
    till: NotRequired[int]  # a time before which none of those is overdue,
    listed: NotRequired[int]  # its first step's number in the run,
    dead: NotRequired[list[int]]  # and its dead letters
    returned: NotRequired[bool]  # it has a result,
    answered: NotRequired[int]  # from this step in the history
    kept: NotRequired[bool]  # its steps go into the history
    open: int  # its unfinished steps and joins
    entry: NotRequired[str]  # the field of its last entry
    untrusted: NotRequired[bool | str]
    error: NotRequired[str]


class Origin(TypedDict):
    """The state keys of a step or a lock."""

    task_id: str
    mem_ns: str
    agent_id: str
    step_id: int
    mem_rev: int
    mem_hash: str
    dedupe_key: str
    timestamp: str


class Decided(TypedDict):
    """Who decided about an effect, and why."""

    by: str
    reason: NotRequired[str]


Verdict = Literal["approved", "denied", "applied", "not_applied"]


class Decision(Decided):
    """An effect's last."""

    number: int
    on: str  # the version of the effect that it fell on
    args: str  # the start of the hash of that version's arguments
    verdict: Verdict
    at: int


class Approval(TypedDict, total=False):
    """An effect's request for approval."""

    asker: str  # the step whose request it is
    till: int  # when it is denied, unless it has been decided
    timed_out: bool
    untrusted: bool | str  # what its caller had seen
    holds: Literal["waited", "acted"]  # its tool has begun and is waiting, so the key is its asker's alone


class Waiting(TypedDict):
    """A summary of the steps that an effect has blocked: see lua/lib/waiters.lua."""

    round: int
    anyone: NotRequired[bool]  # has come in this round
    mismatches: int  # the open conflicts: steps with other arguments,
    disputes: int  # and calls that may be this effect
    changes: int  # how often those have changed, for the effect's version
    rulings: NotRequired[list[Literal["same", "new", "void"]]]


class Conflict(TypedDict):
    rulings_before: int
    call: NotRequired[str]  # for a dispute: a digest of its tool's name and its arguments


class Waiter(TypedDict):
    step: str
    incarnation: NotRequired[str]  # of its task
    round: NotRequired[int]  # in which it last waited
    conflict: NotRequired[Conflict]
    admitted: NotRequired[bool]  # it was told to take the effect's result
    distinct: NotRequired[dict[str, bool]]  # its calls that were ruled to be new ones


class _Called(TypedDict):
    """What an effect's caller says of it."""

    tool: str
    address: str
    args: str  # the hash of its arguments
    key: NotRequired[str | None]  # its business key
    of: NotRequired[str | None]  # under a business key: the function, unless its tool was given a name
    idempotent: NotRequired[bool]
    keep: NotRequired[int | None]  # how long it is remembered once it is closed
    origin: NotRequired[Origin | None]
    run: NotRequired[str | None]  # of that step
    settle: NotRequired[int | None]  # how long its reconciler waits, if it has one and a step to ask it
    twin: NotRequired[str | None]  # in a fork: the key under which the first run made it
    in_history: NotRequired[bool]  # so it keeps its arguments


class Effect(_Called, total=False):
    """Steps are named in it as `timers.waiter` names them."""

    state: EffectState
    changed: int
    runs: int | Literal[False]  # how often its tool was started
    owner: str  # the random id of the claim that runs it, or last did
    till: int  # when the owner's lease ends
    error: str
    untrusted: bool  # its tool called one that returns outside content

    attended: str  # what it is in the index of what needs a person
    request: Approval
    waiting: Waiting
    decided: Decided
    denials: dict[str, Decided]  # by the hash of the arguments that were denied
    overruled: dict[str, bool]  # the owners whose runs were settled as not applied
    duplicate: bool  # one of those succeeded after all

    copies: dict[str, str]  # the key and the name of its copy under each later name of its tool
    # Its arguments and its result are to go when it closes; have gone; or have gone, and a person gave a new result.
    erasure: Literal["due", "done", "answered"]


class ScheduleDefinition(TypedDict):
    role: str
    timing: str


class ScheduledRun(TypedDict):
    instant: int
    task: str
    run: str


class Schedule(TypedDict):
    """The first four describe the version that was declared last. The others outlast an edit."""

    version: str
    definition: ScheduleDefinition  # only to be shown: each worker goes by its own
    since: int  # no earlier instant is made up
    next: int
    last: int  # the last instant that was started or skipped, or 0
    started: NotRequired[ScheduledRun]


def copy_of(effect: Effect, key: str, tool: str) -> Effect:
    """A done effect's record under another name of its tool. Its troubles stay with the original."""
    copy: Effect = {**effect, "address": key, "tool": tool}
    if "decided" in copy:
        copy["decided"] = {"by": copy["decided"]["by"]}
    for own in "waiting", "duplicate", "overruled", "copies", "in_history", "attended", "denials", "error":
        copy.pop(own, None)  # type: ignore[misc]
    return copy


def parse(raw: bytes, what: str) -> Any:
    try:
        record = orjson.loads(raw)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise Damaged(f"The record of {what} is damaged.")
    return record


def inheritance(inherited: Inherited) -> str | None:
    """What to store as a step's `carry`."""
    fields = {name: value for name, value in inherited.items() if value}
    return orjson.dumps(fields).decode() if fields else None


def inherited_by(step: Step | PastStep) -> Inherited:
    return orjson.loads(step["carry"]) if "carry" in step else {}


def branch_of(work: Step | Join) -> int | None:
    return work["branch"]["id"] if "branch" in work else None


def child_of(step: Step) -> int | None:
    return step["branch"].get("child") if "branch" in step else None


def drift_text(measures: list[float]) -> str:
    """A role's last measures of drift, as the task's record keeps them: as text, since Lua would round them."""
    return orjson.dumps(measures).decode()


def drift_from(text: str | None) -> list[float]:
    return orjson.loads(text) if text else []


def journal_text(entry: JournalEntry, vault: Vault, task_id: str) -> str:
    if vault.encrypts:
        texts = {name: vault.hide(task_id, str(text)) for name, text in entry.items() if name in ("shown", "failure")}
        return orjson.dumps(entry | texts).decode()
    return orjson.dumps(entry).decode()


def failure_text(error: KeptError) -> str:
    return json.dumps(error)  # which, unlike orjson, keeps NaN, long integers and lone surrogates


def failure_from(text: str) -> KeptError:
    try:
        return json.loads(text)  # type: ignore[no-any-return]
    except ValueError:
        raise Damaged("A stored exception is damaged, or encrypted with a secret that this client lacks.") from None


PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")
