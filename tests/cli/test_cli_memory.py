"""Writing, reading and checking memory from the command line."""

# ruff: noqa: F401, F811 (imported fixtures)

import json
import signal
import subprocess

import pytest
from cli_in_process import cli
from stuck_tasks import BIG, ODD_TEXT, commit_all

from memfence_redis import MemFence, NotOwner
from memfence_redis._store.keys import entry_field


def envelope(mem_ns="plan", **fields):
    return {"task_id": "t", "mem_ns": mem_ns, "agent_id": "planner", "mem_rev": 0, "payload": ["é", BIG, 1.0]} | fields


PAIR = [envelope("a"), envelope("b")]
LINES = "\n".join(json.dumps(one, ensure_ascii=False) for one in PAIR)


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        json.dumps(PAIR, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        ("\n" + LINES.replace("\n", "\r\n \r\n")).encode("utf-16"),
        LINES.replace("\n", "\r").encode("utf-16-be"),
        b"".join(json.dumps(one, indent=1).encode("utf-8-sig") for one in PAIR),
    ],
    ids=["lines", "array-bom-crlf", "utf16-blank-lines", "utf16-unmarked-cr", "joined-files"],
)
def test_write_reads_a_file_however_it_was_saved(cli, client, tmp_path, data):
    (tmp_path / "in.json").write_bytes(data)
    done = cli("write", "in.json")
    assert (done.code, [reply["ok"] for reply in done.lines]) == (0, [True, True])
    assert repr(client.head("t", "b").payload) == repr(["é", BIG, 1.0])


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b'{"task_id": ', "line 2, column 13"),
        (b'{"payload": 1, "payload": 2}', "line 2 has the key 'payload' twice"),
        (b"7", "item 2 is not a JSON object"),
        (b'"caf\xe9"', "line 2: byte 0xE9"),
        (b"[" * 200_000, "nested too deeply"),
    ],
    ids=["cut-short", "repeated-key", "no-object", "latin-1", "deep"],
)
def test_write_names_the_flaw_and_writes_nothing(cli, client, rest, cause):
    done = cli("write", stdin=json.dumps(envelope()).encode() + b"\n" + rest)
    assert (done.code, done.out) == (2, "") and cause in done.err
    assert list(client.tasks()) == []


def test_a_refused_envelope_gets_the_real_head_and_the_rest_go_on(cli, client):
    done = cli("write", "-", stdin=json.dumps([envelope(), envelope(), envelope("other")]).encode())
    assert (done.code, [reply["ok"] for reply in done.lines]) == (1, [True, False, True])
    assert done.lines[1]["next"]["mem_hash"] == client.head("t", "plan").mem_hash


def test_log_merges_namespaces_and_pages(cli, client):
    commit_all(client, "t", "a", 1, 2)
    commit_all(client, "t", "b", 3, agent_id="other")
    commit_all(client, "t", "a", BIG)
    first = cli("log", "t", "-n", 3, "--json")
    assert [entry["payload"] for entry in first.json] == [BIG, 3, 2] and "--page 2" in first.err
    assert [entry["payload"] for entry in cli("log", "t", "-n", 3, "--page", 2, "--json").json] == [1]
    assert "other" in cli("log", "t", "b").out


def test_diff_lines_up_lists_and_tells_types_apart(cli, client):
    commit_all(client, "t", "a", {"n": 1, "l": ["b", "c"], "gone": None}, {"n": 1.0, "l": [BIG, "b", "c"]})
    assert cli("diff", "t", "a", "--json").json["changes"] == [
        {"path": "payload.gone", "before": None},
        {"path": "payload.l[0]", "after": BIG},
        {"path": "payload.n", "before": 1, "after": 1.0},
    ]
    assert f"- {BIG}" in cli("diff", "t", "a", 2, 1).out
    assert [set(change) for change in cli("diff", "t", "a", 0, 1, "--json").json["changes"]] == [{"path", "after"}]
    commit_all(client, "t", "long", [*range(3000)], [*range(1500), "new", *range(1500, 3000)])
    assert cli("diff", "t", "long", "--json").json["changes"] == [{"path": "payload[1500]", "after": "new"}]


def test_stored_text_is_shown_and_not_obeyed(cli, client):
    commit_all(client, ODD_TEXT, "[red]", "x", {"summary": ODD_TEXT + "\x9b", ODD_TEXT: 10**5000})
    client.submit("nobody", task_id=ODD_TEXT)
    place = ODD_TEXT, "[red]"
    for args in ["tasks"], ["runs"], ["show", ODD_TEXT], ["show", *place], ["log", *place], ["diff", *place]:
        for out in cli(*args).out, cli(*args, "--json").out:
            assert "[bold]loud[/bold]" in out and out.replace("\n", "").isprintable(), args
    assert "1" + "0" * 5000 in cli("show", *place).out


def test_show_says_who_wrote_who_was_refused_and_who_holds_the_lock(cli, client):
    head = commit_all(client, "t", "plan", {"summary": "The plan."}, agent_id="planner")
    with pytest.raises(NotOwner):
        client.commit(head, {}, agent_id="solver")
    with client.lock("t", "plan", agent_id="planner"):
        rows = [" ".join(line.split()) for line in cli("show", "t").out.splitlines()]
    assert any(row.startswith("plan 1 planner") and row.endswith("The plan.") for row in rows)
    assert any(row.startswith("plan solver") and "another role owns" in row for row in rows)
    assert any("locked by planner" in row for row in rows)


def test_damage_hides_nothing_else_and_verify_finds_it(cli, client, one_backend):
    commit_all(client, "t", "good", "fine")
    commit_all(client, "t", "bad", 1, 2)
    assert cli("verify", "t").code == 0
    one_backend.raw.hset(one_backend.key(client, "data", "t"), entry_field("bad", 2), b"scribble")
    shown = cli("show", "t")
    assert shown.code == 0 and "fine" in shown.out and "memfence verify t" in shown.out
    logged = cli("log", "t", "--json")
    assert (logged.code, [entry["payload"] for entry in logged.json]) == (1, [1, "fine"])
    checked = cli("verify", "--all", "--json")
    assert (checked.code, checked.json["problems"][0]["mem_ns"]) == (1, "bad")
    assert cli("rebuild", "t", "bad").code == 1


def test_verify_points_to_rebuild_for_a_lost_head(cli, client, one_backend):
    commit_all(client, "t", "plan", 1, 2)
    one_backend.raw.hdel(one_backend.key(client, "memory", "t"), "ns:plan")
    assert "memfence rebuild t plan" in cli("verify", "t").out
    assert cli("rebuild", "t", "plan", "--json").json["mem_rev"] == 2
    assert cli("verify", "t").code == 0


def test_prune_expire_sweep_and_delete(cli, client):
    commit_all(client, "t", "plan", 1, 2, 3)
    commit_all(client, "u", "plan", 1)
    assert cli("prune", "t", "plan", "--keep", 1, "--json").json["removed"] == 2
    assert "pruned" in cli("diff", "t", "plan").err
    assert [cli(*args).code for args in (["expire", "u", 1000], ["expire", "u", "--never"])] == [0, 0]
    assert [cli(*args).code for args in (["expire", "t", 0], ["sweep"])] == [0, 0]
    assert list(client.tasks()) == ["u"]
    assert cli("delete", "u").code == 0 and cli("tasks", "--json").json == []


def test_tail_follows_until_interrupted(memfence, client):
    commit_all(client, "t", "plan", 1, 2)
    process = memfence.start("tail", "t", "-n", 1, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def following(field):
        return json.loads(process.stdout.readline())[field]

    assert following("payload") == 2
    commit_all(client, "t", "plan", 3, 4)
    commit_all(client, "t", "new", 5)
    assert sorted(following("payload") for _ in range(3)) == [3, 4, 5]
    run = client.submit("nobody", task_id="t")
    assert following("state") == "running"
    run.cancel()
    assert following("state") == "cancelled"
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("line", "code"),
    [
        *((f"{name} nope", 1) for name in ("show", "log", "runs", "effects", "verify", "cancel", "retry", "delete")),
        ("diff t nope", 1),
        ("diff t plan 1 9", 1),
        ("cancel t nope", 1),
        ("prune t nope --keep 1", 1),
        (f"approve {'a' * 32}-{'b' * 16}", 1),
        ("approve nope", 2),
        ("resolve nope", 2),
        ("show t a//b", 2),
        ("show \udcff", 2),
        ("expire t", 2),
        ("expire t nan", 2),
        ("submit role {oops}", 2),
        ("submit role NaN", 2),
        ("write nope.json", 2),
        ("write", 2),
        ("policy nope:app", 2),
    ],
    ids=ascii,
)
def test_a_mistake_is_one_line_and_an_exit_code(cli, client, line, code):
    commit_all(client, "t", "plan", 1)
    done = cli(*line.split())
    assert (done.code, done.out, done.err.count("\n")) == (code, "", 1)


@pytest.mark.parametrize("has_run", [False, True])
def test_lost_heads_are_not_hidden(cli, client, one_backend, has_run):
    commit_all(client, "t", "plan", 1)
    if has_run:
        client.submit("nobody", None, task_id="t")
    one_backend.raw.delete(one_backend.key(client, "memory", "t"))
    shown = cli("show", "t").out
    assert "memfence verify t" in shown and "memfence rebuild t plan" in shown
    logged = cli("log", "t")
    assert logged.code == 1 and "Desync" in logged.err
    assert "no task" not in cli("runs", "t").err


def test_verifying_no_store_fails(cli, client):
    assert "no store" in cli("verify", "--all").err and cli("verify", "--all", "--json").code == 1
    commit_all(client, "t", "plan", 1)
    client.delete("t")
    assert cli("verify", "--all").code == 0


@pytest.mark.parametrize("saved", [("show", "t"), ("show", "t", "plan"), ("log", "t")])
def test_kept_heads_reveal_a_rollback(cli, client, saved):
    commit_all(client, "t", "plan", 1, BIG)
    kept = cli(*saved, "--json").out.encode()
    assert cli("verify", "t", "--heads", "-", stdin=kept).code == 0
    assert cli("verify", "other", "--heads", "-", stdin=kept).code == 2
    assert [cli("verify", "t", "--heads", "-", stdin=bad).code for bad in (b"[]", b"7", b"{}")] == [2, 2, 2]
    client.delete("t")
    assert cli("verify", "--all", "--heads", "-", stdin=kept).code == 1
    commit_all(client, "t", "plan", 1)
    assert cli("verify", "t").code == 0
    assert "rollback" in cli("verify", "t", "--heads", "-", stdin=kept).out


def test_rebuild_says_what_it_gives_up(cli, client, one_backend):
    commit_all(client, "t", "plan", 1, 2, 3)
    one_backend.raw.hdel(one_backend.key(client, "data", "t"), entry_field("plan", 2), entry_field("plan", 3))
    assert "Gave up revisions 2 to 3" in cli("rebuild", "t", "plan").out
    assert cli("rebuild", "t", "plan", "--json").json["given_up"] is None


def test_a_wrong_secret_is_not_called_damage(cli, client, monkeypatch):
    with MemFence.from_url(client.url, prefix=client.prefix, secret="right") as sealed:
        commit_all(sealed, "t", "plan", 1, 2)
    monkeypatch.setenv("MEMFENCE_SECRET", "wrong")
    for done in cli("verify", "t"), cli("show", "t"):
        assert "Check MEMFENCE_SECRET" in done.out and "damaged" not in done.out
    assert cli("verify", "--all").code == 1


@pytest.fixture
def chat(client):
    commit_all(client, "t", "chat", ["old"], ["a", "b"], agent_id="bot")
    client.append("t", "chat", [BIG], agent_id="bot")
    client.append("t", "chat", [], agent_id="bot")
    client.append("t", "chat", [*"cdefg", ODD_TEXT], agent_id="bot", trust="untrusted")


def test_a_list_is_read_as_its_items(cli, client, chat):
    whole = cli("items", "t", "chat", "--json").json
    assert [item["value"] for item in whole] == client.items("t", "chat")
    assert [(item["mem_rev"], item["trust"]) for item in whole[2:4]] == [(3, "trusted"), (5, "untrusted")]
    assert cli("items", "t", "chat", "-n", 5, "--page", 2, "--json").json == whole[:4]
    shown = cli("items", "t", "chat").out
    assert "[bold]loud[/bold]" in shown and shown.replace("\n", "").isprintable()
    logged = [line.rpartition(") ")[2].strip() for line in cli("log", "t", "chat").out.splitlines()]
    assert logged[2:8] == ['"g"', '"f"', '"e"', "and 2 earlier items", "[]", str(BIG)]
    commit_all(client, "t", "plan", {"summary": "No list."})
    assert [cli("items", "t", name).code for name in ("plan", "nope")] == [2, 1]


def test_diff_compares_whole_lists_and_not_their_appends(cli, client, chat):
    def changes(*revisions):
        return cli("diff", "t", "chat", *revisions, "--json").json["changes"]

    assert [change["after"] for change in changes()] == [*"cdefg", ODD_TEXT]
    assert (changes(2, 4), changes(3, 4)) == ([{"path": "items[-1]", "after": BIG}], [])
    assert changes(3, 2) == [{"path": "items[-1]", "before": BIG}]
    assert [change["after"] for change in changes(0, 3)] == ["a", "b", BIG]
    client.update("t", "chat", lambda items: items[1:], agent_id="bot")
    assert changes() == [{"path": "items[0]", "before": "a"}]
    client.prune("t", "chat", keep=2)
    assert "pruned" in cli("diff", "t", "chat").err
