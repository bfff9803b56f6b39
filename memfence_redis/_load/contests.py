"""The contests scenario: steps that race their calls, and are then replayed. A run has ROUNDS of them, one by one.

contest: a race of a wait for a signal with some of: a memo, an effect, a sleep, one child or two
         then perhaps an effect that names the winners
         then a child if none was the race's goal, or else a planned failure or a sleep. Each makes the step run again.
"""

import asyncio
import contextlib
import json
import random
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

from .._effects.tools import tool
from ..aio import AsyncMemFence
from ..app import App
from ..step import Step
from .evidence import Evidence
from .journal import Journal
from .payloads import following
from .stored import Task
from .transcripts import CLOCK_SLACK

TASK, ROLE, SIGNAL, NAMESPACE, TOOL = "contest-", "contest", "bell", "results", "stamp"
ROUNDS = 8
WRITERS = {NAMESPACE: ROLE}
NOTES = "contest", "contesting", "ringing", "rung", "saw", "ran", "dozing", "outlasted"
_CHILDREN = {"child", "rival"}
_FOR_EVER = 3600
# The shares of the steps whose goal is a child, that set timers, and that end with an effect. These cost more.
_CHILDREN_RACE, _TIMED, _AWARDS = 0.3, 0.2, 0.1

_Entrants = list[Coroutine[Any, Any, str]]  # each gives its name


async def _by_wait(entrants: _Entrants, goal: str) -> list[str]:
    tasks, winners = list(map(asyncio.create_task, entrants)), list[str]()
    try:
        while goal not in winners:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            winners += [task.result() for task in tasks if task in done]
            tasks = [task for task in tasks if task not in done]
    finally:
        await _cancel(tasks)
    return winners


async def _by_as_completed(entrants: _Entrants, goal: str) -> list[str]:
    tasks, winners = list(map(asyncio.create_task, entrants)), list[str]()
    try:
        for first in asyncio.as_completed(tasks):
            winners.append(await first)
            if goal in winners:
                break
    finally:
        await _cancel(tasks)
    return winners


async def _by_task_group(entrants: _Entrants, goal: str) -> list[str]:
    winners = []

    def ended(task: asyncio.Task[str]) -> None:
        if not (task.cancelled() or task.exception()):
            winners.append(task.result())
            for loser in tasks if goal in winners else ():
                loser.cancel()

    async with asyncio.TaskGroup() as group:
        tasks = list(map(group.create_task, entrants))
        for task in tasks:
            task.add_done_callback(ended)
    return winners


async def _by_gather(entrants: _Entrants, goal: str) -> list[str]:
    return await asyncio.gather(*entrants)


async def _cancel(tasks: list[asyncio.Task[str]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


# All but the last go on until the goal has ended, and then cancel what is left.
STYLES = {"wait": _by_wait, "as_completed": _by_as_completed, "TaskGroup": _by_task_group, "gather": _by_gather}


def _script(chance: random.Random) -> dict[str, Any]:
    """`entrants` has the seconds that each takes at the least, or for the signal at the most."""
    style, is_timed = chance.choice(list(STYLES)), chance.random() < _TIMED

    def seconds(*timed: float, may_hang: bool = False) -> float:
        return chance.choice([*(timed if is_timed else [0]), *[_FOR_EVER] * (may_hang and style != "gather")])

    others = [("sleep", seconds(0.005, 0.02))]
    if style == "gather":  # a tool that is cancelled is in doubt, so it enters only where all may finish
        others.append(("effect", 0))
    if chance.random() < _CHILDREN_RACE:
        goal, ending, entrants = "child", chance.choice(["fails", "sleeps"]), [("child", 0.0)]
        others += [("memo", seconds(0.02, 0.2)), ("rival", seconds(0.005, 0.02, may_hang=True))]
    else:
        goal, ending, entrants = "memo", "calls", [("memo", seconds(0.005, 0.02))]
    entrants += [("signal", seconds(0.005, 0.02, may_hang=True)), chance.choice(others)]
    chance.shuffle(entrants)
    return {"style": style, "entrants": entrants, "goal": goal, "awards": chance.random() < _AWARDS, "ending": ending}


def add_roles(app: App, journal: Journal, size: int) -> None:
    role = partial(app.role, attempts=1000, backoff=0.01)

    @tool(name=TOOL)
    async def stamp(order: str, call: str) -> str:
        journal.note("called", order, call, receipt := secrets.token_hex(8), None)
        return receipt

    async def draw(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return secrets.token_hex(8)

    @role("runner")
    async def runner(step: Step) -> str:
        number, name, seconds = step.input

        async def lap() -> None:
            computed.append(time.time())

        if seconds:
            computed: list[float] = []
            journal.note("dozing", step.task_id, number, seconds)
            await step.sleep("nap", seconds)
            await step.memo("lap", lap)
            for moment in computed:  # Redis has stored the memo since, so the child was still alive after that moment
                journal.note("outlasted", step.task_id, number, moment)
        journal.note("ran", step.task_id, number, name, token := secrets.token_hex(8))
        return token

    @role(ROLE, writes=NAMESPACE)
    async def contest(step: Step) -> None:
        seed, number = step.input
        script, began, seen = _script(random.Random(seed + number)), time.time(), list[list[Any]]()

        def effect(call: str) -> Awaitable[Any]:
            return step.effect(stamp, {"order": step.task_id, "call": f"{number} {call}"})

        async def enter(name: str, seconds: float) -> str:
            calls: dict[str, Callable[[], Awaitable[Any]]] = {
                "signal": lambda: step.wait(SIGNAL, timeout=seconds),
                "memo": lambda: step.memo("draw", partial(draw, seconds)),
                "sleep": lambda: step.sleep("doze", seconds),
                "effect": lambda: effect("entry"),
                **dict.fromkeys(_CHILDREN, lambda: step.call(runner, [number, name, seconds])),
            }
            value = None
            with contextlib.suppress(TimeoutError):
                value = await calls[name]()
            seen.append([name, value])
            return name

        try:
            winners = await STYLES[script["style"]]([enter(*entrant) for entrant in script["entrants"]], script["goal"])
            seen.append(["winners", winners])
            if script["awards"]:
                seen.append(["award", await effect(" ".join(winners))])
            if script["ending"] == "calls":
                await enter("child", 0)
            elif script["ending"] == "sleeps":
                await step.sleep("rest", 0.05)
            elif step.attempt == 1:
                raise RuntimeError("a planned failure, after which the race must end as it did")
        finally:
            before = step._claim.record["attempts"]
            journal.note("saw", step.task_id, number, began, [before["crashes"], before.get("suspensions", 0)], seen)
        step.append([following(None, json.dumps(seen), size)])
        if number + 1 < ROUNDS:
            step.send(contest, [seed, number + 1])


async def play(fence: AsyncMemFence, journal: Journal, task_id: str, chance: random.Random, patience: float) -> int:
    """Returns how many signals it sent."""
    journal.note("contest", task_id)
    run = await fence.submit(ROLE, [chance.getrandbits(48), 0], task_id=task_id)
    journal.note("contesting", task_id)
    for number in range(signals := chance.randrange(ROUNDS)):
        await asyncio.sleep(2 ** chance.uniform(-8, -1))
        journal.note("ringing", task_id, number)  # first, since this process may not live to hear the answer
        await fence.signal(task_id, SIGNAL, number)
        journal.note("rung", task_id, number)
    await run.wait(patience)
    return signals


def _binding(attempts: Iterable[list[Any]]) -> list[list[Any]]:
    """What a step's earlier attempts saw that a replay must repeat. Each has noted the takeovers and ends before it.

    The order is stored before anything that lasts follows from it: an effect, or the attempt's end, unless it is taken
    over first. Replicas do not confirm a start or an end, so an attempt may run on a primary that is being replaced,
    where it can do nothing that lasts. The counts then show two lines of attempts, and only the effect binds.
    """
    pairs = list(pairwise(sorted((note[3:] for note in attempts), key=lambda each: each[0])))
    is_one_line = all(one != other and one[1] <= other[1] for (one, _), (other, _) in pairs)
    binding = []
    for ((takeovers, _), seen), ((then, _), _) in pairs:
        if is_one_line and takeovers == then:
            binding.append(seen)
        elif "award" in (names := [name for name, _ in seen]):
            binding.append(seen[: names.index("award") + 1])
    return binding


def _by_round(notes: Iterable[list[Any]]) -> list[list[list[Any]]]:
    rounds: list[list[list[Any]]] = [[] for _ in range(ROUNDS)]
    for note in notes:
        rounds[note[1]].append(note)
    return rounds


def replayed(saw: Iterable[list[Any]]) -> int:
    """How many steps of a run that is done ran again after their race was decided. Each had a wait and a child."""
    return sum(any("winners" in dict(seen) for seen in _binding(attempts)) for attempts in _by_round(saw))


def check(task_id: str, task: Task, notes: dict[str, list[list[Any]]], evidence: Evidence) -> None:
    runs, expect = task.runs(), partial(evidence.expect, at=evidence.losses_since(notes["contest"][0][0]))
    if not expect("atomic-step", "lost-run", runs or not notes["contesting"], task_id) or not runs:
        return
    if not expect("atomic-step", "stuck-run", runs[0]["state"] == "done", f"{task_id}: {runs[0]} {task.work}"):
        return
    results, rounds = list(map(json.loads, task.writes(NAMESPACE))), _by_round(notes["saw"])
    if not expect("atomic-step", "partial-step", len(runs) == 1 and len(results) == ROUNDS, f"{task_id}: {results}"):
        return
    returned, calls = [note[1:] for note in notes["ran"]], Counter[tuple[str, str]]()
    for number, (landed, attempts) in enumerate(zip(results, rounds, strict=True)):
        detail, got = f"{task_id} round {number} landed {landed}, and its attempts saw {attempts}", dict(landed)
        for seen in _binding(attempts):
            expect("same-replay", "other-order", seen == landed[: len(seen)], detail)
        are_real = all([number, name, got[name]] in returned for name in _CHILDREN & got.keys())
        expect("same-replay", "other-result", are_real and landed in [seen for *_, seen in attempts], detail)
        for name, call in ("effect", "entry"), ("award", " ".join(got.get("winners", ()))):
            calls.update([(f"{number} {call}", got[name])] if name in got else [])
    made = Counter((call, receipt) for _, call, receipt, _ in notes["called"])
    expect("same-replay", "repeated-call", made <= calls, f"{task_id} made the calls {made}, and landed {calls}")
    expect("same-replay", "missing-call", made >= calls, f"{task_id} made the calls {made}, and landed {calls}")

    for _, number, moment in notes["outlasted"]:
        later = [began for attempts in rounds[number + 1 :] for _, _, began, *_ in attempts]
        detail = f"{task_id}: a child of round {number} went on after the next round had begun"
        expect("tidy", "outlived-parent", moment < min(later, default=float("inf")), detail)
        since, _, seconds = min(note for note in notes["dozing"] if note[1] == number)
        detail = f"{task_id}: a child of round {number} slept for {moment - since:.3f} of {seconds} s"
        expect("same-replay", "short-sleep", moment - since >= seconds - CLOCK_SLACK, detail)

    taken = [value for landed in results for name, value in landed if name == "signal" and value is not None]
    found, (tried, sent) = taken + task.signals(SIGNAL), ([n for _, n in notes[kind]] for kind in ("ringing", "rung"))
    detail = f"{task_id} was sent {sent}; its waits gave {taken}, and with its inbox it has {found}"
    expect("signal-once", "lost-signal", set(sent) <= set(found), detail)
    expect("signal-once", "extra-signal", Counter(found) <= Counter(tried), detail)
    expect("signal-once", "signal-out-of-order", found == sorted(found), detail)
    scraps = [field for field in task.scraps() if not (field == f"inbox:{SIGNAL}" and task.signals(SIGNAL))]
    expect("tidy", "scraps", not scraps, f"{task_id}: {scraps}")
