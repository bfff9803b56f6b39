"""Probes of effects under a business key."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..._effects.scripts import CLAIM_EFFECT, EFFECT, FINISH_EFFECT, RENEW_EFFECT
from ..._effects.tools import tool
from ..._store.addresses import business_address
from ...errors import EffectMismatch, EffectUnknown, LockBusy
from .bench import LONG_LEASE, Bench, Broken, Probes, refused, require

probes = Probes()


def _effect(bench: Bench, function: Callable[..., Any], amount: int = 1) -> Any:
    declared = tool(function, name="pay", harmless=Broken)
    return bench.fence.effect(declared, {"amount": amount}, key=bench.name, lease=LONG_LEASE, wait=0)


@probes.add("effects", "effect-once")
def repeated_effect(bench: Bench) -> None:
    require([_effect(bench, bench.pay) for _ in range(2)] == [1, 1], "a finished effect ran again")


@probes.add("effects", "effect-once")
def running_effect(bench: Bench) -> None:
    def with_a_rival(amount: int) -> None:
        refused(LockBusy, lambda: _effect(bench, bench.pay), "an effect was claimed while it was running")

    _effect(bench, with_a_rival)


@probes.add("effects", "effect-once")
def other_arguments(bench: Bench) -> None:
    _effect(bench, bench.pay)
    refused(EffectMismatch, lambda: _effect(bench, bench.pay, 2), "other arguments were accepted under a used key")


@probes.add("effects", "effect-once")
def unknown_effect(bench: Bench) -> None:
    def times_out(amount: int) -> None:
        raise TimeoutError

    for function in times_out, bench.pay:
        refused(EffectUnknown, partial(_effect, bench, function), "an effect that may have happened ran again")


@probes.add("effects", "effect-once")
def stalled_effect(bench: Bench) -> None:
    def stalls(amount: int) -> None:
        store, address = bench.store, business_address(bench.store.prefix, "pay", bench.name)
        record = bench.run(EFFECT(store, address, {}))["effect"]

        def renew(lease: int, owner: str = record["owner"]) -> bool:
            return bench.run(RENEW_EFFECT(store, address, {"owner": owner, "lease": lease}))["outcome"] == "renewed"

        require(not renew(1000 * LONG_LEASE, "stranger"), "a stranger renewed an effect's lease")
        bench.run(FINISH_EFFECT(store, address, {"effect": {**record, "owner": "stranger"}, "state": "failed"}))
        refused(LockBusy, lambda: _effect(bench, bench.pay), "a stranger's failure freed a running effect")
        bench.lapse(renew)
        require(not renew(1000 * LONG_LEASE), "an effect's lapsed lease was renewed")
        refused(EffectUnknown, lambda: _effect(bench, bench.pay), "an effect whose caller stalled ran again")

    _effect(bench, stalls)


@probes.add("effects", "resend-safe")
def resent_claim(bench: Bench) -> bool:
    result, dropped = bench.losing_reply(CLAIM_EFFECT, lambda: _effect(bench, bench.pay))
    require(result == len(bench.runs) == 1, "an effect whose claim was re-sent did not run exactly once")
    return dropped
