"""Probes of what a tool is given, and of tools in wrappers."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel, SecretStr

from ..._effects.tools import tool
from ...errors import ApprovalRequired, EffectMismatch, InvalidInput, Suspended
from .. import payloads, replays
from .bench import Bench, Broken, Probes, refused, require
from .hand import Hand

probes = Probes()


class _Payment(BaseModel):
    cents: int


class _PaymentAbroad(_Payment):
    currency: str


class _Batch(BaseModel):
    payments: list[_Payment] = []
    pin: SecretStr | None = None


def _ask(bench: Bench, function: Callable[..., Any], arguments: dict[str, Any]) -> str:
    """Returns the id of the request."""
    try:
        bench.fence.effect(function, arguments, key=bench.name)
    except ApprovalRequired as request:
        return request.effect_id
    raise Broken("a tool ran without approval")


@probes.add("replays", "faithful")
def approved_value(bench: Bench) -> None:
    def meddle(values: list[Any]) -> Any:
        values.append("the policy's")
        return "ask"

    given: list[Any] = []
    gated = tool(lambda values: given.append(values), name=bench.name, policy=meddle)
    shown = bench.fence.approve(_ask(bench, gated, {"values": copy.deepcopy(replays.VALUES)})).arguments["values"]
    bench.fence.effect(gated, {"values": copy.deepcopy(replays.VALUES)}, key=bench.name)
    require(payloads.same([shown, *given], [replays.VALUES] * 2), f"the approver saw {shown}, and the tool {given}")


@probes.add("replays", "faithful")
def unfaithful_value(bench: Bench) -> None:
    lossy = _Batch(pin=SecretStr("1234")), _Batch(payments=[_PaymentAbroad(cents=1, currency="JPY")]), float("nan")
    for number, value in enumerate(lossy):
        call = partial(bench.fence.effect, bench.pay, {"amount": value}, key=f"{bench.name}{number}")
        refused(InvalidInput, call, f"{value!r} was accepted, though it cannot be stored as it is")
    require(not bench.runs, "a value was refused only after the tool had run")


@probes.add("replays", "faithful")
def changed_request(bench: Bench) -> None:
    gated = tool(bench.pay, name=bench.name, policy="ask")
    small = _ask(bench, gated, {"amount": 5})
    bench.fence.approve(small)
    _ask(bench, gated, {"amount": 500})
    refused(EffectMismatch, partial(bench.fence.approve, small), "other arguments were approved than were shown")
    bench.fence.deny(_ask(bench, gated, {"amount": 500}))


@probes.add("replays", "faithful")
def wrapped_tool(bench: Bench) -> None:
    hand, gated = Hand(bench), tool(bench.pay, name=bench.name, policy="ask")
    for wrap in replays.WRAPPERS:
        step = hand.started()
        refused(Suspended, partial(step.effect, *wrap(gated, {"amount": 5})), "a wrapped tool ran without approval")
        shown = [effect.arguments for effect in bench.fence.effects(bench.task_id)]
        require(shown == [{"amount": 5}], f"the approver of a wrapped tool was shown {shown}")
        bench.fence.delete(bench.task_id)


@probes.add("replays", "faithful")
def hidden_tool(bench: Bench) -> None:
    step, gated = Hand(bench).started(), tool(bench.pay, name=bench.name, policy="ask")
    refused(InvalidInput, partial(step.effect, tool(lambda: gated(5), name="hider")), "a hidden tool ran unapproved")
    require(not bench.runs, "a hidden tool was refused only after it had run")
