"""Probes of a step that is replayed: by the same code, in another order, or by new code."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..._effects.tools import tool
from ...errors import Suspended
from ...step import SyncStep
from .bench import Bench, Probes, refused, require
from .hand import Hand

probes = Probes()
_Handler = Callable[[SyncStep], Any]


def _replay(bench: Bench, first: _Handler, second: _Handler) -> Any:
    """What the second attempt gives, when the first was cut off at its end."""
    hand = Hand(bench)
    step = hand.started()
    first(step)
    return second(hand.take_over(step))


def _paying(bench: Bench, *amounts: int, **options: Any) -> _Handler:
    declared = tool(bench.pay, **{"name": "pay", **options})
    return lambda step: [step.effect(declared, {"amount": amount}) for amount in amounts]


@probes.add("replays", "same-replay")
def effect_in_a_memo(bench: Bench) -> None:
    def first(step: SyncStep) -> Any:
        return step.memo("quote", partial(_paying(bench, 5), step))

    results = _replay(bench, first, lambda step: first(step) + _paying(bench, 5)(step))
    require(results == [1, 2] and bench.runs == [5, 5], "a call after a replayed memo was taken for the one inside it")


@probes.add("replays", "same-replay")
def moved_calls(bench: Bench) -> None:
    results = _replay(bench, _paying(bench, 5, 6), _paying(bench, 6, 5))
    require(results == [2, 1] and bench.runs == [5, 6], "calls that had changed places did not get their own results")


@probes.add("replays", "same-replay")
def call_moved_into_a_memo(bench: Bench) -> None:
    results = _replay(bench, _paying(bench, 5), lambda step: step.memo("quote", partial(_paying(bench, 5), step)))
    require(results == [1] and bench.runs == [5], "a call that had moved into a memo was made again")


@probes.add("replays", "same-replay")
def renamed_tool(bench: Bench) -> None:
    results = _replay(bench, _paying(bench, 5), _paying(bench, 5, name="pay_out", was=["pay"]))
    require(results == [1] and bench.runs == [5], "a renamed tool was called again")


@probes.add("replays", "same-replay")
def unannounced_rename(bench: Bench) -> None:
    replay = partial(_replay, bench, _paying(bench, 5), _paying(bench, 5, name="pay_out"))
    refused(Suspended, replay, "a call that may be an earlier one under another name did not block")


@probes.add("replays", "same-replay")
def caught_exception(bench: Bench) -> None:
    tries: list[None] = []

    def refuses_at_first() -> None:
        tries.append(None)
        if len(tries) == 1:
            raise ConnectionRefusedError

    def handler(step: SyncStep) -> Any:
        try:
            return step.effect(tool(refuses_at_first, harmless=OSError))
        except ConnectionRefusedError:
            return _paying(bench, 5)(step)

    require(_replay(bench, handler, handler) == [1] and len(tries) == 1, "a call ran as well as its fallback")
