"""Work in flight that only 0.2 can leave."""

import asyncio
import contextlib
from functools import partial

from dump_app import (
    LONG,
    YEAR,
    Declined,
    browse,
    call,
    case,
    declined,
    die,
    handler,
    hang,
    hangs_after,
    happen,
    has_happened,
    mail,
    pause_in_turn,
    think,
    world,
)
from dump_cases import CROWD, DECLINED, branch_differs, killed

from memfence_redis import CallFailed, Denied, RetryLater, tool

RESTING, INTERRUPTED = {}, {}
resting, interrupted = partial(case, RESTING), partial(case, INTERRUPTED)
impatient = tool(happen, name="impatient", policy="ask", ask_timeout=YEAR)
hasty = tool(happen, name="hasty", policy="ask", ask_timeout=0.01)
renamed = tool(happen, name="post", was=["mail"])


@resting("hello", ["first", "second"])
def questioning(step):
    step.emit(think(step, "hello"))
    answer = step.wait("signal", question={"text": "Which order?"}, timeout=YEAR)
    step.emit("thanks")
    step.append([answer])
    return step.items("work")


@resting("", "kept")
def sleeping(step):
    step.sleep("cool off", LONG)
    return step.wait("early")


@resting("", ["offered", True], role="later")
def signalled(step):
    return [step.wait("early", id="named"), step.untrusted]


@resting("", ["timed out", "answer"])
def timed_out(step):
    try:
        return step.wait("never", timeout=0.01)
    except TimeoutError:
        return ["timed out", step.wait("signal")]


@resting("", ["answer", "answer"], role="racer")
async def in_line(step):
    return await asyncio.gather(step.wait("signal"), step.wait("signal"))


@resting("", ["kept", "answer"], role="racer")
async def racing(step):
    waits = [asyncio.create_task(step.wait(name)) for name in ("never", "early")]
    (winner,), (loser,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    loser.cancel()
    return [winner.result(), await step.wait("signal")]


@handler
def child(step, kind):
    if kind == "nested":
        return step.call("agent", ["child", "waits"])
    if kind == "waits":
        return step.wait("signal")
    word = call(step, browse, kind)
    if kind == "dies":
        die()
    return word


@resting("page", ["page", "answer", True])
def parent(step):
    return [step.call("agent", ["child", "page"]), step.call("agent", ["child", "nested"]), step.untrusted]


@resting("", ["quick", "slow"])
def child_fans_out(step):
    return step.call("agent", ["with_results"])


@resting("dies", "dies")
def bereaved(step):
    return step.call("agent", ["child", "dies"])


@resting("dies", ["failed", "answer"])
def consoled(step):
    try:
        return step.call("agent", ["child", "dies"])
    except CallFailed:
        return ["failed", step.wait("signal")]


@handler
def returns(step, word):
    if word == "slow":
        pause_in_turn(9)
    step.distrust()
    return word


@handler
def gathers(step):
    return [each.result for each in step.branches]


@resting("", ["quick", "slow"])
def with_results(step):
    step.fan_out("agent", [["returns", "quick"], ["returns", "slow"]], join="agent", join_input=["gathers"])


@resting("stumble", "streamed")
def streamed(step):
    step.emit("one")
    if not has_happened(step.task_id, "stumble"):
        step.emit("taken back")
        think(step, "stumble")
        raise RetryLater(0)
    step.emit("two")
    return "streamed"


@resting("", "forgotten", role="later")
def events_expired(step):
    step.emit("one")
    return "forgotten"


@resting("paid", ["ask_timeout", "paid"])
def undecided(step):
    try:
        return call(step, hasty, "too late")
    except Denied as error:
        return [error.by, call(step, impatient, "paid")]


@tool
def research(task, word):
    return browse(task, word)


def fails():
    if world.is_broken:
        raise Declined("no funds", 402)


@resting("inner page sent", ["inner", 402, "page", "sent", True])
def nested(step):
    words = [step.memo("outer", lambda: call(step, mail, "inner"))]
    try:
        step.memo("fails", fails)
    except Declined as error:
        words.append(error.code)
    words += [call(step, research, "page"), call(step, mail, "sent")]
    pause_in_turn(9)
    return [*words, step.untrusted]


@resting("left right sent", role="racer")
async def parallel(step):
    words = await asyncio.gather(call(step, mail, "left"), call(step, mail, "right"))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.2):
            await step.memo("slow", asyncio.Event().wait)
    words.append(await call(step, mail, "sent"))
    pause_in_turn(9)
    return words


@resting("fallback", [DECLINED, "fallback"])
def borrowing(step):
    is_first = not has_happened(step.task_id, "fallback")
    words = [declined(step, "card" if is_first else "other card"), call(step, mail, "fallback")]
    if is_first:
        raise RetryLater(0)
    step.memo("keeps the borrowed failure", int)
    pause_in_turn(9)
    return words


@resting("first")
def disputed(step):
    if not has_happened(step.task_id, "first"):
        call(step, mail, "first")
        raise RetryLater(0)
    return [call(step, mail, "second")]


@resting("first second", ["second"], role="later")
def distinct(step):
    return disputed(step)


@resting("", "kept", role="later")
def afresh(step):
    value = step.wait("early")
    die()
    return value


@resting("sent")
def with_a_copy(step):
    return [call(step, renamed, "sent", key=step.task_id)]


@resting("high normal", "high", "normal", role="later", priority="high")
def prioritised(step):
    return call(step, mail, "high")


@interrupted("draft sent", ["draft", "sent"], role="tenant", group="acme", priority="high")
def at_its_limit(step):
    return killed(step)


# These two share a partition with the step that has their role's or their group's permit, and were passed over for it.


@interrupted("sent", role="limited", priority="low")
def passed_over(step):
    return [call(step, mail, "sent")]


@interrupted("sent", role="tenant", group="acme", priority="low")
def low_priority(step):
    return [call(step, mail, "sent")]


@interrupted("", "streamed")
def streaming(step):
    step.emit("one")
    step.memo("flushes", int)
    hang(step.task_id)
    step.emit("two")
    return "streamed"


@interrupted("", "stirred", role="racer")
async def stirred(step):
    return (await asyncio.gather(step.wait("early"), step.memo("hangs", lambda: hang(step.task_id))))[0]


@interrupted("sent newer", "cancelled", "newer")
def replaced(step):
    return call(step, hangs_after, "sent")


@interrupted("first", CROWD, role="later")
def crowd_admitted(step):
    branch_differs(step, "first")
    step.fan_out("later", [["branch_differs", "other"]] * CROWD, join="agent", join_input=["counts"])


@interrupted("", ["timed out", "answer"])
def discarding(step):
    try:
        return step.call("later", ["says", "too late"], timeout=0.01)
    except TimeoutError:
        return ["timed out", step.wait("signal")]
