"""Writes from models, scripts and other languages: an envelope in, a reply out."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from .._redis.requests import Op
from .._store import canonical
from .._store.seals import Labels
from .._store.store import Store
from .._util import checks
from ..errors import GuardTripped, InvalidInput, LockBusy, NotOwner, StaleHead
from ..models import Entry, Envelope, Trust
from . import heads, lists, replies, updates


def apply(
    store: Store,
    envelope: Envelope | Mapping[str, Any] | str | bytes,
    task_id: str | None,
    mem_ns: str | None,
    agent_id: str | None,
    trust: Trust | None,
    delta_s: float | None,
    lambda_state: str | None,
) -> Op[dict[str, Any]]:
    head, measured = None, {"λ_state": checks.exact(lambda_state), "ΔS": delta_s}
    try:
        given = _parsed(envelope)
        for field, allowed in ("task_id", task_id), ("mem_ns", mem_ns), ("agent_id", agent_id):
            if (allowed := checks.exact(allowed)) is not None and getattr(given, field) != allowed:
                raise NotOwner(f"This writer may not use that {field}.", f"Set {field} to {allowed!r}.")
        key = None if given.op_id is None else store.key(given.op_id, "op_id")
        place = store.task_id(given.task_id), store.namespace(given.mem_ns, writing=True)
        labels = Labels(given.agent_id, trust, step_id=given.step_id, timestamp=_in_utc(given.timestamp))
        if given.mem_rev is None:
            if not given.append:
                raise InvalidInput("The envelope is malformed (mem_rev: Field required).", "Send the revision you saw.")
            head, applied = (yield from updates.append(store, *place, given.payload, labels, key, wait=10)), True
        else:
            head, applied = yield from heads.look_up(store, *place, key)
        if not applied:
            if given.mem_rev and not given.mem_hash:
                raise InvalidInput("mem_hash is missing.", "Past revision 0, send the hash of the head you saw.")
            if given.mem_rev != head.mem_rev or (given.mem_hash or head.mem_hash).lower() != head.mem_hash:
                if given.mem_rev == 0 == head.mem_rev:
                    raise InvalidInput("The namespace is empty and has another hash.", "Leave mem_hash out.")
                raise replies.refusal("stale", head, {}, given.agent_id)
            if given.append:
                lists.require_list(head)
                lists.require_items(given.payload)
            elif head.appended and not given.replace:
                raise InvalidInput("The namespace is a list.", 'Send "append": true, and only the new items.')
            labels = labels._replace(append=given.append, replace=True)
            head = yield from heads.write(store, head, given.payload, labels, key)
    except StaleHead as error:
        tip = "Read the head in `next`, redo the change on it, and send that with its mem_rev and mem_hash."
        return _reply(False, f"{error.args[0]} {tip}", error.head) | measured
    except (NotOwner, LockBusy, GuardTripped, InvalidInput) as error:
        return _reply(False, str(error), getattr(error, "head", None) or head) | measured
    return _reply(True, "committed", head) | measured


def _parsed(envelope: Any) -> Envelope:
    if isinstance(envelope, str | bytes):
        try:
            envelope = canonical.decode(envelope.encode() if isinstance(envelope, str) else envelope)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"The envelope is not JSON: {error}.", "Send one JSON object.") from None
    if isinstance(envelope, Mapping):
        envelope = {checks.exact(field): checks.exact(value) for field, value in envelope.items()}
    try:
        return Envelope.model_validate(envelope)
    except ValidationError as error:
        raise InvalidInput(
            f"The envelope is malformed ({canonical.first_flaw(error)}).",
            "Send an object with task_id, mem_ns, agent_id, mem_rev, mem_hash and payload.",
        ) from None


def _in_utc(timestamp: str | None) -> str | None:
    if timestamp is None:
        return None
    try:
        moment = datetime.fromisoformat(timestamp)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat(timespec="microseconds")
    except (ValueError, OverflowError):
        raise InvalidInput("timestamp is not ISO 8601.", "Write 2030-01-31T12:00:00Z, or leave it out.") from None


def _reply(ok: bool, why: str, head: Entry | None) -> dict[str, Any]:
    following = head and {"mem_ns": head.mem_ns, "mem_rev": head.mem_rev, "mem_hash": head.mem_hash}
    return {"ok": ok, "why": why, "next": following}
