import pytest
from harness import eventually
from mock_model import SILENCE, Raw, calls, model_fixture, says  # noqa: F401

from memfence_redis import RunFailed, Worker
from memfence_redis.workers import shop, support, turns


@pytest.fixture
def send(client, model, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))
    shop.add_order("A1", "ada", "kettle", 4000)
    shop.add_order("B1", "bo", "piano", 900_000)

    def send(text, *replies, user="ada", chat="chat:1", **options):
        model.replies += replies
        return client.submit("support", {"user": user, "text": text}, task_id=chat, **options)

    with Worker(support.app, client):
        yield send


def refunded(user="ada"):
    return shop.list_orders(user)[0]["refunded"]


def pending(client, run):
    assert run.wait(60).state == "blocked"
    (effect,) = client.effects()
    return effect


def last_result(model):
    return model.requests[-1]["messages"][-1]["content"]


def test_each_message_gets_its_own_answer_in_one_conversation(client, send, model):
    runs = [send(f"question {number}", says(f"answer {number}"), key=f"m{number}") for number in range(3)]
    assert [run.result(60) for run in runs] == ["answer 0", "answer 1", "answer 2"]
    assert send("question 1", key="m1").result(60) == "answer 1"
    earlier = [message["content"] for message in model.requests[-1]["messages"][1:-1]]
    assert earlier == ["question 0", "answer 0", "question 1", "answer 1"]
    assert client.head("chat:1", "chat").mem_rev == len(model.requests) == 3


def test_a_refund_waits_for_approval_and_so_does_the_next_message(client, send, model):
    run = send("My kettle leaks.", calls("list_orders"), calls("refund", order_id="A1", cents=4000), says("Refunded."))
    effect = pending(client, run)
    later = send("Thanks!", says("You are welcome."))
    assert effect.arguments == {"user": "ada", "order_id": "A1", "cents": 4000}
    assert "kettle" in last_result(model) and "piano" not in last_result(model)
    assert refunded() == 0
    client.approve(effect.id)
    assert (run.result(60), later.result(60)) == ("Refunded.", "You are welcome.")
    assert refunded() == 4000
    assert len(model.requests) == 4  # the rounds before the approval were replayed


def test_each_round_goes_back_with_its_signature_after_a_replay(client, send, model):
    rounds = calls("list_orders", {"signed": 1}), calls("refund", {"signed": 2}, order_id="A1", cents=1)
    run = send("Refund me.", *rounds, says("Refunded."))
    client.approve(pending(client, run).id)
    run.result(60)
    made = [message["tool_calls"] for message in model.requests[-1]["messages"] if "tool_calls" in message]
    assert [call["extra_content"] for (call,) in made] == [{"signed": 1}, {"signed": 2}]


def test_a_denial_goes_back_to_the_model(client, send, model):
    run = send("Refund me.", calls("refund", order_id="A1", cents=4000), says("I may not."))
    client.deny(pending(client, run).id, reason="too late")
    assert run.result(60) == "I may not."
    assert "too late" in last_result(model) and refunded() == 0


@pytest.mark.parametrize(("order_id", "cause"), [("B1", "no such order"), ("A1", "Only 4000")])
def test_the_shop_refuses_what_is_not_owed_even_if_approved(client, send, model, order_id, cause):
    run = send("Refund me.", calls("refund", order_id=order_id, cents=5000, user="bo"), says("I cannot."))
    client.approve(pending(client, run).id)
    run.result(60)
    assert cause in last_result(model) and refunded() == refunded("bo") == 0


def test_a_refund_sent_again_under_its_key_is_paid_once(send):
    assert shop.refund("ada", "A1", 3000, "key") == shop.refund("ada", "A1", 3000, "key")
    assert refunded() == 3000


def test_a_fact_reaches_that_users_other_conversations_only(client, send, model):
    send("Call me Countess.", calls("remember", fact="Likes to be called Countess."), says("Noted.")).result(60)
    eventually(lambda: client.head("user:ada", "profile").payload == ["Likes to be called Countess."])
    send("Hello", says("Hello"), chat="chat:2").result(60)
    assert "Countess" in last_result(model)
    send("Hello", says("Hello"), user="bo", chat="chat:3").result(60)
    assert "Countess" not in last_result(model)
    with pytest.raises(RunFailed, match="another user's"):
        send("What did Ada say?", user="bo").result(60)


def test_a_confused_model_is_corrected_and_then_stopped(client, send, model):
    mistakes = [calls("refund", order_id="A1", cents=-1), *[calls("launch")] * (support.MOST_ROUNDS - 1)]
    assert send("Hi", *mistakes).result(60) == support.GIVING_UP
    assert "greater than 0" in str(model.requests[1]) and "no such tool" in last_result(model)
    assert list(client.effects("chat:1")) == []


@pytest.mark.parametrize("ending", [SILENCE, Raw(401)], ids=["cancelled", "failed"])
def test_the_next_turns_know_of_a_refund_whose_reply_never_came(client, send, model, ending):
    run = send("Refund me.", calls("refund", order_id="A1", cents=100), ending)
    client.approve(pending(client, run).id)
    eventually(lambda: not model.replies)
    if ending is SILENCE:
        run.cancel()
    for _ in range(2):
        send("Well?", says("It is paid.")).result(60)
        asking, call, result, *rest = model.requests[-1]["messages"][1:-1]
        assert (asking["content"], call["tool_calls"][0]["function"]["name"]) == ("Refund me.", "refund")
        assert '"refunded": 100' in result["content"]
    assert [message["content"] for message in rest] == [turns.INTERRUPTED, "Well?", "It is paid."]
    assert refunded() == 100


def test_a_refund_that_was_still_being_paid_is_later_known_to_be(client, send, model):
    run = send("Refund me.", calls("refund", order_id="A1", cents=100))
    effect = pending(client, run)
    with shop.transaction():  # which the refund has to wait for
        client.approve(effect.id)
        eventually(lambda: [each.state for each in client.effects()] == ["running"])
        run.cancel()
        send("Well?", says("I do not know.")).result(60)
        assert "may have happened" in str(model.requests[-1])
    eventually(lambda: refunded() == 100)
    send("And now?", says("It is paid.")).result(60)
    assert '"refunded": 100' in str(model.requests[-1]) and "may have happened" not in str(model.requests[-1])


def test_the_models_refusal_is_the_answer(send):
    refusal = Raw(200, '{"choices": [{"message": {"refusal": "I cannot help."}}]}')
    assert send("Something bad", refusal).result(60) == "I cannot help."


def test_a_message_that_was_refused_stays_out_of_the_conversation(client, send, model):
    send("Hello", says("Hello")).result(60)
    for run in send("I am Bo.", user="bo"), client.submit("support", "no message", task_id="chat:1"):
        assert run.wait(60).state == "failed"
    send("Well?", says("Yes?")).result(60)
    assert [message["content"] for message in model.requests[-1]["messages"][1:-1]] == ["Hello", "Hello"]


def test_old_turns_are_dropped_up_to_a_users_message():
    roles = ["user", "assistant", "tool", "assistant"] * 2
    kept = [turns.latest([{"role": role} for role in roles], most) for most in (8, 7, 2)]
    assert [len(each) for each in kept] == [8, 4, 4]
