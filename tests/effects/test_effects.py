import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually

from memfence_redis import ApprovalRequired, Denied, EffectMismatch, EffectUnknown, InvalidInput, LockBusy, tool


class Mailbox(list):
    def send(self, to):
        self.append(to)
        return {"id": len(self)}

    def send_and_fail(self, to):
        self.append(to)
        raise ConnectionError("no reply")


@pytest.fixture
def mailbox():
    return Mailbox()


def raised(kind, function, *args, **kwargs):
    with pytest.raises(kind) as caught:
        function(*args, **kwargs)
    return caught.value


def test_a_result_is_replayed_and_other_arguments_never_run(fence, mailbox):
    assert [fence.effect(mailbox.send, {"to": "a"}, key="k") for _ in range(2)] == [{"id": 1}] * 2
    raised(EffectMismatch, fence.effect, mailbox.send, {"to": "b"}, key="k")
    fence.effect(tool(mailbox.send, name="another"), {"to": "a"}, key="k")
    assert mailbox == ["a", "a"] and list(fence.effects()) == []


def test_twenty_duplicates_wait_for_the_one_inside(fence):
    inside, go, calls = threading.Event(), threading.Event(), []

    def slow():
        calls.append(1)
        inside.set()
        go.wait()
        return "sent"

    with ThreadPoolExecutor(21) as pool:
        callers = [pool.submit(fence.effect, slow, key="k")]
        inside.wait()
        callers += [pool.submit(fence.effect, slow, key="k") for _ in range(20)]
        raised(LockBusy, fence.effect, slow, key="k", wait=0.02)
        go.set()
    assert [caller.result() for caller in callers] == ["sent"] * 21 and calls == [1]


def test_async_tools_and_effect_keys(fence):
    async def pay(amount, effect_key):
        await asyncio.sleep(0)
        return effect_key

    keys = [fence.effect(pay, {"amount": 1}, key=key) for key in "aab"]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("applied", [True, False])
def test_an_exception_leaves_it_unknown_until_a_person_says(fence, mailbox, applied):
    error = raised(EffectUnknown, fence.effect, tool(mailbox.send_and_fail, name="send"), {"to": "a"}, key="k")
    assert isinstance(error.__cause__, ConnectionError)
    raised(EffectUnknown, fence.effect, mailbox.send, {"to": "a"}, key="k")
    (listed,) = fence.effects()
    assert (listed.id, listed.state, listed.arguments) == (error.effect_id, "unknown", {"to": "a"})

    fence.resolve(listed.id, applied=applied, result="by hand" if applied else None)

    assert fence.effect(mailbox.send, {"to": "a"}, key="k") == ("by hand" if applied else {"id": 2})
    raised(InvalidInput, fence.resolve, listed.id, applied=False)


@pytest.mark.parametrize("options", [{"harmless": ConnectionError}, {"idempotent": True}])
def test_a_harmless_failure_or_an_idempotent_tool_runs_again(fence, mailbox, options):
    raised(ConnectionError, fence.effect, tool(mailbox.send_and_fail, name="send", **options), {"to": "a"}, key="k")
    assert fence.effect(tool(mailbox.send, **options), {"to": "a"}, key="k") == {"id": 2}


def test_wrong_arguments_are_refused_before_the_claim(fence, mailbox):
    assert "'to'" in str(raised(InvalidInput, fence.effect, mailbox.send, {"too": "a"}, key="k"))
    assert fence.effect(mailbox.send, {"to": "a"}, key="k") == {"id": 1}


def test_a_result_that_cannot_be_stored_does_not_run_it_again(fence, mailbox):
    def send():
        mailbox.append(1)
        return object()

    for _ in range(2):
        error = raised(InvalidInput, fence.effect, send, key="k")
    fence.resolve(error.tip.split("resolve ")[1].split()[0], applied=True, result="ok")
    assert fence.effect(send, key="k") == "ok" and mailbox == [1]


def overdue(fence, **options):
    """An effect that has timed out while its tool is still running."""
    go = threading.Event()
    error = raised(
        EffectUnknown, fence.effect, tool(lambda: go.wait() and "late", name="send", timeout=0.01, **options), key="k"
    )
    return go, error.effect_id


def test_a_late_success_settles_its_own_unknown(fence):
    go, _ = overdue(fence)
    go.set()
    eventually(lambda: not list(fence.effects()))
    assert fence.effect(tool(lambda: "again", name="send"), key="k") == "late"


@pytest.mark.parametrize("rerun_first", [True, False])
def test_a_late_success_after_not_applied_is_a_duplicate(fence, rerun_first):
    go, effect_id = overdue(fence)
    again = tool(lambda: "again", name="send")
    fence.resolve(effect_id, applied=False)
    if rerun_first:
        fence.effect(again, key="k")
    go.set()

    eventually(lambda: [effect for effect in fence.effects() if effect.duplicate and effect.state == "done"])
    assert fence.effect(again, key="k") == ("again" if rerun_first else "late")
    fence.resolve(effect_id, applied=True)
    assert list(fence.effects()) == []


@pytest.mark.parametrize("late_first", [True, False])
def test_a_late_completion_races_a_takeover(fence, late_first):
    go, _ = overdue(fence, idempotent=True)
    inside, finish, takers = threading.Event(), threading.Event(), []

    @tool(name="send", idempotent=True)
    def take_over():
        takers.append(1)
        inside.set()
        return finish.wait() and "taker"

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(fence.effect, take_over, key="k") for _ in range(4)]
        inside.wait()
        (go if late_first else finish).set()
        eventually(lambda: not list(fence.effects()))
        go.set(), finish.set()

    winner = "late" if late_first else "taker"
    assert {caller.result() for caller in callers} == {winner} == {fence.effect(take_over, key="k")}
    assert takers == [1]


@pytest.mark.parametrize(("answer", "result"), [({"id": 7}, {"id": 7}), (True, None), (False, {"id": 2})])
def test_a_reconciler_is_asked_only_after_the_settling_delay(fence, mailbox, answer, result):
    asked = []

    def reconcile(effect_key, arguments):
        asked.append(arguments)
        return answer

    raised(EffectUnknown, fence.effect, tool(mailbox.send_and_fail, name="send"), {"to": "a"}, key="k")
    raised(EffectUnknown, fence.effect, tool(mailbox.send, reconcile=reconcile, settle=600), {"to": "a"}, key="k")
    assert asked == []
    assert fence.effect(tool(mailbox.send, reconcile=reconcile, settle=0.02), {"to": "a"}, key="k", wait=30) == result
    assert asked == [{"to": "a"}]


def test_an_approval_is_for_exact_arguments_and_one_use(fence):
    paid = []
    refund = tool(
        lambda amount: paid.append(amount), name="refund", policy=lambda amount: "ask" if amount > 5 else "allow"
    )

    small = raised(ApprovalRequired, fence.effect, refund, {"amount": 10}, key="k").effect_id
    assert fence.approve(small, by="ops").decided_by == "ops"
    large = raised(ApprovalRequired, fence.effect, refund, {"amount": 1000}, key="k").effect_id
    raised(EffectMismatch, fence.approve, small)
    assert paid == []

    for _ in range(2):
        fence.approve(large)
        fence.effect(refund, {"amount": 1000}, key="k")
    fence.effect(refund, {"amount": 1}, key="other")
    assert paid == [1000, 1]


def test_denials(fence, mailbox):
    ask = tool(mailbox.send, policy="ask")
    fence.deny(raised(ApprovalRequired, fence.effect, ask, {"to": "a"}, key="k").effect_id, reason="spam")

    assert "spam" in str(raised(Denied, fence.effect, ask, {"to": "a"}, key="k"))
    raised(Denied, fence.effect, tool(mailbox.send, policy="never"), {"to": "a"}, key="n")
    raised(Denied, fence.effect, tool(mailbox.send, roles=["mailer"]), {"to": "a"}, key="r", agent_id="solver")
    assert mailbox == [] and list(fence.effects()) == []


def test_a_key_is_forgotten_after_keep(fence, mailbox):
    eventually(lambda: fence.effect(mailbox.send, {"to": "a"}, key="k", keep=0.02) == {"id": 2})
