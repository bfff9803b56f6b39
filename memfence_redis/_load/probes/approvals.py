"""Probes of what a step asks approval for under a business key, and of each way in which that step can go."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..._effects.scripts import CLAIM_EFFECT, ClaimArgs
from ..._effects.tools import Tool, tool
from ..._replay.scripts import PIN
from ..._runs import stopping
from ..._runs.scripts import STOP
from ..._store import records
from ..._store.addresses import business_address
from ..._store.vault import with_checksum
from ..._worker import landing
from ...errors import ApprovalRequired, Suspended
from ...step import SyncStep
from .bench import Bench, Probes, refused, require
from .hand import Hand

probes = Probes()
_KEYS = ("first", "second", "third")
_CROWD = 18  # more than an effect's record holds


def _gated(bench: Bench) -> Tool[..., Any]:
    return tool(bench.pay, name=bench.name, policy="ask")


def _ask(bench: Bench, step: SyncStep, *keys: str) -> None:
    for key in keys:
        refused(Suspended, partial(step.effect, _gated(bench), key=key), "a step ran an effect without approval")
        # So that it goes on, like a step whose calls run side by side.
        step._claim.interruption = None


def _block(bench: Bench, step: SyncStep, *keys: str) -> None:
    _ask(bench, step, *keys)
    addresses = [business_address(bench.store.prefix, bench.name, key) for key in keys]
    bench.run(landing.suspend(step._running, landing.Setback("blocked", error="it asks", effects=addresses)))


def _blocked_run(bench: Bench) -> str:
    step = Hand(bench).started()
    _block(bench, step, *_KEYS)
    require(len(_requests(bench)) == len(_KEYS), "a step's requests were not all listed")
    return step.run_id


def _requests(bench: Bench) -> list[str]:
    return [effect.id for effect in bench.fence.effects() if effect.tool == bench.name]


def _require_withdrawn(bench: Bench) -> None:
    require(not _requests(bench), "a request outlived its step")
    left = bench.task().scraps() + bench.leftovers("due")
    require(not left, f"a step that had asked for approval left {left}")


def _sweep_early(bench: Bench) -> None:
    due = bench.partition.key("due")
    for timer in bench.stored.call(due, "ZRANGE", 0, -1):
        bench.stored.call(due, "ZADD", 1, timer)
    bench.fence.sweep()


def _ask_too_late(bench: Bench, end: Callable[[SyncStep], object]) -> None:
    """The step has noted its requests and is ended while they are on their way. Its worker then dies."""
    step, store = Hand(bench).started(), bench.store
    addresses = [business_address(store.prefix, bench.name, key) for key in _KEYS]
    for address in addresses:
        bench.run(PIN(store, bench.task_id, {"step": step.step_id, "claim": step._claim.id, "request": str(address)}))
    end(step)
    for address in addresses:
        effect: records.Effect = {"tool": bench.name, "address": str(address), "args": "0" * 64, "owner": "gone"}
        args: ClaimArgs = {"effect": effect, "lease": 1, "policy": "ask", "arguments": with_checksum(b"{}")}
        bench.run(CLAIM_EFFECT(store, address, {**args, "waiter": step._claim.waiter}))
    _sweep_early(bench)
    _require_withdrawn(bench)


@probes.add("races", "tidy")
def cancelled_asker(bench: Bench) -> None:
    bench.fence.run(bench.task_id, _blocked_run(bench)).cancel()
    _require_withdrawn(bench)


@probes.add("races", "tidy")
def overdue_asker(bench: Bench) -> None:
    run_id = _blocked_run(bench)
    bench.pass_deadline(run_id)
    bench.run(stopping.stop(bench.store, bench.task_id, run_id, cancel=False))
    _require_withdrawn(bench)


@probes.add("races", "tidy")
def deleted_asker(bench: Bench) -> None:
    _blocked_run(bench)
    bench.fence.delete(bench.task_id)
    _require_withdrawn(bench)


@probes.add("races", "tidy")
def dead_canceller(bench: Bench) -> None:
    run_id, roles = _blocked_run(bench), [Hand(bench).role]
    bench.run(STOP(bench.store, bench.task_id, {"run": run_id, "cancel": True, "cursor": "0", "roles": roles}))
    _sweep_early(bench)
    _require_withdrawn(bench)


@probes.add("races", "tidy")
def request_behind_a_cancel(bench: Bench) -> None:
    _ask_too_late(bench, lambda step: bench.fence.run(bench.task_id, step.run_id).cancel())


@probes.add("races", "tidy")
def request_behind_a_delete(bench: Bench) -> None:
    _ask_too_late(bench, lambda step: bench.fence.delete(bench.task_id))


@probes.add("races", "effect-once")
def borrowed_approval(bench: Bench) -> None:
    run_id = _blocked_run(bench)
    for effect_id in _requests(bench):
        bench.fence.approve(effect_id, by="probe")
    bench.fence.run(bench.task_id, run_id).cancel()
    for key in _KEYS:
        call = partial(bench.fence.effect, _gated(bench), key=key)
        refused(ApprovalRequired, call, "an effect ran on the approval of a step that had gone")


@probes.add("races", "atomic-step")
def crowded_approval(bench: Bench) -> None:
    hand, branches = Hand(bench), Hand(bench, "branch")
    step = hand.started()
    step.fan_out(branches.role, range(_CROWD))
    hand.land(step)
    for branch in branches.ready():
        _block(bench, branch, "shared")
    require(not branches.take(), "a step that waited for an approval was woken without it")
    for effect_id in _requests(bench):
        bench.fence.approve(effect_id, by="probe")
    require(len(branches.take()) == _CROWD, "an approval did not free every step that waited for it")
