"""A step that this process has begun: all that its handler is given, and the parts that keep track of what it does."""

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from .._memory import replies
from .._memory.trust import Label, Taint
from .._redis.requests import Op
from .._runs import history, precedents
from .._runs.following import RunRef
from .._runs.handlers import Types
from .._runs.hooks import Hook
from .._store import canonical, forms, keys, records
from ..errors import Damaged, InvalidInput
from ..models import Branch, Entry, PastStep
from . import memos, waits
from .claim import Claim
from .echo import Trail
from .effects import StepCall
from .journal import Journal
from .loading import Remembered, Shelf
from .reads import Reads
from .scripts import BRANCHES, INTERRUPTED, WithStep
from .staging import Staged
from .tasks import Tasks


class Begun(NamedTuple):
    """A step as a script handed it over. If the step before has just made its head or its input, they come ready."""

    reply: WithStep
    stored_input: bytes | None
    head: Entry | None = None
    input: Any = None


class RunningStep:
    def __init__(self, claim: Claim, begun: Begun, hooks: Sequence[Hook] = ()) -> None:
        self.claim, self.hooks, self.begun = claim, hooks, begun
        self.inherited = records.inherited_by(claim.record)
        self.taint = Taint(self.inherited.get("untrusted", False), claim.record["replay"].get("untrusted", False))
        self.trail = Trail(self.inherited.get("trail") or [], claim.store.vault)
        self.reads = Reads(claim)
        self._lock = threading.Lock()
        self.begun_journal: Journal | None = None
        self.tasks = Tasks()
        self.staged = Staged(claim, self.taint, self.reads)
        self.was_told = False  # another step has been given this one as interrupted, and has landed
        self.resources: Any = None
        self.input: Any = None
        self.branches: list[Branch] = []
        self.branches_untrusted: Label = False
        # The role's measures of drift in this task so far, and what this step adds to its log event.
        self.drift = records.drift_from(begun.reply.get("drift"))
        self.measures: dict[str, Any] = {}

    @property
    def journal(self) -> Journal:
        """Many steps have no memo and no effect, and need none."""
        with self._lock:
            self.begun_journal = self.begun_journal or Journal(
                self.claim, self.reads, self.taint, self.hooks, self.tasks
            )
            return self.begun_journal

    def memo(self, name: str, compute: Callable[[], Any], model: Any) -> Op[Any]:
        return memos.memo(self.journal, name, compute, model)

    def effect(
        self, tool: Any, arguments: Mapping[str, Any] | None, id: str | None, key: str | None, keep: float | None
    ) -> StepCall:
        call = StepCall(self.journal, tool, arguments, id, key, keep)
        if self.claim.rules.echo_guard:
            self.trail.add("tool call", call.intent.tool.name, call.intent.hash.encode())
        return call

    def call(self, role: Any, input: Any, id: str | None, timeout: float | None) -> Op[Any]:
        return waits.for_child(self.journal, role, input, id, timeout)

    def interrupted(self) -> Op[list[PastStep]]:
        claim, found = self.claim, list[PastStep]()
        claim.raise_if_interrupted()
        if "branch" in claim.record:
            return found
        reply = yield from claim.unless_lost(INTERRUPTED(claim.store, claim.task_id, claim.proof))
        claim.keeps_history, self.was_told = True, "told" in reply
        for listed in reply.get("steps", ()):
            for step in (
                yield from history.read_step(RunRef(claim.store, claim.task_id, listed["run"]), listed["listed"])
            ):
                found.append((yield from history.describe(step)))
                self.taint.add(step.label)
        return found

    def stored_size(self) -> int:
        """The bytes that landing frees: those of its input and its memos."""
        return len(self.begun.stored_input or b"") + (self.begun_journal.size() if self.begun_journal else 0)

    def load(self, shelf: Shelf | None = None) -> Op[None]:
        """Checks and reads its input, its head, its branches and its journal."""
        claim, (reply, stored_input, head, input) = self.claim, self.begun
        try:
            self.input = claim.inputs.unwrap(stored_input, f"input of step {claim.step_id}") if input is None else input
        except (ValueError, Damaged) as error:
            raise InvalidInput(error.args[0], "Cancel the run and submit it again.") from None
        if claim.new_effects:
            claim.likeness = precedents.likeness(claim.store.vault, claim.rules.name, self.input)
        if claim.mem_ns and head:
            claim.head = head
        elif claim.mem_ns:
            claim.head = replies.head_from(claim.store, claim.task_id, claim.mem_ns, reply)
            if claim.head.mem_rev and not any(role in reply["head"].get("owners", ()) for role in claim.rules.owners):
                raise replies.refusal("not_owner", claim.head, reply, claim.rules.name)
        yield from self.reads.load_own_head()
        if "span" in claim.record:
            yield from self._load_branches(**claim.record["span"])
        if not claim.record["replay"].keys().isdisjoint(("journal", "event", "afresh")):
            yield from self.journal.load(shelf.take(claim.step) if shelf else Remembered())
        if claim.rules.echo_guard and "outbox" not in claim.record:
            self.trail.add("message", claim.rules.name, canonical.in_order(self.input))

    def use_types(self, types: Types) -> Op[None]:
        """Gives the handler its input, and takes its result, as its annotations declare them."""
        self.staged.result_type = types.result
        if types.input is not None:
            what, tip = f"The input of {self.claim.rules.name}", "Submit one that is, or change the type and retry."
            first, second = (canonical.read_as(self.input, types.input, what, tip) for _ in range(2))
            # A default that is made anew each time, such as a random id, must be the same on a replay.
            self.input = (
                first if forms.equal(first, second) else (yield from self.memo("@input", lambda: first, types.input))
            )

    def _load_branches(self, first: int, count: int) -> Op[None]:
        claim = self.claim
        while (done := len(self.branches)) < count:
            page = yield from claim.unless_lost(
                BRANCHES(claim.store, claim.task_id, {**claim.proof, "first": first + done, "count": count - done})
            )
            for record, *parts in page["branches"]:
                self._add_branch(records.parse(record or b"", "a branch"), *parts)

    def _add_branch(
        self, branch: records.Branch, stored_input: bytes | None, stored_entry: bytes | None, result: bytes | None
    ) -> None:
        entry, taint = None, Taint(self.branches_untrusted)
        if "entry" in branch:
            mem_ns, mem_rev = keys.entry_named_by(branch["entry"])
            entry = taint.see(self.claim.store.sealer.open(self.claim.task_id, mem_ns, mem_rev, stored_entry))
        label = branch.get("untrusted", False)
        is_hidden = bool(label and entry and entry.trust == "trusted")
        taint.add(False if is_hidden and (result is None or _every_look_taints()) else label)
        taint.add("error" in branch)  # an error can quote anything
        is_hidden, self.branches_untrusted = is_hidden and result is not None, taint.label
        self.branches.append(
            (_with_untrusted_result(self.taint, label) if is_hidden else Branch)(
                input=self.claim.inputs.unwrap(stored_input, "input of a branch"),
                state="failed" if "error" in branch else "done",
                entry=entry,
                error=branch.get("error"),
                result=None if result is None else self.claim.results.unwrap(result, "result of a branch"),
            )
        )


def _with_untrusted_result(taint: Taint, label: Label) -> type[Branch]:
    """For a branch that has vouched for its entry, but not for what it returned: only looking at that taints."""

    class Unvouched(Branch):
        def __getattribute__(self, name: str) -> Any:
            taint.add(name in ("result", "__dict__") and label)
            return super().__getattribute__(name)

    return Unvouched


@cache
def _every_look_taints() -> bool:
    """pydantic does not promise to read a model's fields by way of __getattribute__."""

    def taints(look: Callable[[Branch], object]) -> bool:
        taint = Taint()
        look(_with_untrusted_result(taint, True)(input=None, state="done", entry=None, error=None))
        return taint.untrusted

    looks: list[Any] = [Branch.model_dump, Branch.model_dump_json, copy.copy, dict, repr]
    return all(map(taints, looks))
