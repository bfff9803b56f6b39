"""History, forks, exports, the archive and encryption from the command line."""

# ruff: noqa: F401, F811 (imported fixtures)

import json
import shlex

import full_task
import pytest
from cli_in_process import cli, working
from full_task import MARKER
from harness import eventually, stored_keys
from stuck_tasks import ODD_TEXT, commit_all, stuck

from memfence_redis import App, Limits, MemFence, Worker
from memfence_redis._operator.conversations import messages_in, usage_in
from memfence_redis.cli import worker
from memfence_redis.testing import run_to_end
from memfence_redis.ui import _api

CALL = "call", 'refund {"amount":80}'


def test_history_shows_every_kind_of_call_also_when_it_is_encrypted(cli, client, one_backend, monkeypatch):
    pytest.importorskip("cryptography")
    monkeypatch.setenv("MEMFENCE_ENCRYPT", "1")
    assert "needs a secret" in cli("tasks").err
    monkeypatch.setenv("MEMFENCE_SECRET", secret := "s" * 32)
    assert cli("signal", "t", "first", MARKER, "--force").code == 0
    monkeypatch.delenv("MEMFENCE_ENCRYPT")
    assert "sealed and encrypted" in cli("doctor").out
    seen = []

    def look():
        seen.append(cli("show", "t").out + cli("effects").out + cli("questions").out)

    with MemFence.from_url(client.url, prefix=client.prefix, secret=secret) as fence:
        full_task.fill(fence, look=look)
    assert f'mail {{"to":"{MARKER}"}} needs approval' in seen[0] and f"question {MARKER}" in seen[1]
    shown = " ".join(cli("history", "t").out.split())
    for words in (
        f'step 1 start landed .. input {{"who":"{MARKER}"}} 1. memo m done .. result memo {MARKER}',
        f'effect pay done .. arguments {{"to":"{MARKER}"}} result paid {MARKER}',
        f"effect mail denied .. denial {MARKER}",
        f"signal answer done .. question question {MARKER} result signal {MARKER}",
        f"failed ValueError: error {MARKER}",
        f"branch dead .. branch 1, after step 1 .. input bad {MARKER}",
        f'Answer [ "child {MARKER}",',
    ):
        assert all(part in shown for part in words.split(" .. ")), words
    for command in ("show", "t", "--all"), ("log", "t"), ("items", "t", "log"), ("diff", "t", "notes"):
        assert MARKER in (shown := cli(*command).out) and "$hidden" not in shown and "<encrypted>" not in shown
    monkeypatch.setenv("MEMFENCE_SECRET", "w" * 32)
    assert "none of these secrets opens it" in cli("doctor").out
    monkeypatch.delenv("MEMFENCE_SECRET")
    for command in "show", "history":
        assert MARKER not in (shown := cli(command, "t").out) and "start" in shown


def test_a_long_history_comes_in_pages_and_one_that_has_gone_says_so(cli, client):
    app = App()
    app.role("long")(lambda step: [step.memo(f"m{n}", lambda: ODD_TEXT + "\nstep 9  forged") for n in range(25)].pop())
    with Worker(app, client):
        client.submit("long", task_id="t").result(60)
        with MemFence.from_url(client.url, prefix=client.prefix, limits=Limits(history_kept=0)) as forgetful:
            forgetful.submit("long", task_id="gone").result(60)
    shown = cli("history", "t", "--full").out
    assert "and 5 more calls: add --step 1" in shown and "\x1b" not in shown
    assert "\nstep 9" not in shown.partition("Answer")[0]
    paged = cli("history", "t", "--step", 1, "-n", 10, "--page", 2, "--json")
    assert [call["number"] for call in paged.json["steps"][0]["calls"]] == [*range(11, 21)] and "--page 3" in paged.err
    assert len(cli("history", "t", "--json").json["steps"][0]["calls"]) == 25
    assert "has no step 7" in cli("history", "t", "--step", 7).err
    assert "The history of this run has gone" in (shown := cli("history", "gone").out) and "Answer" in shown


def test_a_fork_repeats_no_effect(cli, working):
    run = stuck(working, "support")
    working.approve(next(working.effects()).id)
    assert run.result(60) == {"refunded": 80}
    forks = [cli("fork", "t", run.run_id, 1, "--task", "again", "--input", "null", "--json").json for _ in range(2)]
    assert forks[0] == forks[1] and working.run(**forks[0]).result(60) == {"refunded": 80}
    assert f"Forked from step 1 of run {run.run_id} of task t" in cli("history", "again").out
    assert "has no memo 'plan'" in cli("fork", "t", run.run_id, 1, "--redo", "plan").err
    assert "has no run" in cli("fork", "t", "nope", 1).err


def test_export_restore_and_the_archive(cli, client, tmp_path):
    commit_all(client, "t", "chat", "one")
    assert cli("export", "typo", "t.jsonl").code == 1 and cli("export", "t", "t.jsonl").code == 0
    assert cli("restore", "t.jsonl").code == 2
    client.delete("t")
    assert cli("restore", "t.jsonl", "--json").json["task_id"] == "t"

    folder = tmp_path / "archive"
    with MemFence.from_url(client.url, prefix=client.prefix, archive=folder) as archiving:
        archiving.queues()
    folder.rmdir()
    commit_all(client, "deleted", "chat", "one")
    cli("expire", "deleted", 0), cli("expire", "t", 0), cli("sweep"), cli("delete", "deleted")
    (check,) = (check for check in cli("doctor", "--json").json["checks"] if check["check"] == "archive")
    assert check["status"] == "failed" and "1 expired task cannot go" in check["detail"]
    folder.mkdir()
    cli("sweep")
    assert "no task waits for it" in cli("doctor").out and "is in the archive" in cli("history", "t").err
    assert cli(*shlex.split(cli("show", "t").out.splitlines()[-1])[1:]).code == 0
    assert client.head("t", "chat").payload == "one"
    cli("expire", "t", 0), cli("sweep")
    assert len(cli("show", "t", "--json").json["exports"]) == 2
    assert [cli("delete", "t").code for _ in range(2)] == [0, 1] and not list(folder.rglob("*.jsonl"))


def test_a_worker_names_a_time_for_history_only_if_it_was_given_one(cli, monkeypatch, tmp_path):
    def made(app, fence, **_):
        stores.append((fence._store.history, fence._store.given_archive))
        raise SystemExit(0)

    stores = []
    monkeypatch.setattr(worker, "Worker", made)
    cli("worker", "stuck_tasks:app"), cli("worker", "stuck_tasks:app", "--history-kept", 0, "--archive", "kept")
    assert stores == [(None, None), (0, str(tmp_path / "kept"))]
    assert cli("worker", "stuck_tasks:app", "--history-kept", -1).code == 2


@pytest.mark.parametrize(
    "value",
    [
        {
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
                {"role": "assistant", "tool_calls": [{"function": {"name": "refund", "arguments": '{"amount":80}'}}]},
                {"role": "tool", "content": "ok"},
            ]
        },
        [
            {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Hi"}]},
            {"parts": [{"part_kind": "tool-call", "tool_name": "refund", "args": {"amount": 80}}]},
            {"parts": [{"part_kind": "tool-return", "content": "ok"}]},
        ],
        [
            {"role": "user", "content": "Hi"},
            {"type": "function_call", "name": "refund", "arguments": '{"amount":80}'},
            {"type": "function_call_output", "output": "ok"},
        ],
    ],
    ids=["openai", "pydantic-ai", "agents-sdk"],
)
def test_a_conversation_is_recognised(value):
    assert messages_in(value) == [("user", "Hi"), CALL, ("tool", "ok")]
    usage = {"input_tokens": 1200, "output_tokens": 7}
    reply = {"text": "On it.", "usage": usage, "reply": {"output": value}}
    assert (messages_in(reply), usage_in(reply)) == ([("assistant", "On it."), CALL], "1,200 tokens in, 7 out")
    assert messages_in({"$outcome": {"result": "ok", "kind": "tool_return"}}) == [("tool", "ok")]


def test_a_conversation_hides_no_field_beside_it(cli, client):
    own, said = App(), {"role": "user", "content": "Hi"}
    own.role("chat")(lambda step: {"messages": [said], "refunded": 80})
    run_to_end(own, run := client.submit("chat", said | {"to": "ada"}, task_id="t"))
    shown = cli("history", "t").out
    assert '{"to":"ada"}' in shown and '{"refunded":80}' in shown.partition("Answer")[2]
    answer = _api.run(client, _api.Fields({"task": "t", "run": run.run_id}, None))["answer"]
    assert json.loads(answer["rest"]) == {"refunded": 80}


def test_other_values_are_no_conversation():
    others = [], "Hi", {"role": "admin"}, [{"role": "user", "content": "Hi"}, 7], {"parts": [1]}, {"choices": [1]}
    assert not any(map(messages_in, others))
