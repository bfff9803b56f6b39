"""What needs a person: counting it, listing it, and describing one item. See lua/lib/attention.lua."""

from collections.abc import Iterable
from functools import partial
from typing import Any, get_args

from .._effects.scripts import EFFECT
from .._redis.requests import Call, Op, Page, for_each
from .._store import canonical, indexes, messages, places, reads, records, seals
from .._store.addresses import Address
from .._store.indexes import BAND
from .._store.keys import Partition
from .._store.messages import EventId
from .._store.store import Store
from .._util import checks
from ..errors import Damaged
from ..models import Attention, AttentionKind
from . import reviews

KINDS: tuple[AttentionKind, ...] = get_args(AttentionKind)  # each has two bands, in this order
_SHOWN = 300


def counts(store: Store) -> Op[dict[AttentionKind, int]]:
    def count(place: tuple[Partition, int]) -> Op[int]:
        partition, low = place
        return int((yield Call(partition.slot, ("ZCOUNT", partition.key("attention"), low, low + 2 * BAND - 1))))

    partitions = (yield from store.open()).partitions
    yield from reviews.review(store, at_once=True)
    found = yield from for_each(count, [(each, 2 * BAND * rank) for rank in range(len(KINDS)) for each in partitions])
    return {kind: sum(found[rank * len(partitions) : (rank + 1) * len(partitions)]) for rank, kind in enumerate(KINDS)}


def items(store: Store, kind: AttentionKind | None = None) -> Op[Page[Attention]]:
    def described(rows: list[tuple[str, int]]) -> Op[list[Attention]]:
        return [item for item in (yield from for_each(lambda row: describe(store, *row), rows)) if item]

    bands = _bands(KINDS if kind is None else [checks.one_of(kind, "kind", *KINDS)])
    yield from store.open()
    yield from reviews.review(store, at_once=True)
    return (yield from indexes.newest_first(store, "attention", bands, described))


def stuck_steps(store: Store) -> Op[Page[tuple[str, int]]]:
    """The tasks and the ids of the steps that a retry may help."""

    def ids(rows: list[tuple[str, int]]) -> Op[list[tuple[str, int]]]:
        yield from ()
        return [(task_id, int(step_id)) for _, step_id, task_id in (item.split(" ", 2) for item, _ in rows)]

    return indexes.newest_first(store, "attention", _bands(["dead_letter", "blocked"]), ids)


def _bands(kinds: Iterable[AttentionKind]) -> list[int]:
    return [BAND * (2 * KINDS.index(kind) + half) for kind in kinds for half in (0, 1)]


def describe(store: Store, item: str, score: int) -> Op[Attention | None]:
    """None if it has been dealt with meanwhile."""
    what, _, place = item.partition(" ")
    id, _, task_id = place.partition(" ")
    kind = KINDS[score // (2 * BAND)]
    made = partial(Attention, kind=kind, since=seals.timestamp(score % BAND))
    try:
        if what == "effect":
            fields = yield from _of_effect(store, Address.parse(place), kind)
        else:
            fields = yield from (
                _of_step(store, task_id, int(id)) if what == "step" else _of_question(store, task_id, id)
            )
    except Damaged as error:
        fields = {"task_id": task_id or None, "run_id": None, "id": id, "name": "", "summary": str(error)}
    return made(**fields) if fields else None


def _of_effect(store: Store, address: Address, kind: AttentionKind) -> Op[dict[str, Any] | None]:
    reply = yield from EFFECT(store, address, {})
    if not (effect := reply.get("effect")) or "attended" not in effect:
        return None
    arguments = places.of_effect(store.vault, effect, "arguments").shown(reply["arguments"])
    call, origin = f"{effect['tool']} {_brief(arguments) if arguments else ''}".rstrip(), effect.get("origin")
    if kind == "approval":
        summary = f"{call} needs approval."
    elif "duplicate" in effect:
        summary = f"{call} may have happened twice: it succeeded after it was marked as not applied."
    else:
        summary = f"Nobody knows whether {call} happened: {effect.get('error', 'it has not ended')}."
    return {
        "task_id": origin and origin["task_id"],
        "run_id": effect.get("run"),
        "step_id": origin and origin["step_id"],
        "id": address.public_id(effect["args"]),
        "name": effect["tool"],
        "summary": summary,
        "version": reply["version"],
    }


def _of_step(store: Store, task_id: str, step_id: int) -> Op[dict[str, Any] | None]:
    step = yield from reads.step(store, task_id, step_id)
    if not step or "attention" not in step:
        return None
    verb = "has failed" if step["attention"] == "dead_letter" else "is blocked"
    summary = f"Step {step_id} of {step['role']} {verb}: {step['attempts'].get('error', '')}"
    return _in_step(task_id, step) | {"id": str(step_id), "name": step["role"], "summary": summary}


def _of_question(store: Store, task_id: str, place: str) -> Op[dict[str, Any] | None]:
    raw = yield from reads.field(store, task_id, "work", f"wait:{place}")
    wait: records.Wait | None = records.parse(raw, "a wait") if raw else None
    step = wait and (yield from reads.step(store, task_id, wait["step"]))
    if not wait or not step or wait["state"] != "open" or not (event := EventId.parse(wait.get("question", ""))):
        return None
    [stored] = yield from reads.events(store, task_id, [event])
    asked = messages.question_in(stored and stored.partition(b"\n")[2], places.events(store.vault, task_id, event.run))
    summary = f"{step['role']} asks for {wait['name']}: {asked[:_SHOWN] if isinstance(asked, str) else _brief(asked)}"
    return _in_step(task_id, step) | {"id": wait["question"], "name": wait["name"], "summary": summary}


def _in_step(task_id: str, step: records.Step) -> dict[str, Any]:
    return {"task_id": task_id, "run_id": step["run"], "step_id": step["id"]}


def _brief(value: Any) -> str:
    return canonical.brief(canonical.encode(value, canonical.NO_LIMITS)[0], _SHOWN)
