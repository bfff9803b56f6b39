"""Finding out why a run is stuck, and getting it going again, from the command line."""

# ruff: noqa: F401, F811 (imported fixtures)

import json
import shlex

import pytest
import typer.core
from cli_in_process import cli, working
from stuck_tasks import BIG, repaired, stuck

from memfence_redis import App, NoRetry, Worker
from memfence_redis._operator.findings import explain
from memfence_redis.models import StepStatus
from memfence_redis.ui import _api


def advised(cli, task_id, verb):
    """The arguments of a command that `show` suggests."""
    (line,) = (
        line for line in cli("show", task_id).out.splitlines() if line.startswith("    memfence") and verb in line
    )
    return shlex.split(line)[1:]


@pytest.mark.parametrize("key", [None, "order-7"])
def test_the_approval_that_show_suggests_resumes_the_run(cli, working, key):
    run = stuck(working, "support", key, "it's a task")
    assert str(BIG) in cli("effects").out
    assert [task["task_id"] for task in cli("tasks", "--state", "blocked", "--json").json] == [run.task_id]
    approve = advised(cli, run.task_id, "approve")
    assert cli(*approve, "--by", "on-call", "--json").json["decided_by"] == "on-call"
    assert run.result(60) == {"refunded": 80}
    assert cli("deny", approve[1]).code == 1


def test_show_finds_an_effect_that_another_task_began(cli, working):
    stuck(working, "support", "order-7", "first")
    stuck(working, "support", "order-7", "second")
    assert [finding["kind"] for finding in cli("show", "second", "--json").json["findings"]] == ["pending"]
    assert cli(*advised(cli, "second", "approve")).code == 0


def test_a_denial_reaches_the_handler_with_its_reason(cli, working):
    run = stuck(working, "support")
    assert cli(*advised(cli, "t", "deny"), "--reason", "too late").code == 0
    assert "too late" in run.wait(60).reason


def test_resolve_as_applied_gives_the_step_its_result(cli, working):
    run = stuck(working, "mailer", "a@example.com")
    assert cli(*advised(cli, "t", "--applied"), "--result", json.dumps({"id": BIG})).code == 0
    assert run.result(60) == {"id": BIG}


def test_resolve_as_not_applied_runs_the_tool_again(cli, working):
    run = stuck(working, "mailer", "a@example.com")
    repaired.add("a@example.com")
    assert cli(*advised(cli, "t", "--not-applied")).code == 0
    assert run.result(60) == "sent"


def test_a_dead_letter_is_shown_and_retried(cli, working):
    run = stuck(working, "parser", {"invoice": 9}, "-t")
    shown = cli("show", "--all", "--", "-t").out
    assert "the invoice has no total" in shown and "Traceback" in shown and '{"invoice":9}' in shown
    repaired.add("-t")
    (retry,) = cli("show", "--json", "--", "-t").json["findings"][0]["commands"]
    assert cli(*shlex.split(retry)[1:]).code == 0
    assert run.result(60) == "parsed"


def test_a_role_without_workers_is_named_and_its_run_can_be_cancelled(cli):
    submitted = cli("submit", "nobody", "--task", "t", "--key", "k", "--json")
    assert "No live worker" in submitted.err
    assert cli("submit", "nobody", "--task", "t", "--key", "k", "--timeout", 0, "--json").json == submitted.json | {
        "state": "running",
        "result": None,
    }
    assert "no live worker" in cli("show", "t").out
    assert cli("queues").out.splitlines()[1].split()[:2] == ["nobody", "1"]
    assert cli("cancel", "t", "--json").json["cancelled"] == [submitted.json["run_id"]]
    assert [run["state"] for run in cli("runs", "--json").json] == ["cancelled"]
    assert cli("cancel", "t").code == 1


def test_submit_waits_and_show_folds_a_fan_out(cli, working):
    done = cli("submit", "planner", "--file", "-", "--task", "t", "--wait", stdin="30\r\n".encode("utf-16"))
    assert (done.code, done.out) == (0, f"{BIG}\n")
    shown = cli("show", "t").out
    assert "bridge of 30" in shown and "and 27 more" in shown
    assert cli("show", "t", "--all").out.count("Source") == 30


def test_a_narrow_terminal_never_cuts_an_id(cli, client, monkeypatch):
    run = client.submit("nobody")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    for columns in 30, 60, 80:
        monkeypatch.setenv("COLUMNS", str(columns))
        assert run.task_id in cli("runs").out


def test_cancel_discards_the_dead_branches_of_a_done_run(cli, client):
    app = App()

    @app.role("split", writes="plan")
    async def split(step):
        step.fan_out("part", [0], join="gather", on_failure="partial")

    @app.role("part", writes="part")
    async def part(step):
        raise NoRetry("no")

    @app.role("gather", writes="all")
    async def gather(step):
        return "gathered"

    with Worker(app, client):
        status = client.submit("split", None, task_id="t").wait(60)
    assert status.state == "done" and [step.state for step in client.steps("t")] == ["dead"]
    assert _api.task(client, _api.Fields({"task": "t"}, None))["runs"][0]["has_steps"]  # so the page offers it too
    assert cli("cancel", "t").code == 0
    assert client.steps("t") == [] and [run.state for run in client.runs("t")] == ["done"]
    assert cli("cancel", "t").code == 1


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"role": "solver", "state": "blocked", "error": "Damaged: Desync."}, "memfence verify t"),
        ({"role": "@outbox", "state": "queued"}, "memfence worker MODULE:APP"),
    ],
)
def test_the_advice_fits_the_step(fields, advice):
    (finding,) = explain([], [StepStatus(task_id="t", run_id="r", step_id=1, **fields)], [], [])
    assert finding.commands == (advice,) and "@outbox" not in finding.text


def test_help_survives_a_typer_that_makes_its_labels_another_way(cli, monkeypatch):
    monkeypatch.setattr(typer.core.TyperOption, "display_type", None, raising=False)
    monkeypatch.setattr(typer.core.TyperOption, "display_type_rich", lambda *_, **__: "<str>", raising=False)
    assert "TEXT" in cli("verify", "--help").out


def test_help_and_usage_errors_hold_no_python(cli):
    for name in "verify", "load", "worker", "check":
        shown = cli(name, "--help")
        assert shown.code == 0 and not any(word in shown.out for word in ("<bool>", "<str>", "<int", "list["))
    refused = cli("runs", "--state", "x")
    assert refused.code == 2 and "running" in refused.err and "Value error" not in refused.err
