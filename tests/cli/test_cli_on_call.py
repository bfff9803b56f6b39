"""Many runs at once, pauses, and what needs a person; and reading what is long or damaged."""

# ruff: noqa: F401, F811 (imported fixtures)

import io
import shlex

import pytest
import typer
from cli_in_process import cli, working
from harness import eventually
from stuck_tasks import app, commit_all, repaired, stuck

from memfence_redis import App, MemFence, Worker, tool
from memfence_redis._operator import bulk, causes, lists, marks
from memfence_redis._operator.report import report
from memfence_redis._store.keys import entry_field


def suggested(shown, start):
    return next(shlex.split(line)[1:] for line in shown.splitlines() if line.strip().startswith(f"memfence {start}"))


def test_runs_are_found_by_tag_group_and_role(cli, client):
    cli("submit", "a", "--task", "one", "--tag", "invoice=A=7", "--tag", "batch=1", "--group", "acme")
    cli("submit", "b", "--task", "two", "--tag", "batch=1")
    filters = ("--tag", "invoice=A=7"), ("--tag", "batch=1"), ("--group", "acme"), ("--tag", "batch=1", "--role", "b")
    found = [sorted(run["task_id"] for run in cli("runs", *wanted, "--json").json) for wanted in filters]
    assert found == [["one"], ["one", "two"], ["one"], ["two"]]
    assert "invoice=A=7" in cli("runs").out and "memfence history one" in cli("show", "invoice=A=7").err
    assert [cli("submit", "a", *tags).code for tags in (["--tag", "x"], ["--tag", "x=1", "--tag", "x=2"])] == [2, 2]


def test_all_that_needs_a_person_is_listed_with_commands_that_work(cli, working):
    assert cli("attention").out == "Nothing needs a decision.\n"
    parsers = [stuck(working, "parser", task_id=task_id) for task_id in "ab"]
    stuck(working, "support"), stuck(working, "mailer", "a@example.com", "m"), working.submit("asker", task_id="q")
    eventually(lambda: any(working.attention("question")))
    shown, key = cli("attention").out, next(working.effects("m")).effect_key
    assert shown.startswith("1 approval, 1 doubt, 1 open question, 2 dead letters.\n")
    assert "2 dead letters of parser: NoRetry: the invoice has no total" in shown and f"by the key {key}" in shown
    assert [effect["tool"] for effect in cli("effects", "--key", key, "--json").json] == ["send_mail"]
    assert [item["task_id"] for item in cli("attention", "--kind", "dead_letter", "--json").json["items"]] == ["b", "a"]
    for blank in [], [" "]:
        assert "The answer is blank" in cli("signal", "q", "order", *blank).err
    repaired.update("ab")
    assert 'Approved refund {"order"' in (said := cli(*suggested(shown, "approve")).out) and "in task t." in said
    assert cli(*suggested(shown, "retry"), "--yes").out == "Sent 2 steps round again.\n"
    assert [run.result(60) for run in parsers] == ["parsed", "parsed"]


def test_the_command_for_an_error_of_several_lines_finds_it(cli, client):
    own = App()

    @own.role("checks", attempts=1)
    def checks(step):
        raise ValueError("not valid\n  total: missing")

    with Worker(own, client):
        stuck(client, "checks")
    assert cli(*suggested(cli("attention").out, "cancel"), "--yes").out == "Cancelled 1 run.\n"


def test_the_command_for_an_error_that_was_not_readable_finds_it_with_the_secret(cli, client, monkeypatch):
    pytest.importorskip("cryptography")
    repaired.clear()
    with MemFence.from_url(client.url, prefix=client.prefix, secret="s", encrypt=True) as fence, Worker(app, fence):
        stuck(fence, "parser")
    cancel = suggested(cli("attention").out, "cancel")
    monkeypatch.setenv("MEMFENCE_SECRET", "s")
    assert cli(*cancel, "--yes").out == "Cancelled 1 run.\n"


def test_many_are_counted_asked_about_and_safe_to_interrupt(cli, client, monkeypatch):
    def states():
        return sorted(run.state for run in client.runs())

    for number in range(5):
        client.submit("nobody", task_id=f"t{number}", tags={"batch": str(number // 4)})
    wanted = "cancel", "--all", "--tag", "batch=0"
    listed, asked = cli(*wanted, "--dry-run"), cli(*wanted)
    assert (len(listed.out.splitlines()), listed.err) == (4, "That would cancel 4 runs.\n")
    assert asked.code == 1 and asked.err.startswith("Cancel 4 runs? ")
    for bad in ["cancel"], ["cancel", "t0", "--all"], ["cancel", "t0", "--dry-run"], ["retry", "--all", "--step", 1]:
        assert cli(*bad).code == 2
    assert states() == ["running"] * 5

    def interrupted(*arguments):
        if "cancelled" in states():
            raise KeyboardInterrupt
        return act(*arguments)

    act = bulk._act
    with monkeypatch.context() as patch:
        patch.setattr(bulk, "_PAGE", 1), patch.setattr(bulk, "_act", interrupted)
        assert "Interrupted after at least 1 of 4 runs" in cli(*wanted, "--yes").err
    assert cli(*wanted, "--json", stdin=b"y\n").json == {"cancelled": 3, "changed": 0}
    assert states() == ["cancelled"] * 4 + ["running"]


def test_what_changes_while_a_person_is_asked_is_left_alone(cli, working, monkeypatch):
    run = stuck(working, "parser")
    seen, chosen = run.status().version, bulk.choose(working, "cancel", "parser", None, None, {})
    assert run.retry() and run.wait(60).state == "failed"
    assert bulk.carry_out(working, "cancel", chosen) == (0, 1)
    for action in "cancel", "retry":
        assert "has changed since you saw it" in cli(action, "t", run.run_id, "--expect", seen).err

    monkeypatch.setattr(io, "TextIOWrapper", type("Terminal", (io.TextIOWrapper,), {"isatty": lambda self: True}))
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: working.submit("nobody", task_id="t"))
    assert "has changed since you saw it" in cli("delete", "t").err and run.status().state == "failed"


def test_a_pause_is_shown_wherever_it_explains_a_wait(cli, working):
    eventually(lambda: cli("pause", "gatherer").code == 0)
    assert "add --force" in cli("pause", "gathrer").err
    submitted = cli("submit", "gatherer", "--task", "t", "--json")
    for told in submitted.err, cli("queues").err, cli("attention").err, cli("runs").out, cli("history", "t").out:
        assert "gatherer is paused" in told
    assert cli(*suggested(cli("show", "t").out, "resume")).out == "Resumed gatherer.\n"
    assert working.run(**submitted.json).result(60) == "gathered"


def test_a_request_says_why_to_look_twice_and_can_be_approved_late(cli, client):
    mine = App()
    for name, seconds in ("slow", 3600), ("hasty", 0.01):
        mail = tool(lambda: "sent", name=f"mail_{name}", ask_timeout=seconds)
        mine.role(name)(lambda step, mail=mail: step.effect(mail))
    with Worker(mine, client):
        assert client.submit("slow", task_id="slow", trust="untrusted").wait(60).state == "blocked"
        for shown in cli("show", "slow").out, cli("effects").out:
            assert "had read the run's input" in shown and "is then denied" in shown
        run = client.submit("hasty", task_id="t", trust="untrusted")
        eventually(lambda: run.status().state == "failed")
        assert "Sent step 1 round again" in cli(*suggested(cli("show", "t").out, "approve")).out
        assert run.result(60) == "sent"


def test_causes_leave_out_what_differs():
    errors = [f"KeyError: no user {name}" for name in "abcdef"]
    errors += [*(f"OSError: can't reach 'db-{n}' at 10:0{n}" for n in (1, 2)), "OSError: disk 3 is full"]
    found = causes._grouped([causes.DeadLetter("t", 1, 0, "run", "role", error) for error in errors])
    assert [(cause.text, len(cause.letters)) for cause in found] == [
        ("KeyError: …", 6),
        ("OSError: can't reach … at …:…", 2),
        ("OSError: disk 3 is full", 1),
    ]


def test_items_have_positions_and_a_damaged_append_hides_no_other(cli, client, one_backend):
    def listed(*options):
        return [(item["position"], item["value"]) for item in cli("items", "t", "chat", *options, "--json").json]

    for pair in "ab", "cd", "ef":
        client.append("t", "chat", list(pair), agent_id="writer")
    assert (listed("-n", 2), listed("-n", 4, "--page", 2)) == ([(5, "e"), (6, "f")], [(1, "a"), (2, "b")])
    assert listed("--from", 2, "-n", 2) == [(2, "b"), (3, "c")] and "1 to 6 of 6" in cli("items", "t", "chat").err
    for mem_rev, left in (2, ["a", "b", None, "e", "f"]), (3, ["a", "b", None, None]):
        one_backend.raw.hset(one_backend.key(client, "data", "t"), entry_field("chat", mem_rev), b"scribble")
        assert [value for _, value in listed()] == left and cli("items", "t", "chat").code == 1
    assert cli("show", "t", "chat", "--rev", 1, "--json").json["payload"] == ["a", "b"]


def test_a_list_that_was_counted_is_counted_anew_if_it_is_another(client):
    for sizes in (1, 1), (3, 1, 1):
        client.delete("t")
        for size in sizes:
            client.append("t", "chat", [0] * size, agent_id="writer")
        assert lists.items(client, "t", "chat", 1, -1, pytest.fail).total == sum(sizes)


def test_a_diff_of_long_text_shows_each_change(cli, client):
    prose, code = "All is as it was. " * 2000, "QUJD" * 500
    commit_all(client, "t", "text", *(f"{prose}Pay {a} now. {prose}{code}{b}{code}" for a, b in ((80, 1), (800, 2))))
    shown = cli("diff", "t", "text").out
    assert all(mark in shown for mark in ("[-80 -]", "{+800 +}", "[-1-]", "{+2+}")) and len(shown) < 1500
    assert marks.marked("a b", "a c b") == ([("a ", False), ("b", False)], [("a ", False), ("c ", True), ("b", False)])


def test_a_report_of_the_newest_leaves_out_nothing_that_is_open(backend, prefix):
    with MemFence.from_url(backend.url, prefix=prefix) as fence, Worker(app, fence):
        old = stuck(fence, "mailer", "nobody@example.com")
        for _ in range(5):
            fence.submit("gatherer", task_id="t").result(60)
        found = report(fence, "t", 2, 2)
        newest = [run.changed for run in fence.runs("t")][:2]
        assert [run.changed for run in found.runs] == [*newest, old.status().changed]
        assert (found.run_count, found.state, len(found.effects)) == (6, "blocked", 1)
