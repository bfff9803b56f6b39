"""Work in flight that both 0.1 and 0.2 can leave. What is done to it from outside is in dump_stages.py."""

import contextlib
from functools import partial

from dump_app import (
    LONG,
    YEAR,
    Old,
    browse,
    call,
    case,
    declined,
    die,
    fails_after,
    fails_before,
    handler,
    hang,
    hangs_after,
    hangs_before,
    has_happened,
    mail,
    named_by_enum,
    pause_in_turn,
    picky,
    reconciled,
    refund,
    think,
    world,
    wrapped,
)

from memfence_redis import Denied, RetryLater

CROWD = 18  # 0.2 keeps 16 waiters in an effect's record, and 16 exceptions in a step's
DECLINED = "no funds 402"
# RESTING cases can be made many times over. Each of the others holds a thread or needs a call to be lost.
RESTING, INTERRUPTED, RELAYED = {}, {}, {}
resting, interrupted = partial(case, RESTING), partial(case, INTERRUPTED)
relayed = partial(case, RELAYED, role="relay")


@resting("draft sent")
def done(step):
    step.prompt(system="Be brief.", user="Hello", clamp=True)
    step.drift("Which van?", "The orange van.", embed=lambda texts: [[1, len(text)] for text in texts])
    step.write(think(step, "draft"))
    return ["draft", call(step, mail, "sent")]


@resting("first second", "first", "second", role="later")
def queued(step):
    return call(step, mail, "first")


@resting("", True, delay=LONG, deadline=YEAR, budget=5, trust="untrusted")
def delayed(step):
    return step.untrusted


@resting("", "failed", delay=YEAR, deadline=LONG)
def overdue(step):
    return call(step, mail, "late")


@resting("draft page", ["as first read", 2, True])
def retrying(step):
    facts = step.read("facts").payload
    call(step, browse, "page")
    think(step, "draft")
    if world.is_broken:
        raise OSError("try again")
    return [facts, step.attempt, step.untrusted]


@resting("draft sent")
def dead(step):
    words = [think(step, "draft"), call(step, mail, "sent")]
    die()
    return words


@resting("fallback", [DECLINED, DECLINED, "fallback"])
def caught(step):
    words = [declined(step, "card"), declined(step, "account", key=step.task_id), call(step, mail, "fallback")]
    pause_in_turn(9)
    return words


@resting("fallback", [DECLINED] * CROWD)
def caught_often(step):
    errors = [declined(step, "card") for _ in range(CROWD)]
    call(step, mail, "fallback")
    pause_in_turn(9)
    return errors


@resting("one two three")
def refused(step):
    """0.1 counts the call that it refuses, so the numbers of the others have a gap."""
    one = call(step, picky, "one")
    with contextlib.suppress(Denied):
        call(step, picky, "forbidden")
    words = [one, call(step, picky, "two"), call(step, picky, "three", id="named")]
    pause_in_turn(9)
    return words


@resting("enum wrapped id key both")
def spelled(step):
    words = [call(step, named_by_enum, "enum"), call(step, wrapped, "wrapped"), call(step, mail, "id", id=Old.KEY)]
    words += [call(step, wrapped, "key", key=step.task_id), call(step, named_by_enum, "both", id=Old.KEY)]
    pause_in_turn(9)
    return words


@resting("draft paid held", ["draft", "paid"], "held")
def asking(step):
    return [think(step, "draft"), call(step, refund, "paid")]


@resting("paid")
def asking_by_key(step):
    return [call(step, refund, "paid", key=step.task_id)]


@resting("paid", role="later")
def approved(step):
    return [call(step, refund, "paid", key=step.task_id)]


@resting("apology", ["grace", "fraud", "apology"])
def denied(step):
    try:
        return call(step, refund, "paid")
    except Denied as error:
        apology = call(step, mail, "apology")
        pause_in_turn(9)
        return [error.by, error.reason, apology]


@resting("paid")
def dead_after_asking(step):
    words = [call(step, refund, "paid")]
    die()
    return words


@resting("sent")
def doubt_applied(step):
    return [call(step, fails_after, "sent")]


@resting("sent")
def doubt_not_applied(step):
    return [call(step, fails_before, "sent", key=step.task_id)]


@resting("wired")
def reconciling(step):
    return [call(step, reconciled, "wired")]


@resting("first")
def mismatch(step):
    if not has_happened(step.task_id, "first"):
        call(step, mail, "first", id="one")
        raise RetryLater(0)
    return [call(step, mail, "second", id="one")]


@resting("first", role="later")
def admitted(step):
    return mismatch(step)


@handler
def branch(step, word, then=None):
    step.write(think(step, word))
    if then == "pause":
        pause_in_turn(9)
    elif then == "die":
        die()
    elif then == "fan":
        step.fan_out("agent", [["branch", "inner", "pause"]], join="agent", join_input=["bridges"])


@handler
def bridges(step):
    entries = [each.entry for each in step.branches if each.entry]
    step.bridge(entries, "+".join(entry.payload for entry in entries))
    return [each.entry.payload if each.state == "done" else each.state for each in step.branches]


@resting("quick slow outer inner", ["quick", "slow", "inner"])
def half_joined(step):
    inputs = [["branch", "quick"], ["branch", "slow", "pause"], ["branch", "outer", "fan"]]
    step.fan_out("agent", inputs, join="agent", join_input=["bridges"])


@resting("quick broken")
def failed_join(step):
    step.fan_out("agent", [["branch", "quick"], ["branch", "broken", "die"]], join="agent", join_input=["bridges"])


@resting("quick broken", ["quick", "failed"])
def partial_join(step):
    inputs = [["branch", "quick"], ["branch", "broken", "die"]]
    step.fan_out("agent", inputs, join="later", join_input=["bridges"], on_failure="partial")


@resting("broken outer inner", ["failed", "inner"], trust="untrusted")
def open_partial_join(step):
    inputs = [["branch", "broken", "die"], ["branch", "outer", "fan"]]
    step.fan_out("agent", inputs, join="agent", join_input=["bridges"], on_failure="partial")


@resting("sent", "sent", role="guarded")
def with_a_trail(step):
    step.send("later", ["says", "sent"])


@resting("", "failed", budget=2)
def over_budget(step):
    step.send("agent", ["over_budget"])


@resting("", "cancelled")
def cancelled(step):
    return call(step, refund, "paid")


@resting("sent")
def locked_out(step):
    return [call(step, mail, "sent")]


@interrupted("draft sent")
def killed(step):
    words = [think(step, "draft"), call(step, mail, "sent")]
    step.write(words)
    hang(step.task_id)
    return words


@interrupted("sent")
def killed_in_tool(step):
    return [call(step, hangs_after, "sent")]


@interrupted("put")
def killed_in_idempotent_tool(step):
    return [call(step, hangs_before, "put", key=step.task_id)]


@interrupted("draft sent", role="fragile")
def suspect(step):
    return killed(step)


@interrupted("draft sent next", ["draft", "sent"], "next", role="limited")
def with_a_permit(step):
    return killed(step)


@interrupted("sent")
def taken(step):
    return [call(step, mail, "sent")]


@interrupted("paid")
def never_woken(step):
    return [call(step, refund, "paid")]


@interrupted("", None)
def outbox(step):
    """The first is delivered and does not land. The second waits behind it."""
    step.submit("agent", ["says", "first"], task_id="addressee")
    step.submit("agent", ["says", "second"], task_id="addressee", delay=0.01)


@interrupted("", "cancelled")
def cancelling(step):
    step.fan_out("agent", [["branch_asks", "paid"], ["branch_asks", "again"]], join="agent", join_input=["bridges"])


@handler
def branch_asks(step, word):
    return call(step, refund, word, key=f"{step.task_id} {word}")


@handler
def branch_differs(step, word):
    return step.effect(mail, {"task": step.task_id, "word": word}, key=step.task_id)


@handler
def counts(step):
    return sum(each.state == "done" for each in step.branches)


@interrupted("paid", CROWD)
def crowd(step):
    step.fan_out("agent", [["branch_asks", "paid"]] * CROWD, join="agent", join_input=["counts"])


@interrupted("first", CROWD)
def crowd_in_conflict(step):
    branch_differs(step, "first")
    step.fan_out("agent", [["branch_differs", "other"]] * CROWD, join="agent", join_input=["counts"])


# In a rolling deploy 0.1 has turns 1 and 3, and 0.2 has turns 2 and 4. Only turn 4 raises the format.


def take_turns(step, *turns):
    words = []
    for turn in turns:
        words += [think(step, f"memo{turn}"), declined(step, f"card{turn}"), call(step, mail, f"mail{turn}")]
        pause_in_turn(turn)
    return words


def taking_turns(*turns):
    calls = " ".join(f"memo{turn} mail{turn}" for turn in turns)
    return relayed(calls, [word for turn in turns for word in (f"memo{turn}", DECLINED, f"mail{turn}")])


@taking_turns(1, 2)
def old_new(step):
    return take_turns(step, 1, 2)


@taking_turns(2, 3)
def new_old(step):
    return take_turns(step, 2, 3)


@taking_turns(1, 2, 3)
def old_new_old(step):
    return take_turns(step, 1, 2, 3)


@relayed("draft paid")
def landed_by_old(step):
    """Its journal, its memo, its request and its place in its run's lists stay behind."""
    return [think(step, "draft"), call(step, refund, "paid")]


@handler
def sends_in_turn(step, turn, word):
    pause_in_turn(turn - 1)
    step.send("later", ["says", word])


@relayed("old new", "new")
def listed_by_new(step):
    step.send("later", ["says", "old"])
    step.send("relay", ["sends_in_turn", 2, "new"])


@relayed("new old", "old")
def unlisted_by_old(step):
    step.send("later", ["says", "new"])
    step.send("relay", ["sends_in_turn", 3, "old"])


@relayed("first second")
def asked_of_both(step):
    return [branch_asks(step, "first"), branch_asks(step, "second")]


@relayed("paid")
def approved_by_old(step):
    """The last decision that is noted is 0.2's denial."""
    if world.turn == 3:
        raise RetryLater(LONG)
    return [call(step, refund, "paid")]


@relayed("draft", ["draft"])
def buried_by_old(step):
    """0.2 lists it as blocked, and then 0.1 makes a dead letter of it."""
    if world.turn == 2:
        call(step, refund, "paid")
    draft = think(step, "draft")
    die()
    return [draft]


@relayed("memo1 mail1", ["memo1", DECLINED, "mail1", "answer"])
def old_step_waits(step):
    words = take_turns(step, 1)
    step.emit("one")
    answer = step.wait("signal", question="Which order?")
    step.append([answer])
    return [*words, answer]
