"""Seeing what a step waits for, answering it, and following its run's events."""

# ruff: noqa: F401, F811 (imported fixtures)

import asyncio
import shlex
from functools import partial
from itertools import islice

import pytest
from cli_in_process import cli
from harness import eventually
from stuck_tasks import BIG, ODD_TEXT

from memfence_redis import App, CallFailed, Limits, MemFence, NoRetry, Unavailable, Worker, tool
from memfence_redis._operator import attention, awaited, events, waiting
from memfence_redis._operator.asking import ask, each_of
from memfence_redis._operator.findings import answer_command
from memfence_redis._operator.listings import Paging
from memfence_redis.client import Run
from memfence_redis.errors import StaleDecision
from memfence_redis.testing import run_to_end

ALL = Paging(1000)
app = App()
app.role("quick")(lambda step: "done")
app.role("relay")(lambda step: step.send("asker"))
app.role("asker")(lambda step: step.effect(tool(lambda: 1, name="pay", policy="ask")))
app.role("listener")(lambda step: step.wait("order", timeout=step.input))


@app.role("broken")
def broken(step):
    raise NoRetry("no total")


@app.role("busy")
async def busy(step):
    await step.call("quick")
    with pytest.raises(CallFailed):
        await step.call("broken")
    given_up = asyncio.create_task(step.sleep("given up", 3600))
    await step.sleep("moment", 0.01)
    given_up.cancel()
    order = step.wait("order:1", question={"text": "Which?"}, timeout=600)
    await asyncio.gather(order, step.sleep("cool off", 3600), step.call("relay"), step.call("nobody"))


@app.role("support", backoff=0)
async def support(step):
    step.emit(ODD_TEXT if step.attempt == 1 else BIG)
    if step.attempt == 1:
        raise ValueError
    return [await step.wait("order", question="Which order?")]


@app.role("stammerer", backoff=0)
async def stammerer(step):
    for word in "first", *(["er"] * 30 if step.attempt == 1 else ["last"]):
        step.emit(word)
    if step.attempt == 1:
        raise ValueError
    await step.wait("order")


@app.role("fatal")
async def fatal(step):
    async def fail():
        await step.sleep("moment", 0)
        raise NoRetry("no total")

    await asyncio.gather(step.wait("order"), fail())


app.role("wide")(lambda step: step.fan_out("listener", [None] * 60))


def park(client, role, input=None, steps=1):
    """Leaves no worker, so that nothing moves while a test looks."""
    run = client.submit(role, input, task_id="t")
    with Worker(app, client):
        eventually(lambda: [step.state for step in client.steps("t")].count("parked") == steps)
    return run


def test_each_wait_says_what_it_is_for(backend, prefix):
    with MemFence.from_url(backend.url, prefix=prefix) as fence, Worker(app, fence):
        run = fence.submit("busy", task_id="t")

        def settled():
            states = sorted(step.state for step in fence.steps("t"))
            return states == ["blocked", "dead", "parked", "queued"] and list(each_of(fence, awaited.waits, "t", None))

        found = {wait.name: wait for wait in eventually(settled)}
        assert [(w.kind, name, w.state, w.child_state) for name, w in found.items()] == [
            ("signal", "order:1", "open", None),
            ("sleep", "cool off", "open", None),
            ("child", "relay", "open", "blocked"),
            ("child", "nobody", "open", "queued"),
            ("child", "quick", "done", None),
            ("child", "broken", "failed", None),
        ]
        order, asked = found["order:1"], next(event for event in run.events() if event.kind == "question")
        assert (order.question, order.question_id, order.run_id) == ({"text": "Which?"}, asked.id, run.run_id)
        steps = {step.role: step for step in fence.steps("t")}
        assert order.until == steps["busy"].until < found["cool off"].until
        assert (found["relay"].child_id, found["relay"].child_step) == (steps["asker"].branch, steps["asker"].step_id)
        assert "no total" in found["broken"].error
        fence.signal("t", "early:1", BIG)
        assert waiting.kept_signals(fence, ALL, "t").rows == [("early:1", 1, 1, BIG, "trusted")]
        assert ask(fence, awaited.inboxes, "t") == [("early:1", 1), ("order:1", 0)]


def test_waits_come_in_pages_and_by_step(client, monkeypatch):
    monkeypatch.setattr(awaited, "_PAGE", 50)
    park(client, "wide", steps=60)
    ids = [step.step_id for step in client.steps("t") if step.state == "parked"]
    client.signal("t", "order")
    rows = list(each_of(client, awaited.waits, "t", None))
    assert sorted(wait.step_id for wait in rows) == ids and [wait.state for wait in rows[-2:]] == ["open", "done"]
    assert {wait.step_id for wait in each_of(client, awaited.waits, "t", ids[3:5])} == {*ids[3:5]}


def test_show_says_what_each_step_waits_for_and_what_the_task_keeps(cli, client):
    with Worker(app, client):
        run = client.submit("busy", task_id="t", priority="high", group="acme")
        eventually(lambda: sorted(s.state for s in client.steps("t")) == ["blocked", "dead", "parked", "queued"])
    client.signal("t", "early", ODD_TEXT)
    for turn in range(10):
        client.append("t", "chat", [f"turn {turn}"], agent_id="writer")
    (blocked,) = (step for step in client.steps("t") if step.state == "blocked")
    shown, found = cli("show", "t").out, cli("show", "t", "--json").json
    for words in (
        'Step 1 of busy asks {"text":"Which?"}. It times out at',
        "sleeps (cool off) until",
        f"waits for its child relay, whose step {blocked.step_id} is blocked",
        "high      acme",
        "1 of 1",
        '"turn 9"\nearlier ones: memfence items t chat',
        f"Events of run {run.run_id}",
    ):
        assert words in shown
    assert "\x1b" not in shown and "is parked" not in shown
    assert [wait["kind"] for wait in found["waits"]] == ["signal", "sleep", *["child"] * 4]
    assert [row["value"] for row in found["items"]["chat"]["rows"]] == [f"turn {turn}" for turn in range(2, 10)]
    assert (found["signals"]["rows"][0]["value"], found["events"]["rows"][0]["kind"]) == (ODD_TEXT, "question")
    (question,) = (finding for finding in found["findings"] if finding["kind"] == "question")
    assert question["stuck"] and "took" in cli(*shlex.split(question["commands"][0])[1:-1], "A7").out

    client.signal("only a signal", "early")
    assert "early" in cli("show", "only a signal").out


def test_every_open_question_is_found_however_many_steps_only_sleep(backend, prefix):
    with MemFence.from_url(backend.url, prefix=prefix) as fence:
        with Worker(app, fence):
            for number in range(9):
                fence.submit("listener" if number > 2 else "support", task_id=f"t{number}")
            eventually(lambda: sum(queue.parked for queue in fence.queues()) == 9)
        assert attention.needs(fence, fence.queues()).counts["question"] == 3
        pages = [attention.items(fence, Paging(2, number), ["question"]) for number in (1, 2)]
        assert sorted(item.about.task_id for page in pages for item in page.rows if item.wait) == ["t0", "t1", "t2"]
        assert [page.more for page in pages] == [True, False]


def test_the_command_line_leads_to_open_questions(cli, client):
    park(client, "support")
    assert all("1 open question: see `memfence questions`" in cli(name).err for name in ("effects", "queues"))
    assert cli("questions", "--json").json[0]["question"] == "Which order?"
    assert "What needs a person" in cli("show", "t").out
    assert cli(*shlex.split(cli("questions").out.splitlines()[-1])[1:-1], "A7").code == 0
    assert cli("questions").out == "No open questions.\n"


def answers(client):
    """For each of the task's waits as they are now, a function that answers it."""
    found = each_of(client, awaited.waits, "t", None)
    seen = [{"step": wait.step_id, "number": wait.number, "version": wait.version} for wait in found]
    return [partial(waiting.answer, client, "t", one, "order") for one in seen]


@pytest.mark.parametrize("role", ["support", "listener"])
def test_an_answer_counts_once_and_a_second_is_not_kept(client, role):
    park(client, role)
    (answer,) = answers(client)
    assert [answer("A7", "mine").outcome for _ in range(2)] == ["taken", "duplicate"]
    with pytest.raises(StaleDecision, match="yours was not sent"):
        answer("B1", "theirs")
    assert ask(client, awaited.inboxes, "t") == []


@pytest.mark.parametrize("question", [None, "Which?"])
def test_an_answer_is_only_for_the_wait_that_was_seen(client, question):
    own = App()

    @own.role("waits", attempts=1)
    def waits(step):
        return step.wait("order", question=question, timeout=600)

    def parked():
        with Worker(own, client):
            eventually(lambda: [step.state for step in client.steps("t")] == ["parked"])
        return answers(client)[0]

    client.submit("waits", task_id="t")
    of_a_deleted_task = parked()
    client.delete("t")
    run = client.submit("waits", task_id="t")
    timed_out = parked()
    with pytest.raises(StaleDecision):
        of_a_deleted_task("stale", "a")
    assert run_to_end(own, run, skip_time=True).state == "failed" and run.retry()
    current = parked()
    with pytest.raises(StaleDecision):
        timed_out("stale", "b")
    assert current("A7", "c").outcome == "taken"
    run_to_end(own, run)
    assert run.result(0) == "A7"


def test_an_answer_goes_past_an_older_wait_of_its_name(client):
    client.submit("wide", task_id="t")
    with Worker(app, client):
        eventually(lambda: len(answers(client)) == 60)
    *others, _ = each_of(client, awaited.waits, "t", None)
    assert answers(client)[-1]("A7", "key").outcome == "taken"
    assert [wait for wait in each_of(client, awaited.waits, "t", None) if wait.state == "open"] == others


def test_no_line_of_events_holds_one_that_was_retracted(client):
    told = events.lasting(client, park(client, "stammerer").status())
    assert [line.text for line in events.lines(told.events)] == ["first", "30 events taken back", "last"]


def test_a_wait_that_can_take_no_signal_is_not_called_open(client, one_backend):
    with Worker(app, client):
        assert client.submit("fatal", task_id="dead").wait(30).state == "failed"
    assert waiting.awaited_names(client, "dead") == []
    park(client, "listener", 600)
    key, field = one_backend.key(client, "work", "t"), "wait:1:1"
    one_backend.raw.hset(key, field, one_backend.raw.hget(key, field).replace(b'"till":', b'"till":1,"was":'))
    assert [wait.state for wait in each_of(client, awaited.waits, "t", None)] == ["timed_out"]


def test_kept_signals_are_numbered_as_waits_will_take_them(client):
    for number in range(53):
        client.signal("t", "order", number, trust="untrusted")
    with Worker(app, client):
        assert client.submit("listener", task_id="t").result(30) == 0
    assert waiting.kept_signals(client, Paging(2), "t").rows[0] == ("order", 1, 52, 1, "untrusted")
    rows, more = waiting.kept_signals(client, Paging(49, 2), "t")
    assert ([signal.value for signal in rows], more) == ([50, 51, 52], False)


def test_signal_says_what_became_of_it(cli, client):
    run = park(client, "listener")
    other = cli("signal", "t", "stop")
    assert "Kept stop = null" in other.out and "waits for: order" in other.err
    assert 'took order = "A7"' in cli("signal", "t", "order", "A7", "--key", "k").out
    assert cli("signal", "t", "order", "A8", "--key", "k", "--json").json["outcome"] == "duplicate"
    assert cli("signal", "t", "order", "A9", "--trust", "untrusted", "--json").json["place"] == 1
    assert "behind 1 earlier one" in cli("signal", "t", "order", "B1").out
    with Worker(app, client):
        assert run.result(30) == "A7"
    kept = [(each.value, each.trust) for each in waiting.kept_signals(client, ALL, "t").rows]
    assert kept == [("A9", "untrusted"), ("B1", "trusted"), (None, "trusted")]


def test_a_value_is_json_or_else_text(cli, client):
    meant = {"7": 7, '"7"': "7", "007": "007", "NaN": "NaN", "7 8": "7 8", "": "", f"[{BIG}]": [BIG]}
    for text in meant:
        assert cli("signal", "t", "word", text, "--force").code == 0
    assert cli("signal", "t", "word", "{'zip': 1}").code == 2
    assert [signal.value for signal in waiting.kept_signals(client, ALL, "t").rows] == list(meant.values())


def test_a_typo_sends_nothing(cli, client):
    park(client, "listener")
    assert "no live worker serves that role: see `memfence runs --steps parked --role listener`" in cli("queues").err
    assert "cause" not in cli("runs", "--steps", "parked", "--role", "listener").out
    for task_id, name, cause in ("tt", "order", "no task"), ("t", "ordre", "mean 'order'"), ("t", "ORDER", "mean"):
        done = cli("signal", task_id, name, "A7")
        assert done.code == 1 and cause in done.err and "--force" in done.err
    assert cli("signal", "t", "order", "A7", "--reply-to", "nothing-1").code == 2
    assert (list(client.tasks()), ask(client, awaited.inboxes, "t")) == (["t"], [("order", 0)])
    assert "Kept" in cli("signal", "t", "ordre", "--force").out


def test_tail_shows_a_runs_events_and_how_to_answer_them(cli, client):
    run = park(client, "support")
    so_far = list(islice(run.events(), 4))
    assert [event.kind for event in so_far] == ["data", "retract", "data", "question"]
    newer = client.submit("support", task_id="t")
    assert events.run_to_follow(client, "t") == run.run_id
    newer.cancel()
    answer = answer_command("t", "order", so_far[-1].id)
    assert cli(*shlex.split(answer)[1:]).code == 2
    assert cli(*shlex.split(answer)[1:-1], "A7").code == 0
    with Worker(app, client):
        lines = cli("tail", "t", run.run_id, "--events").out.splitlines()
    assert run.result() == ["A7"] and all(line.isprintable() for line in lines)
    assert [line.split("  ", 1)[1] for line in lines[1:]] == [
        f"step 1 retracts {so_far[0].id}",
        f"step 1 emits {BIG}",
        f'step 1 asks "Which order?"  To answer: {answer}',
        "the run ended: done",
    ]
    rest = cli("tail", "t", "--after", so_far[1].id, "--json").lines
    assert rest[0] == {"id": so_far[2].id, "kind": "data", "data": BIG, "step_id": 1} and len(rest) == 3
    assert cli("tail", "t", run.run_id, "--events", "-n", 2, "--json").lines == rest[1:]
    assert cli("tail", "t", "--events", "--json").json["data"] == "cancelled"
    mistakes = ["--events"], ["t", "--after", "x"], ["t", "--after", f"{run.run_id}-99"], ["u", "--events"]
    assert [cli("tail", *args).code for args in mistakes] == [2, 2, 2, 1]


def test_tail_says_if_events_have_expired(cli, client):
    with MemFence.from_url(client.url, prefix=client.prefix, limits=Limits(events_kept=0.001)) as brief:
        run = client.run("t", park(brief, "support").run_id)
    assert events.expired_before(next(run.events())) == 0
    run.cancel()
    eventually(lambda: [client.sweep(), *run.events()][1].kind == "end")
    assert "first 5 events" in cli("tail", "t", "--events").err


def test_following_goes_on_after_an_outage_with_no_event_lost_or_repeated(client, monkeypatch):
    run, real, outages = park(client, "support"), Run.events, []
    run.cancel()

    def cut_off_once(self, after):
        for number, event in enumerate(real(self, after)):
            if number == 2 and not outages:
                raise Unavailable("Redis is away.")
            yield event

    whole = list(run.events())
    monkeypatch.setattr(Run, "events", cut_off_once)
    assert list(events.follow(client, "t", run.run_id, None, outages.append)) == whole and len(outages) == 1
