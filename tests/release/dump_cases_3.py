"""Work in flight that only 0.3 can leave, and its app. What is done to it from outside is in dump_stages_3.py."""

import asyncio
import contextlib
from functools import partial

from dump_app import (
    LONG,
    YEAR,
    browse,
    call,
    case,
    declined,
    die,
    fails_after,
    handle,
    handle_async,
    handler,
    hang,
    hangs_after,
    happen,
    mail,
    refund,
    think,
    world,
)

from memfence_redis import App, ConfigError, current_step, tool

ARCHIVE = "memory://archive"
# The encrypted dump has only the first.
IN_BOTH, PLAIN = {}, {}
in_both, plain = partial(case, IN_BOTH), partial(case, PLAIN)
WORDS = [f"word {number}" for number in range(5)]


def build_app():
    app = App()
    for role in "agent", "halted":
        app.role(role, writes="work", backoff=LONG, timeout=None)(handle)
    app.role("racer", timeout=None)(handle_async)
    provider = app.limit("provider", concurrency=1, rate=1 / LONG if world.is_broken else 100)
    for role in "drafter", "checker":
        app.role(role, limit=provider, timeout=None)(handle)

    @app.on_attention(backoff=LONG, timeout=None)
    def notify(item):
        if item.task_id == "misconfigured":
            hang("notice")
        if item.task_id == "in_doubt" and world.is_broken:
            raise OSError("no reply")
        happen("notice", f"{item.kind}:{item.task_id}")

    return app


@plain("left right", ["right", "left", "answer"], role="racer")
async def overtaken(step):
    """Both calls are done, so only the journal says which came first."""
    right_is_back = asyncio.Event()

    async def slow(task, word):
        await right_is_back.wait()
        return happen(task, word)

    words = []
    for each in asyncio.as_completed([call(step, tool(slow, name="slow"), "left"), call(step, mail, "right")]):
        words.append(await each)
        right_is_back.set()
    return [*words, await step.wait("signal")]


@plain("", "answer", role="racer")
async def still_racing(step):
    calls = step.call("agent", ["speaks", "never"]), step.sleep("give up", YEAR), step.wait("signal")
    (winner,), losers = await asyncio.wait(map(asyncio.ensure_future, calls), return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    return winner.result()


@handler
def speaks(step, signal):
    step.emit("from the child")
    return step.wait(signal)


@plain("", ["stop", "answer"], role="racer")
async def child_cancelled(step):
    child = asyncio.ensure_future(step.call("agent", ["speaks", "never"]))
    word = await step.wait("early")
    child.cancel()
    return [word, await step.wait("signal")]


@plain("", "answer", role="racer")
async def child_halted(step):
    child = asyncio.ensure_future(step.call("agent", ["speaks", "signal"]))
    await step.wait("early")
    die()
    return await child


@plain("", "timed out")
def child_overdue(step):
    with contextlib.suppress(TimeoutError):
        return step.call("agent", ["speaks", "never"], timeout=LONG)
    return "timed out"


@tool(policy="ask", waits=True, timeout=None)
def consult(task, word):
    step = current_step()
    return [think(step, word), step.wait("signal", question="Go on?")]


@in_both("asked", ["asked", "answer"])
def tool_waits(step):
    return call(step, consult, "asked", key="consulted")


@in_both("page sent", ["no funds 402", "page", "sent"])
def distrusted(step):
    return [declined(step, "card"), call(step, browse, "page"), call(step, mail, "sent")]


@in_both("draft sent", ["draft", "sent", "kept"], tags={"invoice": "7"}, group="acme", key="once")
def finished(step):
    """Its fork, the task `forked`, makes one call that the first run did not."""
    words = [think(step, "draft"), step.effect(mail, {"task": "finished", "word": "sent"}), step.wait("early")]
    if step.task_id == "forked":
        words.append(call(step, mail, "new"))
    step.append(words)
    return words


@in_both("draft", "streamed")
def cut_off(step):
    def stream(word):
        for each in WORDS:
            step.emit(each)
        if word == "rest":
            hang(step.task_id)
            return None
        return happen(step.task_id, word)

    step.memo("draft", lambda: stream("draft"))
    step.memo("rest", lambda: stream("rest"))
    return "streamed"


@in_both("sent", tags={"invoice": "8"})
def buried(step):
    words = [call(step, mail, "sent")]
    die()
    return words


@plain("sent")
def in_doubt(step):
    return [call(step, fails_after, "sent")]


@plain("", "mended")
def misconfigured(step):
    if world.is_broken:
        raise ConfigError("on purpose")
    return "mended"


@plain("sent", "sent", budget=1)
def overspent(step):
    step.send("agent", ["says", "sent"])


@plain("sent", role="halted")
def role_paused(step):
    return [call(step, mail, "sent")]


@plain("draft", role="drafter")
def has_the_permit(step):
    words = [think(step, "draft")]
    hang(step.task_id)
    return words


@plain("sent", role="checker")
def wants_the_permit(step):
    return [call(step, mail, "sent")]


@plain("sent", "cancelled")
def stopped(step):
    return call(step, hangs_after, "sent")


@plain("sent", "cancelled", [["mail", "done"], ["refund", "failed"]])
def superseded(step):
    return [call(step, mail, "sent"), call(step, refund, "never")]


@handler
def recalls(step):
    return [[each.name, each.state] for past in step.interrupted() for each in past.calls]
