"""The scripts, their opening contracts, their typed calls and the typed records all say the same."""

import re
import types
import typing
from collections.abc import Sequence

import pytest
from harness import SCRIPTS, eventually

from memfence_redis import App, ApprovalRequired, NoRetry, Worker, tool
from memfence_redis._load import probes
from memfence_redis._load.evidence import Evidence
from memfence_redis._load.plan import Plan
from memfence_redis._operator.recent import recent
from memfence_redis._runs import forgetting
from memfence_redis._store import contracts
from memfence_redis._store.script import Script
from memfence_redis._util.shipped import shipped
from memfence_redis.testing import run_to_end


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_every_script_has_one_typed_call():
    assert sorted(SCRIPTS) == contracts.names()


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_uses_what_its_contract_declares(name):
    contract, own = SCRIPTS[name].contract, (shipped("lua") / f"{name}.lua").read_text()
    whole = re.sub(r"--.*", "", contract.source.decode())
    for table, declared in ("A", contract.args), ("B", contract.blobs), ("K", contract.keys):
        names = {word.rstrip("?.") for word in declared}
        assert set(re.findall(rf"\b{table}\.(\w+)", own)) - {"task", "key"} <= names
        assert names <= set(re.findall(rf"\b{table}\.(\w+)", whole))
    assert set(re.findall(r"""outcome(?: = '|":")(\w+)""", own)) <= set(contract.outcomes)
    assert set(contract.outcomes) <= set(re.findall(r"\w+", whole))


def test_keys_and_blobs_are_bound_by_name_in_any_order(lua, client):
    edit(lua / "memory/commit.lua", "receipt memory data due tasks", "tasks data receipt due memory")
    edit(lua / "worker/land.lua", "entry? result? inputs...", "result? entry? inputs...")
    app = App()
    app.role("a", writes="n")(lambda step: step.write("written") or "returned")
    client.commit(client.head("t", "m"), "committed", agent_id="a")
    with Worker(app, client):
        assert client.submit("a", task_id="t").result(30) == "returned"
    assert [client.head("t", name).payload for name in "mn"] == ["committed", "written"] and client.verify("t").ok


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("holder? key?", "key?", "holder"),
        ("args: write ", "args: write? ", "write"),
        ("blobs: entry", "blobs: entry note", "note"),
        ("outcomes: committed", "outcomes: landed", "committed, landed"),
        ("reply: ns ", "reply: ", "ns"),
    ],
)
def test_a_call_that_disagrees_with_its_contract_is_refused(lua, client, old, new, named):
    edit(lua / "memory/commit.lua", old, new)
    with pytest.raises(TypeError, match=f"commit.lua and its caller disagree about: {named}"):
        client.commit(client.head("t", "n"), 1, agent_id="a")


def misfits(value, hint, path):
    """Where the value is not of that type."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if typing.is_typeddict(hint) and isinstance(value, dict):
        fields = typing.get_type_hints(hint)
        odd = (hint.__required_keys__ - set(value)) | (set(value) - set(fields))
        inner = [misfits(value[name], fields[name], f"{path}.{name}") for name in set(value) - odd]
        return [f"{path}.{name}" for name in odd] + [found for each in inner for found in each]
    if origin in (typing.Union, types.UnionType):
        return min((misfits(value, option, path) for option in arguments), key=len)
    if origin is typing.Literal:
        return [] if value in arguments else [path]
    if origin in (list, Sequence, tuple) and isinstance(value, list | tuple):
        hints = arguments if origin is tuple else arguments * len(value)
        return [found for pair in zip(value, hints, strict=True) for found in misfits(*pair, path)]
    if origin is dict and isinstance(value, dict):
        return misfits(list(value.items()), list[tuple[arguments]], path)
    return [] if type(value) is hint else [path]


def test_replies_and_records_are_what_their_types_say(client, monkeypatch, tmp_path):
    wrong, heard, read = set(), set(), Script.read

    def checked(script, answer):
        reply = read(script, answer)
        heard.add(script.name)
        wrong.update(misfits(reply, script.reply_type, script.name))
        return reply

    monkeypatch.setattr(Script, "read", checked)
    probes.run(Plan(url=client.url, prefix=client.prefix), Evidence())
    app = App()

    @app.role("a", writes="n", concurrency=1)
    def a(step):
        step.memo("m", list), step.interrupted(), step.effect(dict, key="recalled"), step.effect(dict)
        step.effect(tool(lambda: None, name="send", policy="ask"))
        raise NoRetry("on purpose")

    @app.role("talks", attempts=1)
    def talks(step):
        step.emit(step.wait("n", question="?"))
        step.call("child")
        for number in range(300):
            step.memo(f"m{number}", list)
        with pytest.raises(TimeoutError):
            step.call("nobody", 1, timeout=0.05)
        step.call("nobody", timeout=0)

    app.role("child")(lambda step: step.read("m").mem_rev)
    app.on_attention(list)
    app.schedule("often", "child", every=0.1)
    with Worker(app, client, lease=5):
        eventually(lambda: "runs/fire_schedule" in heard)
        client.signal("w", "n")
        assert client.submit("talks", task_id="w", if_busy="cancel").wait(30).state == "failed"
        talk = client.run("w", next(client.runs("w")).run_id)
        assert talk.retry(fresh=True) and talk.wait(30).state == "failed" and talk.cancel()
        assert next(talk.history()).calls and recent(client, "w", [], 1, 1).run_ids
        first = client.submit("a", task_id="first")
        assert "needs approval" in first.wait(30).reason
        assert "needs approval" in first.fork(1, task_id="second").wait(30).reason and first.cancel()
        client.export("first", tmp_path / "t"), client.delete("second"), client.delete("first", erase_effects=False)
        client.restore(tmp_path / "t")
        denied, cancelled = client.submit("a", task_id="t"), client.submit("a")
        assert denied.wait(30).state == cancelled.wait(30).state == "blocked" and cancelled.cancel()
        client.deny(next(client.effects()).id, reason="no")
        eventually(lambda: denied.status().state == "failed")
    client._engine.blocking.run(forgetting.make_room(client._store, client._store.layout.partitions))
    client.delete(cancelled.task_id, erase_effects=False)
    app.role("asks")(lambda step: step.effect(tool(list, name="mail", policy="ask", ask_timeout=60)))
    assert run_to_end(app, client.submit("asks", tags={"a": "b"}), skip_time=True).state == "failed"
    with pytest.raises(ApprovalRequired):
        client.effect(tool(list, name="mail", policy="ask", ask_timeout=0.001), key="brief")
    eventually(lambda: client.sweep() or "effects/review_effect" in heard), client.pause("a"), client.queues()
    denied.retry(budget=99), client.queues(), client.expire("t", 600), client.grant("t", "m", "b")
    for _ in range(2):
        client.update("t", "m", lambda old: 1, agent_id="b")
    client.prune("t", "m", keep=1), client.find("t", "m", [1, 2]), client.verify("t"), client.rebuild("t", "m")
    with client.lock("erased", "n", agent_id="a") as lock:
        lock.effect(tool(lambda: None, name="pay", was=["charge"]), key="k")
    client.delete("erased", erase_effects=True)

    assert wrong == set()
    assert set(SCRIPTS) - heard <= {
        "migration/rewrite",
        "memory/turn",
        "worker/renew_permit",
        "runs/result",
        "runs/expire_events",
        "effects/dispute_effect",
        "runs/deliver",
        "runs/overdue",  # its parent may be quicker
        "worker/resume",
    }


def test_every_shared_function_is_called():
    """The linter cannot say: a script need not call all that it includes."""
    code = re.sub(r"--.*", "", "".join(file.read_text() for file in shipped("lua").glob("*/*.lua")))
    defined = re.findall(r"^local function (\w+)", code, re.MULTILINE)
    assert [name for name in defined if len(re.findall(rf"\b{name}\b", code)) == 1] == []
