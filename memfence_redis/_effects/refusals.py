"""What a caller is told when its effect has no result to give."""

from typing import Any

from .._store import places, records
from .._store.addresses import Address
from .._store.vault import Vault
from ..errors import ApprovalRequired, Denied, EffectMismatch, EffectUnknown, InvalidInput, MemFenceError, NoRetry
from .tools import Tool


class Unsettled(EffectUnknown):
    """An unknown effect whose reconciler can be asked in `ask_in` seconds."""

    ask_in: float = 0


class Held(MemFenceError):
    """Another step's tool has the key, and is waiting."""

    def __init__(self, message: str, effect_id: str) -> None:
        super().__init__(message, "This step goes on when that one has ended.")
        self.effect_id = effect_id


class Exhausted(NoRetry):
    """Without this, a tool that always fails and a reconciler that always says so would take turns for ever."""


class Misused(InvalidInput):
    """A tool cannot be run as it was wrapped. That shows only once its wrapper has started."""


def id_of(record: records.Effect) -> str:
    return Address.parse(record["address"]).public_id(record["args"])


def is_erased(record: records.Effect) -> bool:
    return record.get("erasure") == "done"


def result_of(vault: Vault, record: records.Effect, stored: bytes | None) -> Any:
    if record.get("error") or is_erased(record):
        loss = "was erased." if is_erased(record) else f"could not be stored: {record['error']}"
        raise InvalidInput(
            f"{record['tool']} ran, but what it returned {loss}",
            f"It will not run again. Give it a result: memfence resolve {id_of(record)} --applied --result JSON",
        )
    return places.of_effect(vault, record, "result").unwrap(stored, f"result of {record['tool']}")


def in_doubt(tool: Tool[..., Any], record: records.Effect, ask_in: float) -> EffectUnknown:
    effect_id, why = id_of(record), record.get("error", "")
    message = f"Nobody knows whether {tool.name} happened: {why}."
    if tool.idempotent:
        return EffectUnknown(message, "It is idempotent: call it again.", effect_id)
    tip = f"Find out, then run: memfence resolve {effect_id} --applied (or --not-applied)"
    if why.startswith("it raised"):
        tip = f"If that exception always means that nothing happened, name it in the tool's harmless=. {tip}"
    if not tool.reconcile:
        return EffectUnknown(message, tip, effect_id)
    unsettled = Unsettled(
        message, f"Its reconciler is asked on the next call after it has settled. Or: {tip}", effect_id
    )
    unsettled.ask_in = max(ask_in, 0.5)
    return unsettled


def namesake(tool: Tool[..., Any], other: str | None) -> InvalidInput:
    return InvalidInput(
        f"Two functions are called {tool.name}, and {other} has used the key that {tool._of} asks for.",
        f"Give this one a name= of its own. If it is that function, and has moved, declare it with name={tool.name!r}.",
    )


def refusal(name: str, outcome: str, record: records.Effect, why: str = "") -> MemFenceError:
    effect_id = id_of(record)
    if outcome == "mismatch":
        done = "asked for" if record.get("state") in ("pending", "approved") else "called"
        return EffectMismatch(f"{name} was already {done} under this key with other arguments.", None, effect_id)
    if outcome == "held":
        return Held(f"Another step has begun {name} under this key, and is waiting.", effect_id)
    if outcome == "pending":
        return ApprovalRequired(
            f"{name} needs approval. {why}".rstrip(), f"Run: memfence approve {effect_id} (or deny)", effect_id
        )
    by, reason = record["decided"]["by"], record["decided"].get("reason")
    message = f"{name} was denied by {by}{f': {reason}' if reason else '.'}"
    return Denied(message, None, effect_id, reason, by)
