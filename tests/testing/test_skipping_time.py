"""run_to_end(skip_time=True), and what it says without."""

import asyncio
import contextlib
import time

import pytest
from harness import unwrapped

from memfence_redis import App, Denied, MemFence, RetryLater, tool
from memfence_redis.testing import run_to_end

DAY = 86400


def test_all_kinds_of_timer_end_in_their_order(fence):
    fence = MemFence.sharing(unwrapped(fence))
    app, log = App(), []
    app.role("delayed")(lambda step: log.append("delay"))
    app.role("sleeps")(lambda step: [step.sleep("nap", step.input * DAY), log.append(f"sleep {step.input}")])

    @app.role("fails", backoff=8 * DAY)
    def fails(step):  # its back-off is between half and all of that
        log.append("back-off") if step.attempt > 1 else 1 / 0

    @app.role("waits")
    async def waits(step):
        async def timed(name, call):
            with contextlib.suppress(TimeoutError, Denied):
                await call
            await step.memo(name, lambda: log.append(name))

        await asyncio.gather(
            timed("signal", step.wait("never", timeout=3 * DAY)),
            timed("child", step.call("sleeps", 100, timeout=10 * DAY)),
            timed("request", step.effect(tool(list, name="mail", policy="ask", ask_timeout=11 * DAY), key="k")),
        )

    @app.role("starts")
    def starts(step):
        step.fan_out("sleeps", [9, 1]), step.send("delayed", delay=2 * DAY), step.send("fails"), step.send("waits")

    other = fence.submit("sleeps", 0.5, task_id="t")
    assert run_to_end(app, fence.submit("starts", task_id="t", delay=DAY), skip_time=True).state == "done"
    assert log == ["sleep 1", "delay", "signal", "back-off", "sleep 9", "child", "request"]
    assert [(step.run_id, step.state) for step in fence.steps("t")] == [(other.run_id, "parked")]


def test_time_waits_for_work_and_a_deadline_counts(client):
    app, tries = App(), []

    @app.role("works")
    async def works(step):
        await asyncio.sleep(0.2)
        return "in time"

    @app.role("later")
    def later(step):
        tries.append(1)
        raise RetryLater(DAY)

    app.role("calls")(lambda step: step.call("works", timeout=60))
    assert run_to_end(app, run := client.submit("calls"), skip_time=True) and run.result() == "in time"
    status = run_to_end(app, client.submit("later", deadline=2.5 * DAY), skip_time=True)
    assert (status.reason, len(tries)) == ("it passed its deadline", 3)


def test_time_waits_for_the_run_in_front_and_for_those_that_were_submitted(client):
    app = App()

    @app.role("works")
    def works(step):
        time.sleep(0.2)
        if step.input:
            step.submit("answers", task_id="third")

    app.role("answers")(lambda step: [time.sleep(0.2), client.signal("asks", "answer", 42)])
    app.role("waits")(lambda step: step.wait("answer", timeout=DAY))
    app.role("asks")(lambda step: [step.submit("works", True, task_id="second"), step.send("waits")])
    client.submit("works", task_id="t")
    assert run_to_end(app, client.submit("works", task_id="t", deadline=DAY), skip_time=True).state == "done"
    assert run_to_end(app, run := client.submit("asks", task_id="asks"), skip_time=True).state == "done"
    assert run.result() == 42


def test_a_run_behind_another_that_sleeps_is_said_to_be(client):
    app = App()
    app.role("a")(lambda step: step.sleep("nap", DAY))
    client.submit("a", task_id="t")
    with pytest.raises(AssertionError, match="behind another run's step"):
        run_to_end(app, client.submit("a", task_id="t"), skip_time=True, timeout=0.1)


def test_a_reconciler_is_asked_and_an_approval_is_left_to_the_test(client):
    app = App()
    app.role("pays")(lambda step: step.effect(tool(lambda: 1 / 0, name="pay", settle=DAY, reconcile=lambda *_: "paid")))
    app.role("asks")(lambda step: step.effect(tool(list, name="mail", policy="ask")))
    assert run_to_end(app, client.submit("pays"), skip_time=True).state == "done"
    assert run_to_end(app, client.submit("asks"), skip_time=True).state == "blocked"


@pytest.mark.parametrize(
    ("handler", "said"),
    [
        (lambda step: step.sleep("nap", DAY), r"a is sleeping \('nap'\). Pass skip_time"),
        (lambda step: step.wait("go"), "a is waiting for the signal 'go'"),
        (lambda step: step.send("a", delay=DAY), "a is waiting for a delay"),
        (lambda step: step.send("missing"), "No live worker serves the role missing"),
    ],
)
def test_without_it_the_run_s_real_wait_is_named(client, handler, said):
    app = App()
    app.role("a")(handler)
    run = client.submit("a")
    for _ in range(100):  # until the step has got that far
        with pytest.raises(AssertionError) as raised:
            run_to_end(app, run, timeout=0.1)
        if "still working" not in str(raised.value):
            break
    raised.match(said)
