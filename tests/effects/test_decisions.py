"""A decision is a compare-and-set on the effect as its maker saw it."""

import pytest

from memfence_redis import App, ApprovalRequired, Denied, EffectUnknown, InvalidInput, StaleDecision, Unavailable, tool
from memfence_redis._effects import decisions
from memfence_redis._effects.scripts import DECIDE_EFFECT
from memfence_redis.testing import run_to_end


@tool(policy="ask")
def pay(amount):
    return amount


@tool
def send():
    raise TimeoutError


def listed(fence, error, *call):
    with pytest.raises(error):
        fence.effect(*call, key="k")
    return next(iter(fence.effects()))


def test_a_stale_approval_overturns_nothing(fence):
    seen = listed(fence, ApprovalRequired, pay, {"amount": 1})
    assert listed(fence, ApprovalRequired, pay, {"amount": 1}).version == seen.version
    denied = fence.deny(seen.id, by="Ada", reason="fraud", expect=seen.version)
    with pytest.raises(StaleDecision, match=r"Ada denied it \(fraud\). It is now denied"):
        fence.approve(seen.id, expect=seen.version)
    with pytest.raises(Denied):
        fence.effect(pay, {"amount": 1}, key="k")
    with pytest.raises(StaleDecision, match=f"expect='{denied.version}'"):
        fence.approve(seen.id)
    assert (approved := fence.approve(seen.id, expect=denied.version)).state == "approved"
    with pytest.raises(StaleDecision, match="To reverse that"):
        fence.deny(seen.id, by="Ada", reason="fraud")
    assert fence.deny(seen.id, by="Ada", reason="fraud", expect=approved.version).version != denied.version


def test_a_decision_on_other_arguments_is_no_repeat(client):
    first = listed(client, ApprovalRequired, pay, {"amount": 1})
    client.approve(first.id, expect=first.version)
    second = listed(client, ApprovalRequired, pay, {"amount": 2})
    with pytest.raises(StaleDecision, match="It is now pending"):
        client.approve(second.id, expect=first.version)


def test_a_decision_falls_on_one_attempt_and_may_be_sent_again(fence):
    first = listed(fence, EffectUnknown, send)
    fence.resolve(first.id, applied=False, by="Ada", expect=first.version)
    second = listed(fence, EffectUnknown, send)
    assert fence.resolve(first.id, applied=False, by="Ada", expect=first.version) == second
    with pytest.raises(StaleDecision, match=r"Ada marked it as not applied.*started 2 times"):
        fence.resolve(first.id, applied=False, by="Bo", expect=first.version)

    for _ in range(2):
        done = fence.resolve(first.id, applied=True, result=1, by="Ada", expect=second.version)
    with pytest.raises(StaleDecision, match="Ada marked it as applied"):
        fence.resolve(first.id, applied=True, result=2, by="Ada", expect=second.version)
    with pytest.raises(InvalidInput, match="yours was not recorded"):
        fence.resolve(first.id, applied=True, result=2, expect=done.version)
    assert fence.resolve(first.id, applied=True, result=2).result == 1


def test_a_decision_may_be_sent_again_after_its_result_was_erased(client):
    app = App()
    app.role("sender")(lambda step: step.effect(send, key="k"))
    run_to_end(app, client.submit("sender", task_id="t"))
    client.delete("t", erase_effects=True)
    (seen,) = client.effects()
    done = client.resolve(seen.id, applied=True, result="private", by="Ada", expect=seen.version)
    assert (done.state, done.result) == ("done", None)
    assert client.resolve(seen.id, applied=True, result="private", by="Ada", expect=seen.version) == done


def test_once_a_decision_is_recorded_no_outage_says_otherwise(client):
    seen = listed(client, ApprovalRequired, pay, {"amount": 1})
    deciding = decisions.approve(client._store, seen.id, None, seen.version)
    call = next(deciding)
    assert call.source == DECIDE_EFFECT.contract.source
    with pytest.raises(StopIteration) as ended:
        deciding.send(client._engine.blocking.call(call))
        deciding.throw(Unavailable("Redis has gone."))
    assert ended.value.value.state == "approved"
