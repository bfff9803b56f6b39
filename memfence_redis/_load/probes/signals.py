"""Probes of `fence.signal` and `step.wait`."""

import json
from functools import partial
from typing import Any

from ..._replay.claim import Lost, Parked
from ..._runs.scripts import SIGNAL
from ...errors import InvalidInput
from ...step import SyncStep
from .bench import LONG_LEASE, Bench, Probes, refused, require
from .hand import Hand

probes = Probes()
_NAME, _OPEN, _TIMED_OUT = "word", "still open", "timed out"


def _send(bench: Bench, *values: int, **options: Any) -> None:
    for value in values:
        bench.fence.signal(bench.task_id, _NAME, value, **options)


def _hear(step: SyncStep, **options: Any) -> Any:
    try:
        return step.wait(_NAME, **options)
    except Parked:
        return _OPEN
    except TimeoutError:
        return _TIMED_OUT


def _waiting(hand: Hand, **options: Any) -> SyncStep:
    """A step whose wait is open, and which has yet to park."""
    step = hand.started()
    require(_hear(step, **options) == _OPEN, "a wait ended with no signal")
    return step


def _require_kept(bench: Bench, values: list[int], otherwise: str) -> None:
    step = Hand(bench, "last").started()
    heard = [_hear(step, timeout=0) for _ in range(len(values) + 1)]
    require(heard == [*values, _TIMED_OUT], f"{otherwise}: the next waits gave {heard}")


def _pass_timeout(bench: Bench) -> None:
    """Dates the wait back. Redis then sees what it would just before a sweep wakes the step."""
    ((field, raw),) = (each for each in bench.task().work.items() if each[0].startswith("wait:"))
    bench.stored.call(bench.stored.key("work", bench.task_id), "HSET", field, json.dumps(json.loads(raw) | {"till": 1}))


@probes.add("talks", "signal-once")
def early_signals(bench: Bench) -> None:
    _send(bench, 1, 2, 3)
    hand = Hand(bench)
    step = hand.started()
    require(_hear(step) == 1, "a signal that came before its wait was not kept")
    step = hand.take_over(step)
    require([_hear(step), _hear(step)] == [1, 2], "a replayed wait did not give what it gave before")
    hand.land(step)
    _require_kept(bench, [3], "a signal was not taken exactly once")


@probes.add("talks", "signal-once")
def two_waiters(bench: Bench) -> None:
    older, newer = Hand(bench), Hand(bench, "second")
    for hand in older, newer:
        hand.park(_waiting(hand))
    _send(bench, 1)
    require(_hear(older.only("a signal did not wake the oldest wait")) == 1, "a woken wait had no signal")
    require(not newer.ready(), "one signal woke two waits")
    _require_kept(bench, [], "a signal that was taken was kept too")


@probes.add("talks", "signal-once")
def signal_while_parking(bench: Bench) -> None:
    hand = Hand(bench)
    step = _waiting(hand)
    _send(bench, 1)
    hand.park(step)
    require(_hear(hand.only("a step parked although its signal had come")) == 1, "a woken wait had no signal")


@probes.add("talks", "signal-once")
def repeated_signal(bench: Bench) -> None:
    _send(bench, 1, 2, key="same")
    _require_kept(bench, [1], "a key was used twice")


@probes.add("talks", "signal-once")
def resent_signal(bench: Bench) -> bool:
    _send(bench, 1)
    _, was_dropped = bench.losing_reply(SIGNAL, partial(_send, bench, 2))
    _require_kept(bench, [1, 2], "a signal whose reply was lost did not arrive exactly once")
    return was_dropped


@probes.add("talks", "signal-once")
def timely_signal(bench: Bench) -> None:
    hand = Hand(bench)
    step = _waiting(hand, timeout=LONG_LEASE)
    _send(bench, 1)
    _pass_timeout(bench)
    require(_hear(hand.take_over(step), timeout=LONG_LEASE) == 1, "a step that resumed late missed its signal")


@probes.add("talks", "signal-once")
def late_signal(bench: Bench) -> None:
    hand = Hand(bench)
    step = _waiting(hand, timeout=LONG_LEASE)
    _pass_timeout(bench)
    _send(bench, 1)
    require(_hear(hand.take_over(step), timeout=LONG_LEASE) == _TIMED_OUT, "a wait took a signal after its time")
    _require_kept(bench, [1], "a late signal was not kept")


@probes.add("talks", "signal-once")
def cancelled_waiter(bench: Bench) -> None:
    step = _waiting(Hand(bench))
    _send(bench, 1, 2)
    bench.fence.run(bench.task_id, step.run_id).cancel()
    _require_kept(bench, [1, 2], "a cancelled step did not give its signal back, ahead of later ones")


@probes.add("talks", "signal-once")
def overdue_waiter(bench: Bench) -> None:
    bench.pass_deadline(_waiting(Hand(bench)).run_id)
    _send(bench, 1)
    _require_kept(bench, [1], "a signal went to a step that was past its deadline")


@probes.add("talks", "signal-once")
def lapsed_waiter(bench: Bench) -> None:
    hand = Hand(bench)
    step = hand.started()
    _send(bench, 1)
    hand.lapse(step)
    refused(Lost, partial(_hear, step), "a lapsed step took a signal")
    _require_kept(bench, [1], "a lapsed step took a signal")


@probes.add("talks", "signal-once")
def answered_question(bench: Bench) -> None:
    hand = Hand(bench)
    step = _waiting(hand, question="which?")
    answer = partial(_send, bench, reply_to=bench.task().events()[0][0])
    answer(1)
    refused(InvalidInput, partial(answer, 2), "a question took a second answer")
    require(_hear(hand.take_over(step), question="which?") == 1, "a question lost its answer")
