"""Asking a person whether a call that matches nothing is an earlier call in another form."""

from .._effects import refusals, renames
from .._effects.intents import Intent
from .._effects.scripts import DISPUTE_EFFECT, DisputeArgs, DisputeReply
from .._redis.requests import Op, Sleep, backoff
from .._store import seals
from .._store.addresses import Address
from .._store.records import JournalEntry
from .claim import Blocked
from .journal import Journal
from .unmatched import Recorded

ADVICE = "If it is that call:"
"""Where the error's account of the two calls ends."""


def dispute(journal: Journal, intent: Intent, earlier: Recorded) -> Op[DisputeReply]:
    """The outcome is "same", "new" or "not_started". Until a person has ruled, it raises Blocked."""
    claim, entry = journal.claim, earlier.entry
    address = Address(entry["key"], None if "business" in entry else claim.task_id)
    call = seals.digest_of(intent.tool.name, intent.hash)[:16]
    args: DisputeArgs = {"waiter": claim.waiter, "incarnation": claim.step.incarnation, "call": call}
    for pause in backoff(0.004, 0.2):
        yield from journal.checkpoints.pin(request=address)
        reply = yield from DISPUTE_EFFECT(claim.store, address, args)
        if reply["outcome"] != "running":
            break
        yield Sleep(pause)
    if reply["outcome"] not in ("disputed", "unknown"):
        return reply
    is_its_tool = entry["tool"] in renames.names_of(intent.tool)
    change = " with another name or key" if entry["args"] == intent.hash else " with other arguments" * is_its_tool
    resolve = f"memfence resolve {refusals.id_of(reply['effect'])}"
    question = (
        f"{ADVICE} {resolve} --applied. If it is a new call: {resolve} --not-applied"
        if reply["outcome"] == "disputed"
        else f"Nobody knows whether that one happened. Find out first: {resolve} --applied (or --not-applied)"
    )
    raise Blocked(
        f"The step now calls {intent.tool.name} {intent.shown}. An earlier attempt made a call{change}, which "
        f"this one has not: {entry['tool']} {entry.get('shown', '(its arguments were not kept)')}. {question}",
        [address],
        is_explained=reply["outcome"] == "unknown",
    )


def stray(new: JournalEntry, earlier: Recorded) -> Blocked:
    """Where one of the two calls is a child's, there is no effect to rule on."""
    now, before = (each.get("tool") or each["wait"].partition(":")[2] for each in (new, earlier.entry))
    if new.get("wait", "") == earlier.entry.get("wait"):
        reason = f"The step calls {now} with another input than it did before. Compute the input in a memo"
    else:
        reason = f"The step now calls {now}, and has not repeated its earlier call of {before}. Mend the code"
    return Blocked(f"{reason}, and retry. If it is a new call, run `memfence retry --fresh`.")
