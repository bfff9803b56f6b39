"""What the command line says about decisions, and about what needs a person, can be believed."""

# ruff: noqa: F401, F811 (imported fixtures)

import re

import pytest
from cli_in_process import cli, working
from harness import eventually
from stuck_tasks import app, commit_all, repaired, split, stuck
from test_cli_runs import advised

from memfence_redis import MemFence, Unavailable, Worker
from memfence_redis._operator import inspection, locating, search, values
from memfence_redis._operator.listings import Paging
from memfence_redis._runs import erasure, runs
from memfence_redis._store import reads
from memfence_redis.cli import output


def test_a_suggested_command_falls_only_on_what_was_shown(cli, working):
    stuck(working, "support")
    approve, deny = advised(cli, "t", "approve"), advised(cli, "t", "deny")
    assert cli(*deny, "--by", "Ada").code == 0
    late = cli(*approve)
    assert late.code == 1 and "Ada denied it" in late.err
    bare = cli(*approve[:2])
    version = re.search(r"--expect (\w+)", bare.err)
    assert bare.code == 1 and version
    assert "overturns the word of Ada" in cli(*approve[:2], "--expect", version[1]).out

    stuck(working, "mailer", "a@example.com", "m")
    applied = advised(cli, "m", "--applied")
    assert cli(*applied, "--result", 1).code == 0
    assert "nothing more was done" in cli(*applied, "--result", 1).out
    for command in applied, applied[:3]:
        second = cli(*command, "--result", 2)
        assert second.code == 1 and "was not recorded" in second.err


def test_a_mismatch_gives_both_calls_and_only_commands_that_work(cli, working):
    working.submit("cashier", 80, task_id="first").result(60)
    stuck(working, "cashier", 95, "second")
    for shown in cli("effects").out, cli("show", "first").out:
        assert '{"amount":95}' in shown and "of task second" in shown and "--not-applied" not in shown
    for amount in 96, 97, 98:
        stuck(working, "cashier", amount, str(amount))
    (finding,) = cli("show", "second", "--json").json["findings"]
    assert 'charge {"amount":80} is done' in finding["text"] and "also falls on 1 more step" in finding["text"]

    stuck(working, "payer", {"amount": 1}, "asker")
    stuck(working, "payer", {"amount": 2}, "other")
    assert 'of task asker. It blocks step 1. The step now calls transfer {"amount":2}' in cli("show", "other").out

    stuck(working, "payer", {"about": "long " * 300, "to": "eve"}, "wordy")
    assert 'now calls transfer {"to":"eve","about":"long long' in cli("show", "wordy").out

    run = stuck(working, "fickle", task_id="f")
    repaired.add("f")
    assert run.retry() and run.wait(60).state == "blocked"
    (finding,) = cli("show", "f", "--json").json["findings"]
    assert "111" in finding["text"] and "222" in finding["text"] and "memfence" not in finding["text"]
    assert cli(*advised(cli, "f", "--not-applied")).code == 0
    assert run.wait(60).state == "done"


def test_dead_letters_are_found_by_cause_and_retried_under_a_partial_join(cli, working):
    assert split(working, "t", ["gone-1", "locked-2", "locked-3"], "partial").result(60) == "gathered"
    assert "3 dead letters: see `memfence runs --steps dead`" in cli("effects").err
    assert cli("runs", "--steps", "dead").out.splitlines()[1].split()[2:6] == ["done", "3", "reader", "2"]
    assert "past the end" in cli("runs", "--steps", "dead", "--page", 2).out
    assert [finding["kind"] for finding in cli("show", "t", "--json").json["findings"]] == ["dead", "dead"]
    repaired.add("t")
    assert cli("retry", "t ", "--json").json["retried"] == 3
    eventually(lambda: not working.steps("t"))


def test_an_error_that_names_its_input_does_not_bury_a_rare_one(cli, working):
    assert split(working, "t", [*"aabbccddeeffgghh", ""]).wait(60).state == "failed"
    assert "EOFError" in cli("show", "t").out.partition("more: add --all")[0]


def test_an_old_dead_letter_is_found_without_a_search(backend, prefix, monkeypatch):
    def found(depth, role=None):
        return [holder.run.task_id for holder in locating.runs_holding(fence, Paging(15), depth, role).rows]

    repaired.clear()
    monkeypatch.setattr(inspection, "_RUNS_AT_ONCE", 2)
    with MemFence.from_url(backend.url, prefix=prefix) as fence:
        with Worker(app, fence):
            split(fence, "t", ["gone"], "partial").result(60)
            for run in [fence.submit("gatherer", task_id="t") for _ in range(7)]:
                run.result(60)
        fence.submit("nobody", task_id="u")
        assert (found("dead"), found("dead", "parser"), found("queued", "nobody")) == (["t"], [], ["u"])
        assert search.tasks_starting(fence, "u") == ["u"]
        looked_at, read = [], reads.run
        monkeypatch.setattr(reads, "run", lambda *ids: looked_at.append(ids) or read(*ids))
        assert found("dead") == ["t"] and len(looked_at) == 1


def test_a_retry_that_is_cut_short_does_not_say_that_nothing_was_written(cli, working, monkeypatch):
    def then_away(*_):
        raise Unavailable("Redis has gone.")

    stuck(working, "parser")
    monkeypatch.setattr(runs, "retry", then_away)
    said = cli("retry", "t").err
    assert "not known how much was retried" in said and "Nothing was written" not in said


def test_a_delete_that_is_cut_short_does_not_say_that_nothing_was_written(cli, client, monkeypatch):
    def away(*_):
        raise Unavailable("Redis has gone.")

    commit_all(client, "t", "chat", 1)
    monkeypatch.setattr(erasure, "progress", away)
    said = cli("delete", "t", "--erase-effects").err
    assert "not known how much was deleted" in said and "Nothing was written" not in said and not any(client.tasks())


def test_every_reader_and_a_decision_take_a_pasted_id(cli, working):
    stuck(working, "support")
    working.append("t", "turns", ["hello"], agent_id="writer")
    for command in ("log", "t "), ("items", "t ", "turns"), ("diff", "t ", "turns"), ("signal", "t ", "go"):
        assert cli(*command).code == 0
    assert "Denied refund" in cli("deny", f"{next(working.effects()).id} ").out
    assert list(working.tasks()) == ["t"]


def test_a_number_that_names_something_is_printed_as_commands_take_it(capsys):
    output.table(("step", "rev", "branch", "failures"), [(1500, 1501, 1502, 1503)])
    assert capsys.readouterr().out.split()[4:] == ["1500", "1501", "1502", "1,503"]


def test_an_id_may_be_pasted_with_a_space_or_only_begun(cli, client):
    for task_id in "user:41", "user:42", "user:42 ", "us*r":
        commit_all(client, task_id, "chat", 1)
    assert [cli("show", text, "--json").json["task_id"] for text in ("user:41 ", "user:42 ")] == ["user:41", "user:42 "]
    assert "Did you mean 'user:41' or 'user:42' or" in cli("show", "user:4").err
    assert [task["task_id"] for task in cli("tasks", "us*", "--json").json] == ["us*r"]


@pytest.mark.parametrize("hidden", ["\u200b", "\u200d", "\u00a0", "\u3164", "\ufe0f", "\U000e0041"])
def test_what_is_judged_hides_nothing_and_is_the_same_json(hidden):
    value = {"a_note": 'say  "so" ' * 20, "mood": "é 👩\u200d💻", "to": f"12{hidden}34"}
    shown = values.to_judge(value)
    assert shown.startswith('{"mood":"é 👩\u200d💻","to":"12\\u') and values.parse(shown, "it") == value
