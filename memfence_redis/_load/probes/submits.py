"""Probes of `step.submit`, and of the outbox step that carries it to another task."""

from functools import partial

from ..._replay.claim import Lost
from ..._runs import stopping
from ..._store.records import OUTBOX
from ..._worker import outbox
from ...errors import Unavailable
from ...step import SyncStep
from .bench import Bench, Probes, refused, require
from .hand import Hand

probes = Probes()


def _staged(bench: Bench) -> tuple[Hand, SyncStep]:
    hand = Hand(bench)
    step = hand.started()
    step.submit(f"{bench.name}-receiver", task_id=bench.other_task_id)
    return hand, step


def _landed(bench: Bench) -> str:
    """Returns the id of the sender's run."""
    hand, step = _staged(bench)
    hand.land(step)
    return step.run_id


def _deliver(bench: Bench, step: SyncStep) -> int:
    """Returns how many runs the target then has."""
    bench.run(outbox.deliver(step._running))
    return len(bench.stored.task(bench.other_task_id).runs())


def _require_delivery(bench: Bench) -> None:
    outbox = Hand(bench, OUTBOX)
    step = outbox.only("a landed submit ended with its sender's run")
    require(_deliver(bench, step) == 1, "a landed submit did not start exactly one run")
    outbox.land(step)


@probes.add("races", "submit-once")
def cancelled_sender(bench: Bench) -> None:
    bench.fence.run(bench.task_id, _landed(bench)).cancel()
    _require_delivery(bench)


@probes.add("races", "submit-once")
def overdue_sender(bench: Bench) -> None:
    run_id = _landed(bench)
    bench.pass_deadline(run_id)
    bench.run(stopping.stop(bench.store, bench.task_id, run_id, cancel=False))
    _require_delivery(bench)


@probes.add("races", "submit-once")
def unlanded_submit(bench: Bench) -> None:
    hand, step = _staged(bench)
    bench.pass_deadline(step.run_id)
    refused(Lost, partial(hand.land, step), "a submit landed after its run's deadline")
    require(not Hand(bench, OUTBOX).take(), "a submit that did not land was sent")


@probes.add("races", "submit-once")
def redelivered_submit(bench: Bench) -> None:
    _landed(bench)
    outbox = Hand(bench, OUTBOX)
    step = outbox.only()
    require([_deliver(bench, step) for _ in range(2)] == [1, 1], "a submit did not start exactly one run")
    bench.fence.delete(bench.other_task_id)
    require(not _deliver(bench, outbox.take_over(step)), "a submit started its run again once its target had gone")


@probes.add("races", "submit-once")
def stale_delivery(bench: Bench) -> None:
    _landed(bench)
    step = Hand(bench, OUTBOX).only()
    step._claim.record["till"] = 0  # as if its worker had been paused for longer than a proof of delivery is kept
    refused(Unavailable, partial(_deliver, bench, step), "a submit was delivered too late to be told from a repeat")
