"""Probes of steps, lanes and joins. They play the worker by hand, one transition at a time."""

from ..._replay.claim import Moved
from ..._runs import forgetting
from ..._worker.scripts import LAND
from ...errors import LockBusy, StaleHead
from .bench import Bench, Probes, refused, require
from .hand import Hand

probes = Probes()


@probes.add("pipeline", "one-writer")
def lapsed_step(bench: Bench) -> None:
    hand = Hand(bench)
    step = hand.started()
    hand.lapse(step)
    hand.require_powerless(step)


@probes.add("pipeline", "one-writer")
def replaced_worker(bench: Bench) -> None:
    hand = Hand(bench)
    step = hand.started()
    successor = hand.take_over(step)
    hand.require_powerless(step)
    hand.land(successor)


@probes.add("pipeline", "one-writer")
def step_behind_a_lock(bench: Bench) -> None:
    hand = Hand(bench, writes="notes")
    with bench.lock():
        hand.submit()
        require(not hand.ready(), "a step began on a namespace that somebody had locked")
    step = hand.only()
    refused(LockBusy, bench.write, "a write went past a running step's lock")
    hand.land(step)


@probes.add("pipeline", "in-order")
def message_delivered_twice(bench: Bench) -> None:
    hand = Hand(bench)
    hand.submit()
    begun = [hand.begin(message) for message in hand.take() * 2]
    require(sum(step is not None for step in begun) == 1, "two workers began the same step")


@probes.add("pipeline", "in-order")
def lane_order(bench: Bench) -> None:
    hand, order = Hand(bench), []
    for number in range(3):
        hand.submit(number)
    for end in hand.retry, hand.land, hand.land, hand.land:
        step = hand.only("a lane did not run one step at a time")
        order.append(step.input)
        end(step)
    require(order == [0, 0, 1, 2], f"a lane ran in the order {order}")


@probes.add("pipeline", "in-order")
def follow_up_in_a_busy_lane(bench: Bench) -> None:
    busy = Hand(bench, "next")
    busy.started()
    require(not busy.follows_on(Hand(bench).started()), "a follow-up began ahead of its lane")


@probes.add("pipeline", "atomic-step")
def whole_landing(bench: Bench) -> None:
    hand, follower = Hand(bench, writes="answer"), Hand(bench, "next")
    step = hand.started()
    step.write("text")
    step.send(follower.role)
    hand.land(step)
    require(bench.task().payloads("answer") == ["text"], "a step landed without its write")
    follower.only("a step landed without its follow-up")


@probes.add("pipeline", "atomic-step")
def refused_landing(bench: Bench) -> None:
    hand, follower = Hand(bench, writes="answer"), Hand(bench, "next")
    step = hand.started()
    step.bridge([bench.write()], "merged")
    step.send(follower.role)
    bench.write()
    refused(StaleHead, lambda: hand.land(step), "a step's bridge landed on a parent that had moved")
    require(not follower.ready() and hand.renew(step), "part of a refused landing happened")


@probes.add("pipeline", "linear-head")
def moved_read(bench: Bench) -> None:
    hand = Hand(bench)
    step = hand.started()
    step.read("notes")
    bench.write()
    refused(Moved, lambda: hand.land(step), "a step landed although what it read had moved")
    step._claim.interruption = None
    refused(Moved, lambda: step.effect(bench.pay), "a step ran an effect although what it read had moved")


@probes.add("pipeline", "effect-once")
def redelivered_effect(bench: Bench) -> None:
    hand = Hand(bench)
    step = hand.started()
    results = [step.effect(bench.pay), hand.take_over(step).effect(bench.pay)]
    require(results == [1, 1], "a step that was taken over ran its effect again")


@probes.add("pipeline", "join-once")
def join_counting(bench: Bench) -> None:
    hand, branches, tail, join = (Hand(bench, role) for role in ("first", "branch", "tail", "join"))
    step = hand.started()
    step.fan_out(branches.role, range(3), join=join.role)
    hand.land(step)
    for branch in branches.ready():
        if branch.input == 0:
            branch.send(tail.role)
        branches.land(branch)
        require(not join.take(), "a join fired before its branches had ended")
    tail.land(tail.only())
    joined = join.only("a join did not fire once when its branches had ended")
    require([branch.input for branch in joined.branches] == [0, 1, 2], "a join did not get its branches in order")
    join.land(joined)
    require(not join.take(), "a join fired twice")


@probes.add("pipeline", "resend-safe")
def resent_landing(bench: Bench) -> bool:
    hand, follower = Hand(bench), Hand(bench, "next")
    step = hand.started()
    step.send(follower.role)
    _, dropped = bench.losing_reply(LAND, lambda: hand.land(step))
    follower.land(follower.only())
    require(not follower.take(), "a re-sent landing sent its follow-up twice")
    return dropped


@probes.add("pipeline", "resend-safe")
def repeated_submit(bench: Bench) -> None:
    hand = Hand(bench)
    hand.submit(key="request")
    hand.land(hand.only())
    hand.submit(key="request")
    require(not hand.take(), "a run was started twice under one key")


@probes.add("pipeline", "tidy")
def finished_run(bench: Bench) -> None:
    hand, branches, join = Hand(bench, writes="plan"), Hand(bench, "branch"), Hand(bench, "join")
    hand.retry(hand.started())
    step = hand.only()
    step.memo("draft", str)
    step.fan_out(branches.role, [0], join=join.role)
    hand.land(step)
    for later in branches, join:
        later.land(later.only())
    bench.run(forgetting.forget_now(bench.store, bench.task_id, step.run_id))
    left = bench.task().scraps() + bench.leftovers(
        "due", "counts", *(f"queue:{h.role}" for h in (hand, branches, join))
    )
    require(not left, f"a finished run left {left}")
