"""The checks of replays, contests and the schedule, on honest traces that are falsified; and the count of steps."""

import asyncio
import contextlib
import json
import random
import time
from dataclasses import replace

import pytest
from harness import eventually
from test_load_checker import PLAN, Traces

from memfence_redis import AsyncMemFence, InvalidInput, Worker
from memfence_redis._load import archives, census, contests, journal, pipeline, races, replays, ticks
from memfence_redis._load.evidence import Evidence
from memfence_redis._load.plan import STEP_SCENARIOS
from memfence_redis._load.probes.bench import Bench
from memfence_redis._load.probes.hand import Hand
from memfence_redis._load.runner import recover
from memfence_redis._load.scenarios import Actor
from memfence_redis._replay.order import Order

REPLAY, CONTEST = f"{replays.TASK}a.0", f"{contests.TASK}a.0"


class Played(Traces):
    def play(self, *scenarios):
        async def play():
            async with (
                AsyncMemFence.from_url(self.fence.url, prefix=self.fence.prefix) as fence,
                Worker(pipeline.build(self.notes, PLAN.payload), fence),
            ):
                actor = Actor(fence, PLAN, self.notes, "a")
                for scenario in scenarios:
                    await actor.play(scenario)

        asyncio.run(play())
        recover(PLAN, self.fence, self.folder, self.notes)

    def forget(self, kind, *fields):
        """Takes out the notes of that kind that have those fields."""
        path = self.folder / "test.journal"
        notes = [json.loads(line) for line in path.read_bytes().splitlines()]
        kept = [note for note in notes if note[0] != kind or not all(field in note for field in fields)]
        path.write_text("".join(json.dumps(note, separators=(",", ":")) + "\n" for note in kept))

    def rewrite(self, task_id, kind, old, new):
        for field, raw in self.stored.task(task_id).data.items():
            if field.startswith(f"{kind}:"):
                self.edit("data", task_id, "HSET", field, raw.replace(old, new))


@pytest.fixture
def traces(client, tmp_path):
    with journal.Journal(tmp_path, "test") as notes:
        made = Played(client, tmp_path, notes)
        yield made
        made.stored.remove_all()


def paid_otherwise(traces):
    traces.forget("called", replays.GATED)
    traces.notes.note("called", REPLAY, replays.GATED, "receipt", "[]")


FALSIFIED = [
    ("replays", "atomic-step/lost-run", lambda t: t.fence.delete(REPLAY)),
    ("replays", "atomic-step/stuck-run", lambda t: t.edit_run(REPLAY, state="running")),
    ("replays", "same-replay/repeated-call", lambda t: t.notes.note("called", REPLAY, "leg1", "again", "null")),
    ("replays", "same-replay/missing-call", lambda t: t.forget("called", "confirm")),
    ("replays", "same-replay/other-result", lambda t: t.rewrite(REPLAY, "result", b'"null"', b'"0"')),
    ("replays", "faithful/changed-value", paid_otherwise),
    ("replays", "faithful/changed-value", lambda t: t.notes.note("shown", REPLAY, "[]")),
    ("replays", "faithful/changed-value", lambda t: t.rewrite(REPLAY, "arguments", b'"detail":[', b'"detail":[0,')),
    ("replays", "faithful/lost-safeguard", lambda t: t.forget("shown")),
    ("replays", "tidy/scraps", lambda t: t.edit("data", REPLAY, "HSET", "journal:99:1", "left")),
]


@pytest.mark.parametrize(("scenario", "expected", "falsify"), FALSIFIED, ids=[" ".join(row[:2]) for row in FALSIFIED])
def test_each_check_can_fail(traces, scenario, expected, falsify):
    guarantee, check = expected.split("/")
    traces.play(scenario)
    assert not traces.check().violations
    falsify(traces)
    assert check in traces.check().verdict(guarantee)["violations"]


def test_the_census_counts_the_steps_that_redis_says_have_landed(traces):
    traces.play(*STEP_SCENARIOS)
    done = list(traces.fence.runs(state="done"))
    counted = census.take(done, traces.folder)
    assert set(counted.by_scenario) == set(STEP_SCENARIOS)
    assert counted.by_scenario.total() == sum(run.landed - races.SUBMITS * (run.role == "offer") for run in done)
    assert 0 < counted.replayed_programs <= contests.ROUNDS
    assert not census.take([run for run in done if run.role != contests.ROLE], traces.folder).replayed_programs


def test_a_step_counts_as_a_program_only_if_it_ran_again_after_its_race():
    def attempts(*each):
        return [[at, 0, at, [takeovers, ends], seen] for at, (takeovers, ends, seen) in enumerate(each)]

    half, whole = [["signal", None]], [["signal", None], ["child", "a"], ["winners", ["signal", "child"]]]
    assert contests.replayed(attempts((0, 0, half), (0, 1, whole), (0, 2, whole))) == 1
    assert contests.replayed(attempts((0, 0, half), (0, 1, whole))) == 0
    assert contests.replayed(attempts((0, 0, whole), (1, 0, whole))) == 0  # the first may have stored nothing
    assert contests.replayed(attempts((0, 0, whole), (0, 0, whole))) == 0  # or have run on a replaced primary


def test_each_check_of_a_contest_can_fail(traces, monkeypatch):
    monkeypatch.setattr(contests, "_AWARDS", 1)
    traces.play("contests")
    assert not traces.check().violations
    task = traces.stored.task(CONTEST)
    notes = {kind: journal.by_name(traces.folder, kind)[CONTEST] for kind in (*contests.NOTES, "called")}
    first, sent = json.loads(task.writes(contests.NAMESPACE)[0]), len(notes["rung"])
    (field,) = (name for name in task.records if name.startswith("run:"))
    running = {field: json.dumps(task.runs()[0] | {"state": "running"})}

    def inbox(*values):
        signals = {f"signal:{100 + n}:{contests.SIGNAL}": b"%9b%d" % (b"", value) for n, value in enumerate(values)}
        return task._replace(data=task.data | signals)

    def also(kind, *note):
        return {kind: [*notes[kind], [0, *note]]}

    for check, stored, noted in [
        ("lost-run", task._replace(records={}), {}),
        ("stuck-run", task._replace(records=running), {}),
        ("partial-step", task._replace(logs={}), {}),
        ("other-order", task, also("saw", 0, 0, [0, -1], first[::-1])),
        ("other-result", task, {"ran": []}),
        ("other-result", task, {"saw": []}),
        ("repeated-call", task, also("called", "0 entry", "again", None)),
        ("missing-call", task, {"called": []}),
        ("outlived-parent", task, also("dozing", 0, 0) | also("outlasted", 0, time.time())),
        ("short-sleep", task, also("dozing", 0, 2) | also("outlasted", 0, 1)),
        ("lost-signal", task, also("rung", sent)),
        ("extra-signal", inbox(sent), {}),
        ("signal-out-of-order", inbox(sent + 1, sent), {}),
        ("scraps", task._replace(work={"step:99": b"left"}), {}),
    ]:
        contests.check(CONTEST, stored, notes | noted, evidence := Evidence())
        assert evidence.count(check), check


def test_a_replay_that_ignores_the_stored_order_is_caught(traces, monkeypatch):
    """The signal's time-out wins, but the memo is asked for first, and on a replay both have ended."""
    script = {"style": "gather", "entrants": [("memo", 0.3), ("signal", 0), ("child", 0)], "awards": False}
    monkeypatch.setattr(contests, "_script", lambda chance: script | {"goal": "child", "ending": "fails"})
    monkeypatch.setattr(contests, "ROUNDS", 1)
    monkeypatch.setattr(Order, "_goes_at_once", lambda self, place: True)
    traces.play("contests")
    assert traces.check().count("other-order")


@pytest.mark.parametrize("standing", [{}, {"priority": "high", "group": "shop"}])
def test_recovery_sees_a_submit_that_is_still_to_be_delivered(traces, standing):
    bench = Bench(traces.fence, traces.stored, None, "sender")
    hand = Hand(bench)
    traces.fence.submit(hand.role, task_id=bench.task_id, **standing)
    step = hand.only()
    step.submit("receive", task_id="target")
    hand.land(step)
    assert traces.stored.pending_chores()
    carrier = Hand(bench, "@outbox")
    step = carrier.only()
    assert traces.stored.pending_chores()
    carrier.land(step)
    assert not carrier.ready() and not traces.stored.pending_chores()


def test_the_checks_of_the_schedule_can_fail(traces):
    app = pipeline.build(traces.notes, 0)
    ticks.declare(app)
    with Worker(app, traces.fence):
        eventually(lambda: len(list(traces.fence.runs(state="done"))) >= 2)
    recover(PLAN, traces.fence, traces.folder, traces.notes)
    honest = traces.check()
    assert honest.checked["in-order"] and not honest.violations
    first, second, *_ = sorted(traces.stored.task_ids(), key=ticks.instant_of)
    (earlier,), (later,) = (traces.stored.task(task_id).runs() for task_id in (first, second))

    for check, runs in {
        "lost-run": {first: [earlier]},
        "stuck-run": {first: [earlier], second: [later | {"state": "running"}]},
        "instant-twice": {first: [earlier], second: [later], f"{second}0": [later]},
        "overlapping-runs": {first: [earlier | {"changed": later["created"] + 1}], second: [later]},
    }.items():
        evidence = Evidence()
        ticks.check(runs, [[0, first], [0, second]], evidence)
        assert evidence.count(check) == 1


def test_the_archive_is_checked_for_what_was_acknowledged(traces):
    plan = replace(PLAN, url=traces.fence.url, prefix=traces.fence.prefix, scenarios=(archives.NAME,))

    async def play():
        async with (
            AsyncMemFence.from_url(plan.url, **archives.settings(plan, traces.folder)) as fence,
            Worker(archives.app, fence),
        ):
            with contextlib.suppress(InvalidInput):  # the late write met the deletion
                await archives.play(fence, traces.notes, "t", random.Random(), 30)

    asyncio.run(play())
    archives.check(plan, traces.folder, honest := Evidence())
    traces.notes.note("archived", "t", "never written")
    archives.check(plan, traces.folder, falsified := Evidence())
    traces.stored.remove_all()
    assert honest.checked["linear-head"] and not honest.violations and falsified.count("lost-update") == 1
