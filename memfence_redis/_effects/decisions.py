"""What a person can do about an effect."""

import getpass
import logging
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from .._redis.requests import Op
from .._runs import archiving, erasure, waking
from .._store import canonical, places, seals
from .._store.addresses import Address, business_address
from .._store.records import Decision, Verdict
from .._store.store import Store
from .._store.vault import Box
from .._util import checks, log
from ..errors import EffectMismatch, InvalidInput, StaleDecision
from ..models import Effect
from .listing import effect_in
from .renames import names_of, spellings
from .scripts import DECIDE_EFFECT, EFFECT, DecideArgs, InFull
from .tools import as_tool

_DEEDS: dict[Verdict, str] = {
    "approved": "approved it",
    "denied": "denied it",
    "applied": "marked it as applied",
    "not_applied": "marked it as not applied",
}


class Ruling(NamedTuple):
    effect: Effect
    is_new: bool  # or else the same had been decided before, and this changed nothing
    story: str


def approve(store: Store, effect_id: str, by: str | None, expect: str | None) -> Op[Effect]:
    return (yield from decide(store, effect_id, "approved", by, expect)).effect


def deny(store: Store, effect_id: str, by: str | None, reason: str | None, expect: str | None) -> Op[Effect]:
    return (yield from decide(store, effect_id, "denied", by, expect, reason)).effect


def resolve(store: Store, effect_id: str, applied: bool, result: Any, by: str | None, expect: str | None) -> Op[Effect]:
    if not isinstance(applied, bool) or (result is not None and not applied):
        raise InvalidInput("An effect is either applied, perhaps with a result, or not.", "Pass applied=True or False.")
    verdict: Verdict = "applied" if applied else "not_applied"
    return (yield from decide(store, effect_id, verdict, by, expect, result=result)).effect


def erase_effect(store: Store, tool: Callable[..., Any] | str, key: str) -> Op[bool]:
    names = [checks.name(tool, "tool")] if isinstance(tool, str) else names_of(as_tool(tool))
    found = False
    for name, spelling in product(names, spellings(store, key, "key")):
        address = business_address(store.prefix, name, spelling)
        found |= yield from erasure.erase(store, None, address.key)
        effect = (yield from EFFECT(store, address, {})).get("effect")
        if effect and (origin := effect.get("origin")):
            yield from archiving.erase(store, origin["task_id"], address.key)
    return found


def _login() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "an operator"


def decide(
    store: Store,
    effect_id: str,
    verdict: Verdict,
    by: str | None,
    expect: str | None,
    reason: str | None = None,
    result: Any = None,
) -> Op[Ruling]:
    """The script's reply describes the effect too: a second call could fail, and pass for a decision that had."""
    address, args_hash = Address.parse_public(effect_id)
    if not args_hash:
        raise InvalidInput(f"{effect_id!r} is only part of an effect's id.", "Copy all of it from `memfence effects`.")
    args: DecideArgs = {
        "args": args_hash,
        "verdict": verdict,
        "by": _login() if by is None else store.key(by, "by"),
        "expect": None if expect is None else store.key(expect, "expect").strip(),
        "replace": result is not None,
    }
    reason = None if reason is None else checks.identifier(reason, "reason", 4096)
    data, box = canonical.encode(result, store.limits, "result")[0], (yield from _place_of_result(store, address))
    args["result"], args["nothing"] = box.wrap(data, steady=True), box.wrap(b"null", steady=True)
    args["reason"] = reason and store.vault.hide(address.task_id or "", reason)
    reply = yield from DECIDE_EFFECT(store, address, args)
    outcome, effect = reply["outcome"], effect_in(store, reply, address)
    if outcome == "decided":
        log.emit(logging.INFO, "effect_decided", effect=str(address), verdict=verdict, by=args["by"])
    yield from waking.free_waiters(store, address, reply)
    if effect is None or outcome == "missing":
        if outcome == "decided":
            raise InvalidInput("The decision was recorded, but the effect has been removed since.", "")
        raise InvalidInput(
            f"There is no effect {effect_id}.", "Check the id and the prefix against `memfence effects`."
        )
    if outcome == "stale":
        what = "has changed" if effect.id == address.public_id(args_hash) else "was asked for with other arguments"
        message = f"{effect.tool} {what} since you saw it, so your decision was not recorded. {story_of(reply)}"
        raise StaleDecision(message, None, effect_id)
    if outcome == "reverses":
        tip = f"To reverse that, pass expect={effect.version!r} (--expect {effect.version})."
        raise StaleDecision(
            f"{effect.tool} has been decided, so your decision was not recorded. {story_of(reply)}", tip, effect_id
        )
    if outcome == "replaced":
        raise EffectMismatch(
            "The request has been replaced by one with other arguments.",
            "Look at `memfence effects` again.",
            effect_id,
        )
    if outcome == "wrong_state":
        raise InvalidInput(
            f"The effect is {effect.state}, so it cannot be marked {verdict.replace('_', ' ')}.",
            "Approve or deny a pending effect; resolve an unknown one.",
        )
    differs = args["replace"] and reply["result"] != args["result"] and not effect.erased
    if outcome == "already" and expect and differs:
        raise InvalidInput(
            f"{effect.tool} already has another result, so yours was not recorded. {story_of(reply)}",
            "Its callers get the first one.",
        )
    return Ruling(effect, outcome == "decided", story_of(reply))


def _place_of_result(store: Store, address: Address) -> Op[Box]:
    yield from store.open()
    record = (yield from EFFECT(store, address, {})).get("effect") if store.vault.encrypts else None
    return places.of_effect(store.vault, record, "result") if record else store.vault.at("")


def last_decision(store: Store, effect_id: str) -> Op[tuple[Effect | None, Decision | None, str]]:
    """The effect, its last decision, and both in words."""
    address = Address.parse(effect_id)
    reply = yield from EFFECT(store, address, {})
    effect = effect_in(store, reply, address)
    return effect, reply.get("decision"), story_of(reply) if effect else "The effect has been removed."


def story_of(reply: InFull) -> str:
    """Who last decided what about the effect, and where it stands now."""
    record, last = reply["effect"], reply.get("decision")
    now = f"It is now {record['state']}"
    if "decided" in record and record["decided"]["by"] != (last and last["by"]):  # such as a time-out
        now += f", by the word of {record['decided']['by']}"
    if runs := record.get("runs"):
        now += f", and was started {'once' if runs == 1 else f'{runs} times'}"
    if not last:
        return f"{now}."
    when, why = seals.timestamp(last["at"])[:19].replace("T", " "), f" ({last['reason']})" if "reason" in last else ""
    return f"At {when} UTC, {last['by']} {_DEEDS[last['verdict']]}{why}. {now}."
