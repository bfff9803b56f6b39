"""An outbox step's work: submitting to another task, which a landing cannot reach."""

import contextlib

from .._redis.requests import RESEND_WINDOW, Call, Op
from .._replay.claim import Lost
from .._replay.running import RunningStep
from .._runs.retention import after_any_delete
from .._runs.scripts import DELIVER, DeliverArgs
from .._store import canonical, places, records
from .._store.addresses import run_id_of_outbox
from .._store.store import Store
from ..errors import MemFenceError, Unavailable


def deliver(step: RunningStep) -> Op[None]:
    """Does an outbox step's work. The run's id comes from the step's, so a second delivery changes nothing."""
    outbox, store = step.claim.record["outbox"], step.claim.store
    # Until the replicas have it, a failover can undo the sender's landing.
    if (yield from step.claim.extend(step.claim.lease_ms, confirm=True)) != "renewed":
        raise step.claim.interrupt(Lost())
    run_id = run_id_of_outbox(step.claim.step)
    box = places.inputs(store.vault, outbox["task"], run_id)
    args: DeliverArgs = {
        "run": run_id,
        "latest": step.claim.record["till"] + int(0.8 * RESEND_WINDOW * 1000),
        "roles": [outbox["role"]],
        "input": box.wrap(canonical.encode(step.input, canonical.NO_LIMITS)[0]),
        "delay": outbox.get("delay"),
        "inherited": records.inheritance({"untrusted": step.taint.label, "trace": step.inherited.get("trace")}),
        "priority": step.claim.priority,
        "group": step.claim.group,
        "tags": step.claim.tags,
        "retention": store.retention,
        "history": store.history,
    }
    if (yield from after_any_delete(DELIVER, store, outbox["task"], args))["outcome"] == "late":
        raise Unavailable("The submit came long after its step began.", "A new attempt will make it.")


def close_delivery(step: RunningStep) -> Op[None]:
    """After the outbox step has landed."""
    claim = step.claim
    with contextlib.suppress(MemFenceError):  # the proof expires by itself
        yield from _shorten_delivery(
            claim.store, claim.record["outbox"]["task"], run_id_of_outbox(claim.step), claim.record["till"]
        )


def _shorten_delivery(store: Store, task_id: str, run_id: str, claim_ends: int) -> Op[None]:
    """Once its outbox step has landed, a proof of delivery is needed only against re-sends."""
    partition = (yield from store.open()).partition_of(task_id)
    until = claim_ends + int(RESEND_WINDOW * 1000)
    yield Call(partition.slot, ("ZADD", partition.key("lapses"), "XX", until, f"delivery:{run_id}"), patience=1)
