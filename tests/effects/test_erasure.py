"""delete(erase_effects=True) leaves nothing of what a task's effects were given or gave, and repeats none."""

import contextlib
import re

import pytest
from harness import eventually, stored_keys, unwrapped

from memfence_redis import App, EffectUnknown, InvalidInput, LeaseLost, Unavailable, Worker, tool
from memfence_redis._effects import calls, renames
from memfence_redis._runs import erasure
from memfence_redis._store.script import Script

ADA = {"to": "secret address"}
mail = tool(lambda to: f"sent to {to}", name="mail")
post = tool(lambda to: "sent again", name="post", was=["mail"])
only_post = tool(lambda to: "sent again", name="post")


def holds_secret(backend, fence):
    effects = [key for key in stored_keys(backend, fence.prefix) if ":effect:" in key]
    return any(b"secret" in value for key in effects for value in backend.raw.hvals(key))


def under_lock(fence, what=mail, task_id="t", key="k"):
    with fence.lock(task_id, "n", agent_id="a") as lock:
        return lock.effect(what, ADA, key=key)


def erased_id(fence, what=mail, key="k"):
    with pytest.raises(InvalidInput, match="was erased") as refused:
        fence.effect(what, ADA, key=key)
    return re.search(r"resolve (\S+)", str(refused.value))[1]


def erase_before(monkeypatch, fence, module, name):
    """Erases the task just as that script is about to be called."""
    script: Script = getattr(module, name)

    def overtaken(*args, **options):
        monkeypatch.undo()
        fence.delete("t", erase_effects=True)
        return script(*args, **options)

    monkeypatch.setattr(module, name, overtaken)


def test_what_steps_and_locks_ran_is_erased_and_still_deduplicates(fence, backend):
    app = App()
    app.role("a")(lambda step: step.effect(mail, ADA, key="in a step"))
    with Worker(app, unwrapped(fence)):
        fence.submit("a", task_id="t").result(30)
    under_lock(fence)
    assert holds_secret(backend, fence) and fence.delete("t", erase_effects=True)
    assert not holds_secret(backend, fence) and erased_id(fence, key="in a step")

    assert "erased" in fence.resolve(erased_id(fence), applied=True).error
    fence.resolve(erased_id(fence), applied=True, result="given")
    assert under_lock(fence) == "given" and fence.delete("t", erase_effects=True)
    assert fence.effect(mail, ADA, key="k") == "given"


def test_a_delete_that_keeps_effects_and_the_erasure_of_a_later_caller_leave_the_result(client):
    under_lock(client), under_lock(client, task_id="later")
    assert client.delete("later") and client.delete("t", erase_effects=False)
    assert client.effect(mail, ADA, key="k") == "sent to secret address"


def test_a_running_effect_is_erased_when_it_ends(client, one_backend):
    erasing = tool(lambda to: client.delete("t", erase_effects=True) and to, name="post", was=["mail"])
    assert under_lock(client, erasing) == "secret address"
    assert not holds_secret(one_backend, client) and erased_id(client) and erased_id(client, only_post)


@pytest.mark.parametrize("applied", [True, False])
def test_an_unknown_effect_is_erased_when_it_is_settled(client, one_backend, applied):
    with pytest.raises(EffectUnknown):
        under_lock(client, tool(lambda to: int(to), name="mail"))
    client.delete("t", erase_effects=True)
    (effect,) = client.effects()
    assert effect.arguments == ADA
    client.resolve(effect.id, applied=applied, result="secret" if applied else None)
    assert not holds_secret(one_backend, client)
    if not applied:
        assert [client.effect(mail, ADA, key="k") for _ in range(2)] == ["sent to secret address"] * 2


@pytest.mark.parametrize("late", [False, True])
def test_a_request_for_approval_is_erased(client, one_backend, monkeypatch, late):
    app = App()
    app.role("a")(lambda step: step.effect(tool(lambda to: to, name="mail", policy="ask"), ADA, key="k"))
    if late:
        erase_before(monkeypatch, client, calls, "CLAIM_EFFECT")
    run = client.submit("a", task_id="t")
    with Worker(app, client):
        if not late:
            assert run.wait(30).state == "blocked" and client.delete("t", erase_effects=True)
        eventually(lambda: not list(client.tasks()))
    assert not holds_secret(one_backend, client) and list(client.effects()) == []


def test_a_claim_that_arrives_after_the_erasure_leaves_no_arguments(client, one_backend, monkeypatch):
    erase_before(monkeypatch, client, calls, "CLAIM_EFFECT")
    with pytest.raises(LeaseLost):
        under_lock(client)
    assert not holds_secret(one_backend, client)


@pytest.mark.parametrize("copied", ["before", "during", "after"])
def test_the_copy_for_a_renamed_tool_is_erased_whoever_makes_it(client, one_backend, monkeypatch, copied):
    under_lock(client)
    if copied == "during":
        erase_before(monkeypatch, client, renames, "FINISH_EFFECT")
    if copied != "after":
        assert client.effect(post, ADA, key="k") == "sent to secret address"
    client.delete("t", erase_effects=True)
    effect_id = erased_id(client, post)
    assert not holds_secret(one_backend, client) and erased_id(client, only_post) == effect_id
    client.resolve(effect_id, applied=True, result="given")
    assert client.effect(post, ADA, key="k") == "given"


@pytest.mark.parametrize("finisher", ["sweep", "delete", "write"])
def test_an_erasure_that_stops_half_way_is_finished_by_whoever_comes_next(client, one_backend, monkeypatch, finisher):
    with client.lock("t", "n", agent_id="a") as lock:
        for number in range(600 if finisher == "sweep" else 2):  # several pages
            lock.effect(mail, ADA, key=str(number))

    def dying(*args, erase=erasure.erase):
        yield from erase(*args)
        raise Unavailable("on purpose")

    with monkeypatch.context() as patch, contextlib.suppress(Unavailable):
        patch.setattr(erasure, "erase", dying)
        client.delete("t", erase_effects=True)
    assert holds_secret(one_backend, client)
    if finisher == "sweep":
        one_backend.raw.zadd(client._store.layout.partition_of("t").key("due"), {"task:::t": 0}, xx=True)
        client.sweep()
    elif finisher == "delete":
        client.delete("t")
    else:
        client.grant("t", "n", "a")
    assert not holds_secret(one_backend, client)


def test_the_command_erases(client, one_backend, memfence):
    under_lock(client)
    assert memfence("delete", "t", "--yes", "--erase-effects").returncode == 0
    assert not holds_secret(one_backend, client)
