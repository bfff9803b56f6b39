"""step.drift, and the one event that each attempt logs."""

import hashlib
import logging
import math
import threading

import pytest
import structlog
from harness import eventually

from memfence_redis import App, MemFence, Worker, tool
from memfence_redis.diagnostics import probe_stability
from memfence_redis.testing import run_to_end


def embed(texts):
    """A text is a number: its ΔS from "0"."""
    return [[1 - float(text), math.sqrt(1 - (1 - float(text)) ** 2)] for text in texts]


@pytest.fixture
def logged():
    with structlog.testing.capture_logs() as events:
        yield events
    structlog.reset_defaults()


def steps(logged):
    return [event for event in logged if event["event"] == "step"]


def test_the_trend_follows_a_role_through_its_task(client):
    app = App()

    @app.role("solver")
    def solver(step):
        step.drift("0", [step.input], embed=embed)
        return step.λ_state

    with Worker(app, client):
        states = [client.submit("solver", value, task_id="t").result(60) for value in ["0.5", "0.4", "0.45"]]
        assert states == [None, "→", "×"]
        assert client.submit("solver", "0.1", task_id="other").result(60) is None


def test_a_redelivery_adds_no_value_to_the_trend(client):
    app = App()

    @app.role("solver")
    def solver(step):
        step.drift("0", "0.3", embed=embed)
        return [step.λ_state]

    run = client.submit("solver")
    run_to_end(app, run, redeliver="solver")
    assert run.result() == [None]


def test_embedding_leaves_the_event_loop_free(client):
    app, threads = App(), []

    @app.role("solver")
    async def solver(step):
        threads.append(threading.get_ident())
        await step.drift("0", "0", embed=lambda texts: threads.append(threading.get_ident()) or embed(texts))

    run_to_end(app, client.submit("solver"))
    assert len(set(threads)) == 2


def test_a_hung_embedding_ends_at_the_roles_timeout(client):
    app, release = App(), threading.Event()

    @app.role("solver", timeout=0.05, attempts=1)
    async def solver(step):
        await step.drift("0", "0", embed=lambda texts: release.wait(60))

    status = run_to_end(app, client.submit("solver"))
    release.set()
    assert "TimeoutError" in status.reason


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"embed": embed}, "stop"),
        ({"embed": None, "gate": True}, "not measured"),
        ({"embed": embed, "gate": True}, None),
    ],
)
def test_only_the_gate_stops_a_step(client, logged, options, verdict):
    app, run = App(), client.submit("solver")
    app.role("solver")(lambda step: step.drift("0", "0.7", **options).verdict)
    status = run_to_end(app, run)
    if verdict:
        assert run.result() == verdict
    else:
        assert "Try the smallest fix first" in status.reason
    assert [event.get("ΔS_question") for event in steps(logged)] == [0.7 if options["embed"] else None]


def test_each_attempt_logs_its_keys_its_effects_and_its_measures(client, logged):
    app = App()
    before = client.commit(client.head("t", "reason"), "before", agent_id="solver")

    @app.role("solver", writes="reason")
    def solver(step):
        step.drift("0", "0.5", embed=embed)
        step.drift("0", "0.25", "0.25", embed=embed)
        step.record_stability(probe_stability(lambda trial: ["z"] if trial.reorder else [*"ab"[trial.seed :]], "q"))
        step.effect(tool(lambda: None, name="ping"))
        step.write("after")

    run_to_end(app, client.submit("solver", task_id="t"), redeliver="solver")
    first, second = sorted(steps(logged), key=lambda event: event["outcome"])
    assert (first["outcome"], first["effect_existed"], "next_mem_rev" in first) == ("handed_back", False, False)
    expected = {
        "outcome": "landed",
        "task_id": "t",
        "mem_ns": "reason",
        "agent_id": "solver",
        "mem_rev": 1,
        "mem_hash": before.mem_hash,
        "next_mem_rev": 2,
        "next_mem_hash": client.head("t", "reason").mem_hash,
        "dedupe_key": hashlib.sha256(f"t{first['step_id']}{before.mem_hash}".encode()).hexdigest(),
        "effect_existed": True,
        "ΔS_question": 0.25,
        "ΔS_anchor": 0,
        "λ_state": "→",
        "λ_after_reorder": "×",
        "seed_variance": 0.5,
    }
    assert {name: second[name] for name in expected} == expected


@pytest.mark.parametrize("through", ["structlog", "logging"])
def test_no_payload_argument_prompt_or_secret_is_logged(client, request, caplog, through):
    app, private = App(), "CONFIDENTIAL"
    structlog.reset_defaults()
    events = request.getfixturevalue("logged") if through == "structlog" else caplog.records
    caplog.set_level(logging.DEBUG, "memfence")

    @tool
    def mail(body, fail=False):
        if fail:
            raise RuntimeError(body)
        return body

    @app.role("solver", writes="reason", backoff=0)
    def solver(step):
        step.prompt(system=private, user=private, notes=[private], clamp=True)
        step.write(step.memo("draft", lambda: private), reason=private)
        step.effect(mail, {"body": private}, key=private)
        if step.attempt == 1:
            raise ValueError(step.input)
        step.send("mailer", private)
        step.send("misuser", private)
        return private

    app.role("mailer")(lambda step: step.effect(mail, {"body": private, "fail": True}))
    app.role("misuser")(lambda step: step.effect(mail, private))

    with MemFence.from_url(client.url, prefix=client.prefix, secret=private * 3) as fence, Worker(app, fence):
        fence.commit(fence.head("t", "notes"), private, agent_id="author")
        run = fence.submit("solver", private, task_id="t")
        eventually(lambda: (status := run.status()).dead and status.blocked)
    text = str(events if through == "structlog" else [record.getMessage() for record in events])
    for sign in "landed", "retry", "blocked", "dead", "ValueError", "effect_replayed", "effect_unknown", "commit":
        assert sign in text
    assert private not in text


def test_apply_reports_what_the_caller_measured(client):
    envelope = {"task_id": "t", "mem_ns": "notes", "agent_id": "model", "mem_rev": 0, "payload": 1}
    replies = [client.apply(envelope, delta_s=0.3, lambda_state="→") for _ in range(2)] + [client.apply(envelope)]
    assert [(reply["ok"], reply["ΔS"], reply["λ_state"]) for reply in replies] == [
        (True, 0.3, "→"),
        (False, 0.3, "→"),
        (False, None, None),
    ]
