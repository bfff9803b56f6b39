"""What a handler writes and sends, kept until its step lands."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._memory import lists, writes
from .._memory.trust import Taint
from .._memory.writes import Bridge, Sealed
from .._runs import handlers
from .._store import canonical, records
from .._store.records import OUTBOX
from .._store.script import without_unset
from .._store.seals import Labels
from .._util import checks
from .._worker.scripts import Fan, Send
from ..errors import InvalidInput
from ..models import Entry, Trust
from .claim import Claim
from .reads import Reads


class Staged:
    """Values are encoded as they are staged: a bad one fails where it was passed, and later changes stay out."""

    def __init__(self, claim: Claim, taint: Taint, reads: Reads) -> None:
        self._claim, self._store, self._taint, self._reads = claim, claim.store, taint, reads
        self._write: tuple[Entry, tuple[bytes, Any], Labels, Bridge] | None = None
        self._appends: list[tuple[list[Any], Labels]] = []
        self._appended = 1  # the size of the payload that they make
        self.size = self._steps = 0
        self.sends: list[Send] = []
        self.fans: list[Fan] = []
        self.inputs: list[bytes] = []
        self.first_sent: Any = None  # as its step will read it
        self.roles = {claim.rules.name: None}  # in order, the step's own first
        self.result_type: Any = None

    def encode(self, value: Any, what: str, hint: Any = None) -> tuple[bytes, Any]:
        try:
            encoded = canonical.encode(value, self._store.limits, what, hint)
        except InvalidInput:
            # A return annotation may be wrong, so it is only asked about a result that has no JSON form without it.
            if what != "result" or self.result_type is None:
                raise
            encoded = canonical.encode(value, self._store.limits, what, self.result_type)
        if self.size + len(encoded[0]) > self._store.limits.landing:
            raise InvalidInput(
                f"The step writes and sends more than the limit of {self._store.limits.landing:,} bytes.",
                "Send references to memory instead of copies, or raise Limits(landing=).",
            )
        self.size += len(encoded[0])
        return encoded

    def _add_input(self, data: bytes) -> int:
        self.inputs.append(self._claim.inputs.wrap(data))
        return len(self.inputs) - 1

    def _require_room(self, steps: int) -> None:
        if self._steps + steps > self._store.limits.fan_out:
            raise InvalidInput(
                f"The step starts {self._steps + steps:,} steps, over the limit of {self._store.limits.fan_out:,}.",
                "Fan out in two levels, or raise Limits(fan_out=).",
            )

    def write(
        self,
        payload: Any,
        reason: str | None,
        trust: Trust | None,
        internal: bool | None,
        replace: bool,
        parents: Iterable[Entry] | None = None,
        dropped: Iterable[str] = (),
    ) -> None:
        head, bridge = self._own_head(append=False), writes.NO_BRIDGE
        writes.require_whole(head, replace or self._reads.has_seen_own_items)
        labels, encoded = self._labels(reason, trust, internal), self.encode(payload, "payload")
        if parents is not None:
            bridge = writes.check_bridge(self._store, parents, head.task_id, encoded[1], dropped)
            for parent in bridge.parents:
                self._taint.see(parent)
        self._write = head, encoded, labels, bridge

    def append(self, items: Any, reason: str | None, trust: Trust | None, internal: bool | None) -> None:
        lists.require_list(self._own_head(append=True))
        labels, limit = self._labels(reason, trust, internal), self._store.limits.payload
        data, copy = self.encode(lists.require_items(items), "payload")
        size = self._appended + (len(data) - 1 if copy else 0)
        if size > limit:
            self.size -= len(data)
            raise InvalidInput(
                f"The step's appends come to {size:,} bytes, over the limit of {limit:,}.",
                "Append the rest in another step, or raise Limits(payload=).",
            )
        self._appends.append((copy, labels))
        self._appended = size

    @property
    def is_append(self) -> bool:
        return bool(self._appends)

    @property
    def items_appended(self) -> int:
        return sum(len(items) for items, _ in self._appends)

    @property
    def is_whole_write(self) -> bool:
        return self._write is not None

    def _own_head(self, *, append: bool) -> Entry:
        if self._claim.head is None:
            role = self._claim.rules.name
            raise InvalidInput(f"The role {role} has no namespace to write.", "Declare one with writes=.")
        if self._write if append else self._appends:
            raise InvalidInput("A step writes or appends, not both.", "Write the whole list, or send another step.")
        if self._write:
            raise InvalidInput("A step writes once.", "Put everything in one payload, or send another step.")
        return self._claim.head

    def _labels(self, reason: str | None, trust: Trust | None, internal: bool | None) -> Labels:
        claim = self._claim
        return writes.check_labels(
            Labels(claim.rules.name, trust, internal, reason, claim.step_id, None, claim.start_hash)
        )

    def _appends_as_one(self) -> tuple[Entry, tuple[bytes, Any], Labels, Bridge]:
        """With the strictest of their labels, and the last reason."""
        copies, labels = zip(*self._appends, strict=True)
        trusts = {each.trust for each in labels}
        merged = labels[0]._replace(
            trust="untrusted" if "untrusted" in trusts else None if None in trusts else "trusted",
            internal=any(each.internal for each in labels),
            reason=next((each.reason for each in reversed(labels) if each.reason), None),
            append=True,
        )
        encoded = canonical.encode([item for copy in copies for item in copy], canonical.NO_LIMITS)
        return self._own_head(append=True), encoded, merged, writes.NO_BRIDGE

    def send(self, role: Any, value: Any, delay: float | None) -> None:
        role, types = handlers.resolve(self._store, role)
        self._send(role, value, types.input, checks.delay(delay), None)

    def submit(self, role: Any, value: Any, task_id: str, delay: float | None) -> None:
        """Another task is in another slot, so this lands as a step that does the submitting."""
        role, types = handlers.resolve(self._store, role)
        outbox: records.Outbox = {
            "role": role,
            "task": self._store.task_id(task_id),
            "delay": checks.delay(delay),
        }
        if self._claim.new_effects == "ask" and self._claim.rules.name != OUTBOX:  # a step of its own asks first
            value = canonical.encode(value, self._store.limits, "input", types.input)[1]
            return self._send(
                OUTBOX, {"role": role, "input": value, "task_id": outbox["task"], "delay": delay}, None, None, None
            )
        return self._send(OUTBOX, value, types.input, None, without_unset(outbox))

    def _send(self, role: str, value: Any, hint: Any, delay: int | None, outbox: records.Outbox | None) -> None:
        self._require_room(1)
        data, copy = self.encode(value, "input", hint)
        if not self.sends:
            self.first_sent = copy
        send: Send = {"role": role, "input": self._add_input(data)}
        if delay:
            send["delay"] = delay
        if outbox:
            send["outbox"] = outbox
        self.sends.append(send)
        self.roles[role], self._steps = None, self._steps + 1

    def fan_out(self, role: Any, inputs: Iterable[Any], join: Any, join_input: Any, on_failure: str) -> None:
        on_failure = checks.one_of(on_failure, "on_failure", "fail", "partial")
        if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
            raise InvalidInput(
                f"fan_out() was given a {type(inputs).__name__}.", "Pass a list, one input for each branch."
            )
        values = list(inputs)
        self._require_room(len(values))
        role, types = handlers.resolve(self._store, role)
        join, join_types = (None, handlers.UNTYPED) if join is None else handlers.resolve(self._store, join, "join")
        hinted = [(join_input, join_types.input), *((value, types.input) for value in values)]
        first, *others = map(self._add_input, [self.encode(value, "input", hint)[0] for value, hint in hinted])
        fan: Fan = {
            "role": role,
            "inputs": others,
            "join": join,
            "join_input": first,
            "partial": on_failure == "partial",
        }
        self.fans.append(without_unset(fan))
        self.roles[role], self._steps = None, self._steps + len(values)
        if join:
            self.roles[join] = None

    def seal(self) -> Sealed | None:
        """The write, with the trust that the step has now: unlike a client, it need not have looked at its head."""
        if not (write := self._appends_as_one() if self._appends else self._write):
            return None
        (head, encoded, labels, bridge), rules = write, self._claim.rules
        max_chain = rules.max_chain or self._store.max_chain
        return writes.seal(self._store, head, encoded, labels, self._taint.label, bridge, rules.owners, max_chain)

    def sole_follow_up(self) -> str | None:
        """The role, if all that follows is one step that is due at once."""
        if len(self.sends) == 1 and not self.fans and "delay" not in self.sends[0]:
            return self.sends[0]["role"]
        return None
