"""Nothing that a user's code raises ends the worker, hangs a step or hides the error; a caught one replays."""

import asyncio
import concurrent.futures
import dataclasses
import decimal
import errno
import signal
import subprocess
import types

import pytest
from harness import eventually
from pydantic import BaseModel, ValidationError, field_validator

from memfence_redis import App, Denied, NoRetry, Worker, tool
from memfence_redis.testing import run_to_end


class Mute(Exception):
    def __str__(self):
        raise SystemExit


class Empty(Exception):
    def __len__(self):
        return 0


class Nosy(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int = 7


ODD = [SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration, StopAsyncIteration, asyncio.CancelledError]
ODD += [concurrent.futures.CancelledError, TimeoutError, Mute, Empty, Nosy, Frozen]


@pytest.mark.parametrize("handler", ["plain", "async"])
@pytest.mark.parametrize("where", ["handler", "tool", "async tool", "memo", "async memo", "policy", "reconciler"])
def test_whatever_is_raised_is_named_and_the_worker_goes_on(client, where, handler):
    def call(step):
        def fail(*_):
            raise ODD[step.input]

        async def fail_awaited():
            fail()

        function = fail_awaited if where.startswith("async") else fail
        if where == "handler":
            fail()
        if where.endswith("memo"):
            return step.memo("m", function)
        if where == "reconciler":
            return step.effect(tool(lambda: 1 / 0, name="t", reconcile=fail, settle=0))
        return step.effect(tool(list, policy=fail) if where == "policy" else function)

    async def awaiting(step):
        await asyncio.gather(call(step))

    app = App()
    app.role("a", attempts=1)(call if handler == "plain" else awaiting)
    with Worker(app, client, lease=600):
        runs = [client.submit("a", index) for index in range(len(ODD))]
        for kind, run in zip(ODD, runs, strict=True):
            eventually(lambda run=run, kind=kind: kind.__name__ in (run.status().reason or ""))
            assert run.cancel()


def test_a_worker_process_outlives_an_exit_in_a_task_and_its_children_can_be_terminated(client, memfence):
    worker = memfence.start("worker", "crash_app:app", stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    assert "SystemExit: 2" in client.submit("exits_in_a_task").wait(60).reason
    assert client.submit("forks").result(90) == -signal.SIGTERM and worker.poll() is None


class Order(BaseModel):
    amount: int
    name: str = ""

    @field_validator("name")
    @classmethod
    def known(cls, name):
        raise ValueError("unknown name")


class Refused(Exception):
    __slots__ = ("limit",)

    def __init__(self, *, body, limit):
        super().__init__("refused", 402)
        self.body, self.limit, self.connection = body, limit, types.SimpleNamespace(peer="provider")
        self.response = types.SimpleNamespace(status_code=402, headers={"Retry-After": "3"}, text='{"why": "funds"}')


@dataclasses.dataclass
class Detail:
    code: int


def caused():
    raise LookupError("outer") from KeyError(("a", 1))


def thrown(error):
    def fail():
        raise error

    return fail


def refused():
    raise Refused(body={"codes": [1, None], 2: b"\xff"}, limit=decimal.Decimal("1.10"))


CAUGHT = {
    "errno": (thrown(OSError(errno.ENOENT, "gone", "a.txt")), lambda e: (e.errno, e.filename, e.args)),
    "validation": (lambda: Order(amount="many", name="x"), lambda e: (e.title, e.errors())),
    "unicode": (lambda: b"a\xff".decode(), lambda e: (e.start, e.object, e.reason)),
    "cause": (caused, lambda e: e.__cause__),
    "group": (thrown(ExceptionGroup("both", [KeyError(1), Frozen(3)])), lambda e: e.exceptions),
    "dataclass": (thrown(LookupError(Detail(7))), lambda e: e.args[0].code),
    "attributes": (refused, lambda e: (e.body, e.limit, e.args, e.response.status_code, e.response.text)),
}


@pytest.mark.parametrize("source", ["tool", "memo"])
@pytest.mark.parametrize("case", CAUGHT)
def test_a_caught_exception_replays_with_what_the_handler_sees_of_it(client, case, source):
    (fail, look), app, seen, tries = CAUGHT[case], App(), [], []

    def primary():
        tries.append(1)
        fail()

    @app.role("a", attempts=1)
    def a(step):
        try:
            step.memo("m", primary) if source == "memo" else step.effect(tool(primary, harmless=Exception))
        except Exception as error:
            seen.append((type(error), str(error), repr(look(error))))
        step.effect(list)

    assert run_to_end(app, client.submit("a"), crash="a").state == "done"
    assert len(tries) == 1 and seen[0] == seen[1] and (case != "validation" or seen[1][0] is ValidationError)


def test_a_replay_that_uses_what_was_not_kept_blocks_and_says_so(client):
    app, seen = App(), []

    @app.role("a")
    def a(step):
        try:
            step.effect(tool(refused, harmless=Refused))
        except Refused as error:
            step.effect(list)
            if seen:
                assert (error.response.headers["retry-after"], error.response.json()) == ("3", {"why": "funds"})
            seen.append(error.connection.peer)

    status = run_to_end(app, client.submit("a"), crash="a")
    assert (status.state, seen) == ("blocked", ["provider"]) and "SimpleNamespace" in status.reason


def test_a_denial_that_was_caught_stands_even_if_it_is_overturned(client):
    app, paid = App(), []

    @app.role("a")
    def a(step):
        try:
            step.effect(tool(lambda: paid.append("card"), name="card", policy="ask"))
        except Denied as denied:
            step.effect(tool(lambda: paid.append("voucher"), name="voucher", policy="ask"))
            return [denied.reason, denied.by]

    run_to_end(app, run := client.submit("a"))
    card = client.deny(next(client.effects()).id, by="ada", reason="too much")
    run_to_end(app, run)
    client.approve(next(client.effects()).id), client.approve(card.id, expect=card.version)
    run_to_end(app, run)
    assert (run.result(), paid) == (["too much", "ada"], ["voucher"])


def test_siblings_that_failed_together_cost_one_attempt(client):
    app = App()

    @app.role("a", attempts=2, backoff=0)
    async def a(step):
        async def ask():
            if step.attempt == 1:
                raise ConnectionError

        failures = await asyncio.gather(*(step.memo(f"m{n}", ask) for n in range(4)), return_exceptions=True)
        await step.effect(list)
        for failure in filter(None, failures):
            raise failure

    assert run_to_end(app, client.submit("a")).state == "done"


def test_run_to_end_lets_a_sibling_finish_after_its_step_has_failed(client):
    app = App()

    @app.role("a")
    async def a(step):
        started = asyncio.Event()

        async def slow():
            started.set()
            await asyncio.to_thread(eventually, lambda: next(client.runs()).state == "failed")
            await asyncio.to_thread(eventually, worker_is_draining)

        async def fail():
            await started.wait()
            raise NoRetry("on purpose")

        def worker_is_draining():
            return not any("Intake.run" in repr(task) for task in asyncio.all_tasks(loop))

        loop = asyncio.get_running_loop()
        await asyncio.gather(step.effect(slow), fail())

    assert run_to_end(app, client.submit("a", task_id="t")).state == "failed"
    assert [effect.state for effect in client.effects("t")] == ["done"]
