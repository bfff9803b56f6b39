"""Making a write ready: its checks, its labels and its seal. Shared by commits, locks and steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._store import canonical, seals
from .._store.seals import Labels
from .._store.store import Store
from .._util import checks
from ..errors import GuardTripped, InvalidInput
from ..models import Entry
from . import trust
from .scripts import HeadRef, Write


class Bridge(NamedTuple):
    """The heads that a write merges, and the citations of theirs that it knowingly leaves out."""

    parents: Sequence[Entry] = ()
    dropped: Sequence[str] = ()


NO_BRIDGE = Bridge()


@dataclass(slots=True)
class Sealed:
    """The next entry's stored form, and the compare-and-bump that lands it."""

    stored: bytes
    write: Write
    data: bytes
    _head: Entry
    _fields: dict[str, Any]
    _payload: Any
    _entry: Entry | None = None

    @property
    def entry(self) -> Entry:
        """Made when it is first asked for, since most steps never ask."""
        if self._entry is None:
            mem_hash, seal = self.write["next_hash"], self.write["next_seal"]
            self._entry = seals.following(self._head, self._fields, mem_hash, seal, self._payload)
        return self._entry


def head_ref(head: Entry) -> HeadRef:
    return {"ns": head.mem_ns, "rev": head.mem_rev, "seal": head.seal}


def require_entry(value: Any, what: str) -> Entry:
    if not isinstance(value, Entry):
        raise InvalidInput(
            f"{what} is {checks.brief.repr(value)}, not an entry.", "Pass what head() or commit() returned."
        )
    if len(value.mem_hash) != 64 or len(value.seal) != (64 if value.mem_rev else 0):
        raise InvalidInput(f"{what} has a malformed hash or seal.", "Pass what head() or commit() returned.")
    return value


def check_labels(labels: Labels) -> Labels:
    if labels.trust is not None:
        labels = labels._replace(trust=checks.one_of(labels.trust, "trust", *trust.LEVELS))
    if labels.reason is not None:
        labels = labels._replace(reason=checks.identifier(labels.reason, "reason", 4096))
    if labels.step_id is not None:
        checks.count(labels.step_id, "step_id", 0)
    return labels


def require_whole(head: Entry, replace: bool) -> None:
    """The head of a list holds only its last items, so a write that was computed from it would lose the others."""
    if head.appended and not replace:
        raise InvalidInput(
            f"{head.mem_ns!r} is a list with appends, and a whole write would replace all its items.",
            "Append to it, change it with update(), or start from its items and pass replace=True.",
        )


def draft(
    store: Store,
    head: Entry,
    payload: Any,
    labels: Labels,
    parents: Iterable[Entry] | None = None,
    dropped: Iterable[str] = (),
    hint: Any = None,
) -> Sealed:
    """A client's write onto `head`. With `parents`, it is a bridge."""
    require_entry(head, "head")
    store.task_id(head.task_id)
    store.namespace(head.mem_ns, writing=True)
    require_whole(head, labels.replace)
    encoded = canonical.encode(payload, store.limits, "payload", hint)
    bridge = NO_BRIDGE if parents is None else check_bridge(store, parents, head.task_id, encoded[1], dropped)
    if (agent_id := store.role(labels.agent_id)) is not labels.agent_id:
        labels = labels._replace(agent_id=agent_id)
    inherited, owners = trust.lowest(head, *bridge.parents), (agent_id,)
    return seal(store, head, encoded, check_labels(labels), inherited, bridge, owners, store.max_chain)


def seal(
    store: Store,
    head: Entry,
    encoded: tuple[bytes, Any],
    labels: Labels,
    inherited: trust.Label,
    bridge: Bridge,
    owners: Sequence[str],
    max_chain: int | None,
) -> Sealed:
    (data, payload), fields = encoded, seals.metadata(labels, inherited, head, *bridge)
    try:
        next_hash, next_seal, stored = store.sealer.seal(head, data, fields)
    except ValueError:
        raise InvalidInput("The head's hash or seal is not hex.", "Pass what head() returned.") from None
    write: Write = {
        "ns": head.mem_ns,
        "rev": head.mem_rev,
        "hash": head.mem_hash,
        "seal": head.seal,
        "next_hash": next_hash,
        "next_seal": next_seal,
        "agents": owners,
    }
    if bridge.parents:
        write["parents"] = [head_ref(parent) for parent in bridge.parents]
    if max_chain:
        write["max_chain"] = max_chain
    return Sealed(stored, write, data, head, fields, payload)


def check_bridge(store: Store, parents: Iterable[Entry], task_id: str, payload: Any, dropped: Iterable[str]) -> Bridge:
    """Refuses a bridge that does not account for every citation of its parents."""
    given = [parents] if isinstance(parents, Entry) else checks.names(parents, "parents")
    entries = [require_entry(parent, "A bridge's parent") for parent in given]
    if not 0 < len(entries) <= store.limits.fan_out:
        raise InvalidInput(
            f"The bridge has {len(entries):,} parents.",
            f"Pass 1 to {store.limits.fan_out:,}; with nothing to merge, use a plain write.",
        )
    if len({parent.mem_ns for parent in entries}) < len(entries):
        raise InvalidInput("The bridge has two parents from one namespace.", "Pass each namespace's head once.")
    for parent in entries:
        if parent.task_id != task_id:
            raise InvalidInput(
                f"A parent belongs to task {parent.task_id!r}, and the bridge to {task_id!r}.",
                "A bridge stays within one task; copy from another with a plain write.",
            )
    named = sorted({store.key(snippet, "A dropped snippet_id") for snippet in checks.names(dropped, "dropped")})
    lost = set().union(*(_citations(parent.payload) for parent in entries)) - _citations(payload) - set(named)
    if lost:
        raise GuardTripped(
            f"Signal drop: the bridge loses {len(lost)} of its parents' citations.",
            f"Keep them in its evidence, or name them: dropped={checks.brief.repr(sorted(lost))}.",
            guard="signal_drop",
        )
    return Bridge(entries, named)


def _citations(payload: Any) -> set[str]:
    evidence = payload.get("evidence") if isinstance(payload, dict) else None
    items = evidence if isinstance(evidence, list) else ()
    return {str(item["snippet_id"]) for item in items if isinstance(item, dict) and "snippet_id" in item}
