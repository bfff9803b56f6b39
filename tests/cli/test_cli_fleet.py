"""Priorities, groups, schedules and erasure from the command line."""

# ruff: noqa: F401, F811 (imported fixtures)

import json

import stuck_tasks
from cli_in_process import cli
from harness import eventually

from memfence_redis import App, Worker, tool
from memfence_redis._operator.schedules import schedules


def test_submit_takes_a_priority_a_group_and_what_to_do_if_busy(cli, client):
    first = client.run(**cli("submit", "a", "--task", "t", "--priority", "low", "--group", "007", "--json").json)
    assert (first.status().priority, first.status().group) == ("low", "007")
    assert "busy" in cli("submit", "a", "--task", "t", "--if-busy", "reject").err
    assert cli("submit", "a", "--task", "t", "--if-busy", "cancel").code == 0
    assert cli("submit", "a", "--task", "t", "--priority", "urgent").code == 2
    assert (first.status().state, len(list(client.runs("t")))) == ("cancelled", 2)


def test_schedules_shows_what_is_next_and_what_nobody_keeps(cli, client, one_backend):
    app = App()
    app.role("report")(lambda step: step.sleep("long", 3600))
    app.schedule("often", "report", every=0.02)
    app.schedule("yearly", "report", cron="0 0 1 1 *")
    with Worker(app, client):
        eventually(lambda: (often := schedules(client)[0]).last != often.started)
    often, yearly = cli("schedules", "--json").json
    assert (often["last_run"]["state"], often["last_run"]["task_id"]) == ("running", *client.tasks())
    assert (yearly["next"][4:19], yearly["overdue"], yearly["last_run"]) == ("-01-01T00:00:00", False, None)
    assert [row["name"] for row in cli("schedules", "-n", 1, "--page", 2, "--json").json] == ["yearly"]

    assert cli("show", often["task_id"], "--json").json["schedule"]["name"] == "often"
    assert "Started by a schedule" in cli("show", often["task_id"]).out

    client.delete(often["task_id"])
    keys = {name: client._store.layout.partition_of(name).key("schedules") for name in ("often", "yearly")}
    record = json.loads(one_backend.raw.hget(keys["often"], "often"))
    one_backend.raw.hset(keys["often"], "often", json.dumps(record | {"next": record["next"] - 60_000}))
    one_backend.raw.hset(keys["yearly"], "yearly", "scribble")
    shown = cli("schedules")
    header, often, yearly = shown.out.splitlines()
    assert "skipped" in header and "(overdue)" in often and "gone" in often and "damaged" in yearly
    assert [cli("schedules", "--forget", name).code for name in ("oftn", "often", "yearly")] == [1, 0, 0]
    assert cli("schedules", "--json").json == []


def test_delete_says_what_it_erased_and_what_stays(cli, client):
    app, echo = App(), tool(lambda text: text, name="echo")

    @app.role("buyer")
    def buyer(step):
        for key in step.input:
            step.effect(echo, {"text": key}, key=key)
        if "own" in step.input:
            step.effect(stuck_tasks.send_mail, {"to": "nobody"}, key="doubt")

    with Worker(app, client):
        assert client.submit("buyer", ["shared"], task_id="other").wait(30).state == "done"
        assert client.submit("buyer", ["own", "shared"], task_id="t").wait(30).state == "blocked"
    (doubt,) = client.effects()
    left = cli("delete", "t", "--json").json
    assert (left["erased"], left["erased_when_closed"], left["kept"]) == (1, [doubt.id], 1)
    client.submit("buyer", ["own"], task_id="later")
    with Worker(app, client):
        eventually(lambda: [run.state for run in client.runs("later")] == ["failed"])
    assert [effect["erased"] for effect in cli("show", "later", "--json").json["effects"]] == [True]
    assert "erased" in (listed := cli("effects", "later").out) and "null" not in listed
    assert "Kept the arguments and results of 1 effect" in cli("delete", "other", "--keep-effects").out
    client.resolve(doubt.id, applied=False)
