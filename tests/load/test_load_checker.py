"""The checker, on the traces of a small honest run that are then falsified."""

import asyncio
import json
from dataclasses import replace
from functools import partial

import pytest

from memfence_redis import ApprovalRequired, AsyncMemFence, Worker, tool
from memfence_redis._load import journal, payloads, pipeline, races
from memfence_redis._load.checker import Checker, check_requests, check_tidy
from memfence_redis._load.evidence import Evidence
from memfence_redis._load.plan import Plan
from memfence_redis._load.runner import recover
from memfence_redis._load.scenarios import Actor, Tally
from memfence_redis._load.stored import Stored

PLAN = Plan(lease=30)
RACE = "race-1"


class Traces:
    def __init__(self, fence, folder, notes):
        self.fence, self.folder, self.notes, self.stored = fence, folder, notes, Stored(fence)

    async def play(self):
        async with (
            AsyncMemFence.from_url(self.fence.url, prefix=self.fence.prefix) as fence,
            Worker(pipeline.build(self.notes, PLAN.payload), fence),
        ):
            actor = Actor(fence, PLAN, self.notes, "a")
            for _ in range(3):  # "hot" would choose at random between this head and a list
                await actor._read_then_write(Tally(), "hot")
            for scenario in "locks", "effects", "pipeline":
                await actor.play(scenario)
            self.notes.note("race", RACE)
            await (await fence.submit("offer", task_id=RACE)).wait(60)
        recover(PLAN, self.fence, self.folder, self.notes)  # which cancels it
        ((_, self.run),) = journal.read(self.folder, "submit")

    def edit(self, kind, task_id, command, *args):
        return self.stored.call(self.stored.key(kind, task_id), command, *args)

    def edit_run(self, task_id, **changes):
        (field,) = (name for name in self.stored.task(task_id).records if name.startswith("run:"))
        run = json.loads(self.edit("records", task_id, "HGET", field))
        self.edit("records", task_id, "HSET", field, json.dumps(run | changes))

    def append(self, task_id, mem_ns, agent_id, write_id="extra", token=0, stale=False):
        head = self.fence.head(task_id, mem_ns)
        self.fence.grant(task_id, mem_ns, agent_id)
        payload = payloads.following(None if stale else head.payload, write_id, PLAN.payload, token)
        self.fence.commit(head, payload, agent_id=agent_id)

    def check(self, lossy=()):
        evidence = Evidence()
        evidence.lossy += lossy
        Checker(self.stored, self.folder, PLAN.payload, evidence).check()
        check_requests(self.fence, self.folder, evidence)
        return evidence


@pytest.fixture
def traces(client, tmp_path):
    with journal.Journal(tmp_path, "test") as notes:
        made = Traces(client, tmp_path, notes)
        asyncio.run(made.play())
        yield made
        made.stored.remove_all()


def first_op(traces):
    return traces.fence.head("hot", "count").payload["op"]


def stick(traces):
    traces.edit_run(traces.run, state="running")


def ask(traces):
    with pytest.raises(ApprovalRequired) as request:
        traces.fence.effect(tool(lambda order: None, name=races.TOOL, policy="ask"), {"order": RACE}, key=RACE)
    return request.value.effect_id


FALSIFIED = {
    "linear-head/lost-update": lambda t: t.notes.note("written", "hot", "gone", 2, "0" * 64),
    "linear-head/stale-write": lambda t: t.append("hot", "count", "writer", stale=True),
    "linear-head/stray-head": lambda t: t.edit("data", "hot", "HDEL", "3:count"),
    "linear-head/refused-write-landed": lambda t: t.notes.note("refused", "hot", first_op(t)),
    "one-writer/foreign-write": lambda t: t.append("hot", "count", "other"),
    "one-writer/stale-write": lambda t: [t.append("hot", "count", "writer", f"op{n}", token=n) for n in (2, 1)],
    "atomic-step/lost-run": lambda t: t.fence.delete(t.run),
    "atomic-step/stuck-run": stick,
    "atomic-step/partial-step": lambda t: t.append(t.run, "plan", "plan"),
    "in-order/out-of-order": lambda t: t.append(t.run, "notes", "note", "note0"),
    "effect-once/duplicate-effect": lambda t: t.notes.note("effect", t.run, "again"),
    "effect-once/wrong-result": lambda t: t.notes.note("receipt", t.run, "made up"),
    "join-once/wrong-join": lambda t: t.append(t.run, "found", "merge"),
    "resend-safe/applied-twice": lambda t: t.append("hot", "count", "writer", first_op(t)),
    "intact/altered-entry": lambda t: t.edit(
        "data", "hot", "HSET", "1:count", t.stored.task("hot").data["2:count"][:-1]
    ),
    "intact/wrong-read": lambda t: t.notes.note("read", False, "somewhere"),
    "submit-once/lost-run": lambda t: t.fence.delete(races.target_of(RACE)),
    "submit-once/extra-run": lambda t: t.fence.submit("receive", task_id=races.target_of(RACE)),
    "effect-once/unapproved-effect": lambda t: t.notes.note("effect", RACE, "receipt"),
    "effect-once/borrowed-approval": lambda t: [t.notes.note("approval", RACE), t.fence.approve(ask(t))],
    "tidy/outlived-request": ask,
    "tidy/scraps": lambda t: t.edit("data", t.run, "HSET", "input:99", "left"),
}


def test_an_honest_run_passes_and_claims_no_more_than_it_saw(traces):
    evidence = traces.check()
    assert not evidence.violations
    assert evidence.verdict("join-once")["verdict"] == evidence.verdict("submit-once")["verdict"] == "pass"
    assert evidence.verdict("contained")["verdict"] == evidence.verdict("resend-safe")["verdict"] == "not exercised"


@pytest.mark.parametrize("expected", FALSIFIED)
def test_each_check_can_fail(traces, expected):
    guarantee, check = expected.split("/")
    FALSIFIED[expected](traces)
    assert check in traces.check().verdict(guarantee)["violations"]


def test_a_submit_that_did_not_land_must_start_nothing(traces):
    traces.fence.delete(RACE)
    assert traces.check().violations == {"submit-once": {"extra-run": 1}}


def test_a_key_that_outlives_its_task_is_untidy(traces):
    traces.edit("stray", "hot", "SET", "left")
    for kind in "delivery", "permits", "pace":  # nothing will remove these, since `lapses` does not list them
        traces.edit(kind, "unlisted", "SET", 1)
    evidence = Evidence()
    check_tidy(traces.stored, traces.fence.delete, evidence)
    assert evidence.violations == {"tidy": {"leftover-key": 4}}


@pytest.mark.parametrize(("erase_effects", "leftovers"), [(True, 0), (False, 1)])
def test_what_an_expired_task_left_must_go_with_its_delete(client, erase_effects, leftovers):
    stored, evidence = Stored(client), Evidence()
    stored.call(stored.key("left", "expired"), "HSET", "business:order", 1)
    check_tidy(stored, partial(client.delete, erase_effects=erase_effects), evidence)
    assert evidence.count("leftover-key") == leftovers
    stored.remove_all()


def test_only_a_loss_during_a_lossy_failover_is_put_down_to_it(traces):
    FALSIFIED["linear-head/lost-update"](traces)
    *_, (at, *_) = journal.read(traces.folder, "written")
    during, before = traces.check([(at - 1, at + 1)]), traces.check([(at - 2, at - 1)])
    assert (during.losses, during.count("lost-update")) == ({"lost-update": 1}, 0)
    assert (before.losses, before.count("lost-update")) == ({}, 1)


def test_recovery_settles_an_unknown_effect_from_the_journal(traces, monkeypatch):
    async def charge(order):
        traces.notes.note("effect", order, "receipt")
        raise TimeoutError

    monkeypatch.setattr(pipeline, "charging", lambda notes: charge)
    run = traces.fence.submit("plan", task_id="run-unknown")
    assert recover(replace(PLAN, lease=10), traces.fence, traces.folder, traces.notes) == 1
    assert run.result(timeout=0) == "receipt"
    assert not traces.check().violations
