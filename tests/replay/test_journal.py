"""Matching a step's calls with those of its earlier attempts, under new code too."""

import asyncio
import contextlib
import sqlite3
import threading
import uuid

import pytest
from harness import eventually
from pydantic import BaseModel, Field

from memfence_redis import App, InvalidInput, Suspended, SyncStep, Worker, current_step, tool
from memfence_redis._replay import scripts
from memfence_redis._store.script import Script
from memfence_redis.testing import run_to_end

ship = tool(lambda: None, name="ship", policy="ask")


def app_of(handler):
    app = App()
    app.role("a", backoff=0)(handler)
    return app


@pytest.fixture
def charges():
    return []


@pytest.fixture
def charge(charges):
    return lambda name="charge", **options: tool(lambda cents: charges.append(cents) or cents, name=name, **options)


@pytest.fixture
def deploy(client, charge):
    """Charges 500 and blocks under the old code, and then goes on under the new."""

    def deploy(new, **options):
        old = app_of(lambda step: [step.effect(charge(), {"cents": 500}, **options), step.effect(ship)])
        run = client.submit("a")
        assert run_to_end(old, run).state == "blocked"
        client.approve(next(client.effects()).id)
        return run, app_of(lambda step: [new(step), step.effect(ship)][0])

    return deploy


NAMINGS = [{}, {"id": "first"}, {"key": "order-7"}]


@pytest.mark.parametrize("naming", NAMINGS, ids=str)
def test_a_declared_rename_goes_unnoticed(deploy, charge, charges, naming):
    run, new = deploy(lambda step: step.effect(charge("card", was=["charge"]), {"cents": 500}, **naming), **naming)
    run_to_end(new, run)
    assert (run.result(), charges) == (500, [500])


@pytest.mark.parametrize(("old", "new"), [*zip(NAMINGS, NAMINGS, strict=True), NAMINGS[:2], NAMINGS[::-2]], ids=str)
def test_an_undeclared_rename_blocks_until_a_person_says_it_is_that_call(client, deploy, charge, charges, old, new):
    run, app = deploy(lambda step: step.effect(charge("card"), {"cents": 500}, **new), **old)
    reason = run_to_end(app, run).reason
    assert 'card {"cents":500}' in reason and 'charge {"cents":500}' in reason
    client.resolve(client.steps(run.task_id)[0].effect, applied=True)
    run_to_end(app, run)
    assert (run.result(), charges, list(client.effects())) == (500, [500], [])


@pytest.mark.parametrize(("is_that_call", "result", "made"), [(True, [500, 500], [500]), (False, [1, 500], [500, 1])])
def test_an_inserted_call_never_repeats_the_earlier_one(client, deploy, charge, charges, is_that_call, result, made):
    run, app = deploy(lambda step: [step.effect(charge(), {"cents": cents}) for cents in (1, 500)])
    assert run_to_end(app, run).state == "blocked"
    assert client.resolve(client.steps(run.task_id)[0].effect, applied=is_that_call).state == "done"
    run_to_end(app, run, crash="a")
    assert (run.result(), charges) == (result, made)


def test_a_call_that_moves_into_a_memo_is_still_that_call(deploy, charge, charges):
    run, app = deploy(lambda step: step.memo("paid", lambda: step.effect(charge(), {"cents": 500})))
    run_to_end(app, run, crash="a")
    assert (run.result(), charges) == (500, [500])


def test_an_earlier_call_in_doubt_is_settled_before_it_is_disputed(client, charge, charges):
    run_to_end(app_of(lambda step: step.effect(charge(), {"cents": 500})), run := client.submit("a"), crash_in="charge")
    new = app_of(lambda step: [step.effect(charge(), {"cents": cents}) for cents in (1, 500)])
    run.retry()
    assert "Nobody knows" in run_to_end(new, run).reason
    client.resolve(next(client.effects()).id, applied=True, result=500)
    assert "If it is a new call" in run_to_end(new, run).reason
    client.resolve(next(client.effects()).id, applied=False)
    run_to_end(new, run)
    assert (run.result(), charges) == ([1, 500], [500, 1])


def test_a_renamed_tools_business_keys_hold_for_old_code_and_after_was_is_gone(client, charge, charges):
    old, renamed, later = charge(), charge("card", was=["charge"]), charge("card")
    for cents, tools in enumerate([(old, renamed, later), (renamed, old, later)]):
        assert [client.effect(each, {"cents": cents}, key=f"order {cents}") for each in tools] == [cents] * 3
    assert charges == [0, 1]


def test_approvals_asked_together_are_listed_together_and_each_goes_on_alone(client, charge, charges):
    unwound = []

    async def handler(step):
        async def pay(cents):
            await step.memo(f"think {cents}", lambda: asyncio.sleep(cents / 20))
            return await step.effect(charge(policy="ask"), {"cents": cents})

        try:
            async with asyncio.TaskGroup() as group:
                for cents in range(3):
                    group.create_task(pay(cents))
        except* Suspended:
            unwound.append(current_step() is step)
            raise

    run_to_end(app := app_of(handler), run := client.submit("a"))
    asked = {effect.arguments["cents"]: effect.id for effect in client.effects()}
    assert (sorted(asked), unwound, current_step()) == ([0, 1, 2], [True], None)
    client.approve(asked[2])
    assert (run_to_end(app, run).state, charges) == ("blocked", [2])


def test_a_replay_reads_its_journal_in_pages_and_the_steps_record_does_not_grow(client, one_backend, monkeypatch):
    calls, call, sizes = [], Script.call, []
    monkeypatch.setattr(Script, "call", lambda script, *args: calls.append(script.name) or call(script, *args))

    def handler(step):
        for number in range(600):
            step.effect(tool(dict, timeout=None), {"number": step.memo(f"turn {number}", lambda n=number: n)})
        sizes.append(len(one_backend.raw.hget(one_backend.key(client, "work", "t"), "step:1")))
        replay[:] = calls
        calls.clear()

    replay = []
    run_to_end(app_of(handler), client.submit("a", task_id="t"), redeliver="a")
    assert [name for name in replay if "effect" in name or name in ("replay/pin", "replay/journal")] == [
        "replay/journal"
    ] * 3
    assert sizes[0] < 500


def test_a_plain_memo_leaves_the_event_loop_free(client):
    both = threading.Barrier(2)

    async def handler(step):
        await step.memo("waits", lambda: both.wait(30) * 0)
        return await step.effect(tool(lambda: current_step().step_id, name="which"))

    with Worker(app_of(handler), client):
        assert [run.result(60) for run in (client.submit("a"), client.submit("a"))] == [1, 1]


@pytest.mark.parametrize("needs", ["the loop", "its thread"])
def test_a_plain_memo_that_needs_the_loops_thread_is_called_once_and_told_so(client, needs):
    paid = []

    async def handler(step):
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            uses = asyncio.get_running_loop if needs == "the loop" else database.cursor
            await step.memo("m", lambda: paid.append(1) or uses())

    run = client.submit("a")
    run_to_end(app_of(handler), run)
    assert "Make it `async def`" in run.status().reason and paid == [1]


def test_a_renamed_tool_under_a_business_key_is_replayed(client):
    sent = []

    def handler(step):
        return step.effect(tool(lambda: sent.append(1) or "sent", name="post", was=["mail"]), key="k")

    run = client.submit("a")
    run_to_end(app_of(handler), run, redeliver="a")
    assert (run.result(0), sent) == ("sent", [1])


def test_a_run_says_which_role_has_no_worker(client):
    with Worker(app_of(lambda step: step.send("solver")), client):
        run = client.submit("a")
        eventually(lambda: run.status().landed)
        assert run.status().reason == next(client.runs()).reason == "no live worker serves the role solver."
        served = App()
        served.role("solver")(lambda step: run.status().reason or "no reason")
        with Worker(served, client):
            assert run.result(30) == "no reason"


def test_parallel_branches_go_on_in_their_first_order(client, impatient):
    tickets, results = [], []

    async def handler(step):
        one_at_a_time, thought = asyncio.Semaphore(1), {name: asyncio.Event() for name in "abc"}

        async def branch(name, after):
            await step.memo(name, lambda: thought[after].wait() if after else None)
            thought[name].set()
            async with one_at_a_time:
                ticket = await step.effect(tool(lambda: tickets.append(1) or len(tickets), name="open"))
                return await step.effect(tool(dict, policy="ask" if name == "c" else "allow"), {name: ticket})

        results.append(await asyncio.gather(branch("a", "b"), branch("b", "c"), branch("c", None)))

    run_to_end(app := app_of(handler), run := client.submit("a"))
    client.approve(next(client.effects()).id)
    assert run_to_end(app, run, crash="a").state == "done"
    assert results == [[{"a": 3}, {"b": 2}, {"c": 1}]] * 2


@pytest.mark.parametrize("trouble", ["invalid", "timeout"])
def test_a_memo_that_was_given_up_on_is_not_tried_beside_its_fallback(client, charge, charges, trouble):
    async def plan():
        return 7 if charges else "seven" if trouble == "invalid" else await asyncio.Event().wait()

    async def handler(step):
        try:
            cents = await asyncio.wait_for(step.memo("plan", plan, model=int), 0.2 if trouble == "timeout" else 60)
        except (InvalidInput, TimeoutError):
            return await step.effect(charge("voucher"), {"cents": 1})
        return await step.effect(charge(), {"cents": cents})

    run_to_end(app_of(handler), run := client.submit("a"), crash="a")
    assert (run.result(), charges) == (1, [1])


@pytest.mark.parametrize("notifies", [False, True])
def test_a_memo_that_failed_once_does_not_fail_for_ever(client, notifies):
    async def handler(step):
        memos = step.memo("a", lambda: 1 // (step.attempt - 1)), step.memo("b", lambda: asyncio.sleep(0.01))
        first, _ = await asyncio.gather(*memos, return_exceptions=True)
        if isinstance(first, Exception):
            await (step.effect(list) if notifies else asyncio.sleep(0))
            raise RuntimeError("a model call failed") from (first if notifies else None)

    assert run_to_end(app_of(handler), client.submit("a")).state == "done"


@pytest.mark.parametrize(("first", "sent"), [([], ["sms"]), (["audit"], ["sms", "audit"])])
def test_a_caught_call_is_not_tried_beside_its_fallback_when_calls_change(client, first, sent):
    made = []

    def mail(to):
        if not made:
            raise ConnectionError
        made.append(to)

    def handler(step, before=(), to="ada"):
        for each in before:
            step.effect(tool(mail, harmless=ConnectionError), {"to": each})
        try:
            step.effect(tool(mail, harmless=ConnectionError), {"to": to})
        except ConnectionError:
            step.effect(tool(lambda: made.append("sms"), name="sms"))
        step.effect(ship)

    run_to_end(app_of(handler), run := client.submit("a"))
    client.approve(next(client.effects()).id)
    assert run_to_end(app_of(lambda step: handler(step, first, "ada" if first else "Ada")), run).state == "done"
    assert made == sent


class Numbered(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


def test_a_random_default_is_made_once(client):
    seen = []

    @tool
    def make() -> Numbered:
        return {}

    def handler(step: SyncStep[Numbered]):
        seen.append([step.input, step.memo("m", dict, model=Numbered), step.effect(make.bind())])

    run_to_end(app_of(handler), client.submit("a", {}), crash="a")
    assert seen[0] == seen[1]


def test_parallel_calls_do_not_each_carry_all_the_others(client, monkeypatch):
    sent, call = [], Script.call
    monkeypatch.setattr(Script, "call", lambda *args: sent.append(len(args[3].get("journal") or ())) or call(*args))

    async def handler(step):
        await asyncio.gather(*(step.effect(tool(dict, timeout=None), {"n": number}) for number in range(300)))

    assert run_to_end(app_of(handler), client.submit("a")).state == "done"
    assert sum(sent) < 300 * 12


@pytest.mark.parametrize("is_meant", [False, True])
def test_a_loop_that_reuses_a_memos_name_repeats_no_call_unless_it_is_meant(client, is_meant):
    refunds = []

    def refund(order):
        refunds.append(order)

    def handler(step):
        for turn in "ab":
            step.effect(refund, {"order": step.memo("reply", lambda: "A7")}, id=turn if is_meant else None)

    status = run_to_end(app_of(handler), client.submit("a"))
    assert (status.state, refunds) == (("done", ["A7"] * 2) if is_meant else ("failed", ["A7"]))
    assert is_meant or "step.numbered('reply')" in status.reason


def test_numbered_names_stay_the_same_when_a_replay_skips_a_memo(client):
    def handler(step):
        def next_name():
            return step.numbered("reply")

        return [next_name(), step.memo("m", next_name), step.effect(next_name), next_name()]

    run = client.submit("a")
    run_to_end(app_of(handler), run, crash="a")
    assert run.result() == ["reply #1", "reply #1.1", "reply #2.1", "reply #2"]


@pytest.mark.parametrize(
    ("script", "args"),
    [
        (scripts.JOURNAL, {"numbers": [1]}),
        (scripts.EMITTED, {"run": "r", "owner": 0}),
        (scripts.BRANCHES, {"first": 1, "count": 1}),
        (scripts.NEAREST, {"branch": {"id": 1}, "ns": "notes"}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_server_that_does_not_know_the_claim_tells_a_step_nothing(client, script, args):
    """As a primary that was replaced, and that a stale sentinel still names."""

    def handler(step):
        claim = step._claim
        return step._engine.blocking.run(script(claim.store, claim.task_id, {**claim.proof, **args, "claim": "other"}))

    run = client.submit("a")
    run_to_end(app_of(handler), run)
    assert run.result(0) == {"outcome": "lost"}
