"""The checks of replays, orders and the schedule, on honest traces that are then falsified; and the count of steps."""

import asyncio
import contextlib
import json
import random
from dataclasses import replace

import pytest
from harness import eventually
from test_load_checker import PLAN, Traces

from memfence_redis import AsyncMemFence, InvalidInput, Worker
from memfence_redis._load import archives, census, journal, orders, payloads, pipeline, races, replays, ticks
from memfence_redis._load.evidence import Evidence
from memfence_redis._load.plan import STEP_SCENARIOS
from memfence_redis._load.probes.bench import Bench
from memfence_redis._load.probes.hand import Hand
from memfence_redis._load.runner import recover
from memfence_redis._load.scenarios import Actor

REPLAY, ORDER = f"{replays.TASK}a.0", f"{orders.TASK}a.0"
LEDGER = orders.ledger_of(ORDER)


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

    def relist(self, task_id, mem_ns, agent_id, *write_ids):
        """Leaves a list with only those items."""
        revisions = self.stored.task(task_id).logs[mem_ns]
        self.edit("data", task_id, "HDEL", *(f"{rev}:{mem_ns}" for rev in revisions))
        self.edit("memory", task_id, "HDEL", f"ns:{mem_ns}")
        items = [payloads.following(None, write_id, PLAN.payload) for write_id in write_ids]
        self.fence.append(task_id, mem_ns, items, agent_id=agent_id)


@pytest.fixture
def traces(client, tmp_path):
    with journal.Journal(tmp_path, "test") as notes:
        made = Played(client, tmp_path, notes)
        yield made
        made.stored.remove_all()


def lines(*numbers):
    return lambda t: t.relist(ORDER, "lines", "line", *(f"{ORDER}/{number}" for number in numbers))


def paid_otherwise(traces):
    traces.forget("called", replays.GATED)
    traces.notes.note("called", REPLAY, replays.GATED, "receipt", "[]")


def dozed_late(traces):
    traces.forget("dozing")
    traces.notes.note("dozing", ORDER)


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
    ("orders", "atomic-step/lost-run", lambda t: t.fence.delete(ORDER)),
    ("orders", "atomic-step/stuck-run", lambda t: t.edit_run(ORDER, state="running")),
    ("orders", "atomic-step/partial-step", lines(*range(1, orders.LINES))),
    ("orders", "in-order/out-of-order", lines(*range(1, orders.LINES), 0)),
    ("orders", "submit-once/lost-run", lambda t: t.fence.delete(LEDGER)),
    ("orders", "submit-once/extra-run", lambda t: t.fence.submit("ledger", task_id=LEDGER)),
    ("orders", "signal-once/lost-signal", lambda t: t.relist(LEDGER, "entries", "ledger", "nobody/8")),
    ("orders", "signal-once/extra-signal", lambda t: t.fence.signal(ORDER, orders.SIGNAL, ORDER)),
    ("orders", "same-replay/short-sleep", dozed_late),
    ("orders", "true-stream/false-stream", lambda t: t.rewrite(ORDER, "event", ORDER.encode(), b"nobody")),
    ("orders", "tidy/scraps", lambda t: t.edit("data", LEDGER, "HSET", "input:99", "left")),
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
    carriers = {"offer": races.SUBMITS, "order": 1}  # the steps that memfence adds to carry submits
    assert census.take(done).by_scenario.total() == sum(run.landed - carriers.get(run.role, 0) for run in done)
    featured = {run.role: census.take([run.model_copy(update={"group": None})]).featured for run in done}
    assert (featured["plan"], featured["capped"], featured["order"]) == (0, 0, orders.LINES + 2)
    assert census.take(run for run in done if run.role == "capped").featured == 3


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
