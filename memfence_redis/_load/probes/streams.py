"""Probes of `step.emit` and `run.events`."""

import contextlib
import json
from functools import partial

from ..._replay.claim import Lost
from ..._replay.scripts import EMIT
from ...step import SyncStep
from ..transcripts import shown
from .bench import Bench, Probes, refused, require
from .hand import Hand

probes = Probes()


def _say(bench: Bench, step: SyncStep, letters: str) -> None:
    """An event for each letter. It goes round `step.emit`, whose thread would send them at a time of its own."""
    journal = step._running.journal
    for letter in letters:
        journal.emit(json.dumps(letter).encode())
    bench.run(journal.emitter.flush())


def _require_shown(bench: Bench, step: SyncStep, letters: str, otherwise: str) -> None:
    events = []
    with contextlib.suppress(TimeoutError):
        for event in bench.fence.run(bench.task_id, step.run_id).events(timeout=0):
            events.append([event.id, event.kind, event.data])
    require(shown(events) == list(letters), f"{otherwise}: a reader is left with {shown(events)}")


@probes.add("talks", "true-stream")
def cut_off_memo(bench: Bench) -> None:
    hand = Hand(bench)
    first = hand.started()

    def stall() -> None:
        _say(bench, first, "abc")
        hand.lapse(first)

    refused(Lost, partial(first.memo, "reply", stall), "a lapsed step stored a memo")
    second = hand.take_over(first)
    second.memo("reply", partial(_say, bench, second, "ax"))
    _require_shown(bench, second, "ax", "half a sentence was not taken back")


@probes.add("talks", "true-stream")
def replayed_memo(bench: Bench) -> None:
    hand = Hand(bench)
    step = hand.started()
    step.memo("reply", partial(_say, bench, step, "ab"))
    step = hand.take_over(step)
    step.memo("reply", partial(_say, bench, step, "xy"))
    hand.land(step)
    _require_shown(bench, step, "ab", "a replayed memo did not keep its events")


@probes.add("talks", "true-stream")
def shorter_replay(bench: Bench) -> None:
    hand = Hand(bench)
    step = hand.started()
    for letters in "abc", "axy":
        _say(bench, step, letters)
        hand.retry(step)
        step = hand.only()
    _say(bench, step, "ax")
    hand.land(step)
    _require_shown(bench, step, "ax", "events outlasted the attempts that emitted them")


@probes.add("talks", "true-stream")
def lapsed_emitter(bench: Bench) -> None:
    hand = Hand(bench)
    old = hand.started()
    _say(bench, old, "a")
    new = hand.take_over(old)
    _say(bench, old, "x")
    _say(bench, new, "ab")
    _require_shown(bench, new, "ab", "a worker that had been replaced went on emitting")


@probes.add("talks", "true-stream")
def resent_events(bench: Bench) -> bool:
    step = Hand(bench).started()
    _say(bench, step, "a")
    _, was_dropped = bench.losing_reply(EMIT, partial(_say, bench, step, "bc"))
    _require_shown(bench, step, "abc", "events whose reply was lost were not stored exactly once")
    return was_dropped
