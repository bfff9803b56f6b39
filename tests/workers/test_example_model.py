import json
import re
import time
from email.utils import formatdate

import pytest
from mock_model import KEY, SILENCE, Raw, model_fixture, says, stalls, streams  # noqa: F401
from structlog.testing import capture_logs

from memfence_redis import NoRetry, Prompt, RetryLater, RunFailed, Worker
from memfence_redis.workers import llm
from memfence_redis.workers.pipeline import app
from memfence_redis.workers.search import NO_ANSWER

PLAN = says({"queries": ["ferry times"]})


def cites(explanation="Ada Brandt did.", wrap="{}"):
    """Cites the passage about the lighthouse, by the id that the prompt gave it."""

    def reply(request):
        (name,) = re.findall(r'"snippet_id": "(\w+)", "text": "The lighthouse', request["messages"][-1]["content"])
        return says(wrap.format(json.dumps({"citations": [name], "explanation": explanation.replace("ID", name)})))

    return reply


@pytest.fixture
def ask(client, model, tmp_path):
    (tmp_path / "a.txt").write_text("The lighthouse was built by Ada Brandt.\n\nThe ferry leaves at noon.")

    def ask(*replies, **options):
        model.replies += replies
        request = {"question": "Who built the lighthouse?", "docs": str(tmp_path), "out": str(tmp_path), "gate": False}
        return client.submit("planner", request | options).result(60)

    with Worker(app, client):
        yield ask


def test_the_model_plans_then_cites_then_explains(ask, model, tmp_path):
    result = ask(PLAN, cites("Ada Brandt did [ID]."), seed=7)
    assert result["answer"] == "[1] Ada Brandt did [1]."
    assert [cited["text"] for cited in result["evidence"]] == ["The lighthouse was built by Ada Brandt."]
    rules, question = model.requests[1]["messages"]
    assert "ferry leaves" in question["content"]  # only the model's own query finds it
    assert "Ada Brandt" not in rules["content"] and tmp_path.name not in question["content"]
    assert [request["seed"] for request in model.requests] == [7, 7]


def test_the_key_goes_to_the_endpoint_and_nowhere_else(ask, model, client, one_backend):
    with capture_logs() as logs, pytest.raises(RunFailed, match="OPENAI_API_KEY"):
        ask(Raw(401, json.dumps({"error": {"message": f"Incorrect key {KEY}"}})))
    assert [request["authorization"] for request in model.requests] == [f"Bearer {KEY}"]
    (task_id,) = client.tasks()
    stored = repr([one_backend.raw.hgetall(one_backend.key(client, name, task_id)) for name in ("data", "work")])
    assert "HTTP 401" in stored and KEY not in stored + repr(logs)


def test_an_input_cannot_name_the_endpoint(ask, model):
    with pytest.raises(RunFailed, match="llm_url"):
        ask(llm_url=model.url)
    assert model.requests == []


@pytest.mark.parametrize(
    ("bad", "flaw"),
    [
        (says({"citations": ["0123456789ab"], "explanation": "Bo did."}), "not shown"),
        (cites("Bo did [0123456789ab]."), "not shown"),
        (cites("Bo did [9]."), "not shown"),
        (cites(" "), "no explanation"),
        (says("Bo did."), "not the JSON"),
        (says('{"citations": ["'), "not the JSON"),
    ],
)
def test_a_reply_refused_twice_gives_way_to_a_quotation(ask, model, bad, flaw):
    result = ask(PLAN, bad, bad)
    assert result["answer"] == "The lighthouse was built by Ada Brandt. [1]"
    assert flaw in result["note"] and flaw in model.requests[-1]["messages"][0]["content"]


def test_an_unusable_plan_gives_way_to_the_rules(ask, client):
    assert ask(says("?"), says([1]), cites(wrap="Sure:\n```json\n{}\n```"))["answer"] == "[1] Ada Brandt did."
    assert "planned without it" in client.head(next(client.tasks()), "plan").payload["note"]


def test_a_model_that_cites_nothing_gives_no_answer(ask):
    result = ask(PLAN, says({"citations": [], "explanation": "Probably Bo."}))
    assert (result["answer"], result["evidence"]) == (NO_ANSWER, [])


def test_an_echoed_fence_is_kept_from_the_answer(ask):
    assert ask(PLAN, cites("Ada did.\n" + Prompt(system="Secret rules.").text()))["answer"] == "[1] Ada did."


def test_rate_limits_cost_no_attempt_and_no_reply_is_paid_for_twice(ask, model):
    limited = [Raw(429, headers={"Retry-After": "0"})] * 6  # more than the role's attempts
    assert ask(PLAN, says("malformed"), *limited, cites())["answer"] == "[1] Ada Brandt did."
    assert all("was refused" in request["messages"][0]["content"] for request in model.requests[2:])


@pytest.mark.parametrize("failure", [Raw(503), Raw(200, "<html>"), Raw(200, '{"choices": []}')])
def test_a_passing_failure_is_retried(ask, failure):
    assert ask(failure, PLAN, cites())["answer"] == "[1] Ada Brandt did."


def test_an_endpoint_without_structured_output_is_asked_plainly(ask, model):
    assert ask(Raw(400), PLAN, Raw(400), cites())["note"] is None
    assert ["response_format" in request for request in model.requests] == [True, False, True, False]


async def test_a_silent_model_times_out(model, monkeypatch):
    monkeypatch.setenv("MEMFENCE_LLM_TIMEOUT", "0.1")
    model.replies.append(SILENCE)
    with pytest.raises(llm.ModelUnavailable, match="did not reply within"):
        await llm.chat("mock", [])


@pytest.mark.parametrize("keep_alive", [": ping\n\n", 'data: {"choices": [{"delta": {"content": ""}}]}\n\n'])
async def test_keep_alives_do_not_put_the_time_out_off(model, monkeypatch, keep_alive):
    monkeypatch.setenv("MEMFENCE_LLM_TIMEOUT", "0.2")
    model.replies += [stalls(keep_alive, {"content": "Half"})] * 2
    with pytest.raises(llm.ModelUnavailable, match="did not reply within"):
        await llm.stream("mock", [], print)
    with pytest.raises(llm.ModelUnavailable, match="did not reply within"):
        await llm.chat("mock", [])


@pytest.mark.wide
async def test_a_stream_that_keeps_talking_outlasts_the_time_out(model, monkeypatch):
    def say(token):
        if time.monotonic() > enough:
            raise EOFError

    monkeypatch.setenv("MEMFENCE_LLM_TIMEOUT", "2")
    model.replies.append(stalls('data: {"choices": [{"delta": {"content": "more"}}]}\n\n'))
    enough = time.monotonic() + 4
    with pytest.raises(EOFError):
        await llm.stream("mock", [], say)


@pytest.mark.parametrize(("reason", "cause"), [("length", "limit of tokens"), ("content_filter", "content filter")])
async def test_half_a_reply_is_not_taken_for_a_whole_one(model, reason, cause):
    half = {"content": "Your refund has not"}
    whole = Raw(200, json.dumps({"choices": [{"message": half, "finish_reason": reason}]}))
    model.replies += [whole, streams(half, finish=reason)]
    with pytest.raises(NoRetry, match=cause):
        await llm.chat("mock", [])
    with pytest.raises(NoRetry, match=cause):
        await llm.stream("mock", [], print)


async def test_a_refusal_is_the_reply(model):
    whole = Raw(200, json.dumps({"choices": [{"message": {"content": None, "refusal": "I cannot."}}]}))
    model.replies += [whole, streams({"refusal": "I can"}, {"refusal": "not."})]
    said = []
    replies = await llm.chat("mock", []), await llm.stream("mock", [], said.append)
    assert [reply.content for reply in replies] == ["I cannot."] * 2
    assert said == ["I can", "not."]


def refusal(status, headers=(), **error):
    return Raw(status, json.dumps({"error": error}), dict(headers))


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (refusal(429, {"Retry-After": "12"}), 12),
        (refusal(429, {"Retry-After": "soon"}), 5),
        (refusal(429, {"Retry-After": formatdate(0, usegmt=True)}), 0.1),
        (refusal(429, {"Retry-After": "2", "retry-after-ms": "1500"}), 1.5),
        (refusal(429, message="Quota exceeded, limit: 10. Check your billing.", details=[{"retryDelay": "7s"}]), 7),
        (refusal(503, {"Retry-After": "90"}), 90),
    ],
)
async def test_the_endpoint_says_how_long_to_wait(model, reply, seconds):
    model.replies.append(reply)
    with pytest.raises(RetryLater) as raised:
        await llm.chat("mock", [])
    assert raised.value.seconds == seconds


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (refusal(429, {"Retry-After": "1"}, message="Request too large for m: Limit 30, Requested 45."), "Shorten"),
        (refusal(429, type="insufficient_quota"), "no credit"),
        (Raw(429, json.dumps([{"error": {"message": "Quota exceeded for metric: requests, limit: 0"}}])), "no quota"),
        (refusal(429, {"x-should-retry": "false"}), "will not help"),
    ],
)
async def test_a_429_that_can_never_pass_fails_the_step(model, reply, remedy):
    model.replies.append(reply)
    with pytest.raises(NoRetry, match=remedy):
        await llm.chat("mock", [])


async def test_a_stream_keeps_signatures_and_parts_calls_that_share_an_index(model):
    first = {"index": 0, "id": "a", "function": {"name": "f", "arguments": "{"}, "extra_content": {"signed": "c2ln"}}
    parts = first, {"index": 0, "function": {"arguments": "}"}}, {"index": 0, "id": "b", "function": {"name": "g"}}
    thoughts = {"reasoning_content": "h"}, {"reasoning_content": "m"}
    model.replies.append(streams(*thoughts, *({"tool_calls": [part]} for part in parts)))
    reply = await llm.stream("mock", [], print)
    assert reply.reasoning_content == "hm"
    assert [(call.id, call.function.arguments, call.extra_content) for call in reply.tool_calls] == [
        ("a", "{}", {"signed": "c2ln"}),
        ("b", "", None),
    ]
