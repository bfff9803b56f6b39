"""In an encrypted store, no value is in the clear or behind a plain hash."""

import hashlib
import re

import pytest
from full_task import MARKER, all_of, fill, paid, pay
from harness import eventually, stored_keys

from memfence_redis import App, ConfigError, Damaged, InvalidInput, MemFence, Worker, tool
from memfence_redis._store import seals


def everything(backend, prefix):
    read = {
        b"hash": backend.raw.hgetall,
        b"zset": lambda key: backend.raw.zrange(key, 0, -1),
        b"stream": backend.raw.xrange,
        b"string": backend.raw.get,
    }
    return repr([(key, read.get(backend.raw.type(key), str)(key)) for key in stored_keys(backend, prefix)])


def plain_hashes():
    arguments, input = f'{{"to":"{MARKER}"}}'.encode(), f'{{"who":"{MARKER}"}}'.encode()
    return {
        "arguments": hashlib.sha256(arguments).hexdigest()[:16],
        "payload": hashlib.sha256(f'["{MARKER}"]'.encode()).hexdigest(),
        "submit": seals.digest_of("start", None, input)[:32],
        "question": seals.digest_of(f'{{"name":"answer","question":"question {MARKER}"}}'.encode())[:32],
        "echo": seals.digest_of("message", "start", input)[:12],
        "clear": MARKER,
    }


@pytest.mark.parametrize("encrypt", [True, False])
def test_no_key_and_no_export_holds_a_marker(connect, backend, tmp_path, encrypt):
    fence, seen = connect(secret="s", encrypt=encrypt), []
    run = fill(fence, look=lambda: seen.append(everything(backend, fence.prefix)))
    run.fork(1), fence.export("t", tmp_path / "t")
    text = "".join([*seen, everything(backend, fence.prefix), (tmp_path / "t").read_text()])
    found = {name for name, marker in plain_hashes().items() if marker in text}
    assert found == (set() if encrypt else {*plain_hashes()})
    read = repr(all_of(connect(secret="s")))
    for word in "event", "memo", "error", "paid", "no", "denial", "question", "signal", "reason", "bad", "child":
        assert f"{word} {MARKER}" in read
    assert not re.search("<encrypted>|<damaged>|hidden:", read) and fence.verify("t").ok


def opened(client, **options):
    return MemFence.from_url(client.url, prefix=client.prefix, **options)


def test_a_new_client_with_only_the_secret_encrypts_its_very_first_write(client, one_backend):
    with opened(client, secret="s", encrypt=True) as first:
        first.grant("t", "n", "x")
        head = first.head("t", "n")
    envelope = {"task_id": "t", "mem_ns": "e", "agent_id": "x", "mem_rev": 0, "payload": MARKER}
    for write in (
        lambda fence: fence.commit(head, MARKER, agent_id="x"),
        lambda fence: fence.update("t", "u", lambda old: MARKER, agent_id="x"),
        lambda fence: fence.apply(envelope),
        lambda fence: fence.submit("a", MARKER),
        lambda fence: fence.signal("t", "n", MARKER),
        lambda fence: fence.effect(pay, {"to": MARKER}, key="k"),
    ):
        for secret in None, "wrong":
            with opened(client, secret=secret) as fence, pytest.raises(ConfigError, match="secret"):
                write(fence)
        with opened(client, secret="s") as fence:
            write(fence)
    assert MARKER not in everything(one_backend, client.prefix)


def test_a_value_that_is_moved_or_changed_is_damaged(client, one_backend):
    app = App()
    app.role("a")(lambda step: step.input)
    with opened(client, secret="s", encrypt=True) as fence, Worker(app, fence):
        one, other = fence.submit("a", 1, task_id="t"), fence.submit("a", 2, task_id="t")
        other.result(30), fence.commit(fence.head("t", "n"), "text", agent_id="x")
        data = one_backend.key(fence, "data", "t")
        one_backend.raw.hset(data, f"result:{one.run_id}", one_backend.raw.hget(data, f"result:{other.run_id}"))
        one_backend.raw.hset(data, "1:n", one_backend.raw.hget(data, "1:n")[:-1])
        for read in one.result, lambda: fence.head("t", "n"):
            with pytest.raises(Damaged):
                read()
        assert [problem.kind for problem in fence.verify("t").problems] == ["changed_content"]


def test_after_a_rotation_every_effect_is_still_found(client, one_backend, tmp_path):
    paid.clear()
    with opened(client, secret="old", encrypt=True) as old, opened(client, secret=["new", "old"]) as both:
        old.effect(pay, {"to": "a"}, key="before")
        assert both.effect(pay, {"to": "a"}, key="before") == both.effect(pay, {"to": "b"}, key="during")
        with both.lock("t", "n", agent_id="x") as lock:
            lock.commit(lock.effect(pay, {"to": "b"}, key="during"))
        both.export("t", tmp_path / "t")
    with opened(client, secret="new") as new:
        new.effect(pay, {"to": "b"}, key="during")
        with pytest.raises(ConfigError, match=r"\[new, old\]"):
            new.effect(pay, {"to": "a"}, key="before")
    with MemFence.embedded(secret="new", encrypt=True) as other:
        other.restore(tmp_path / "t"), other.effect(pay, {"to": "b"}, key="during")
        assert other.verify("t").ok and paid == ["a", "b"]
        with MemFence.from_url(other.url, prefix="used", secret="new", encrypt=True) as used:
            used.grant("u", "n", "x")
            with pytest.raises(InvalidInput, match="created under another secret"):
                used.restore(tmp_path / "t")


def test_encryption_is_chosen_when_a_store_is_created(client, tmp_path):
    with pytest.raises(ConfigError, match="needs a secret"):
        opened(client, encrypt=True)
    with opened(client, secret="s") as plain, opened(client, secret="s", encrypt=True) as late:
        plain.grant("t", "n", "x"), plain.export("t", tmp_path / "t")
        with pytest.raises(ConfigError, match="created without encryption"):
            late.submit("a", MARKER)
    with MemFence.embedded(secret="s", encrypt=True) as other, pytest.raises(InvalidInput, match="is not encrypted"):
        other.restore(tmp_path / "t")


def test_a_doubt_is_settled_and_a_schedule_runs(client, one_backend):
    app = App()
    app.role("a")(lambda step: step.effect(tool(lambda: {}[MARKER], name="fails"), key="k"))
    app.schedule("often", "a", MARKER, every=0.05)
    with opened(client, secret="s", encrypt=True) as fence, Worker(app, fence):
        [doubt] = eventually(lambda: [effect for effect in fence.effects() if effect.state == "unknown"])
        for _ in range(2):
            fence.resolve(doubt.id, applied=True, result=MARKER, expect=doubt.version)
        status = eventually(lambda: next(fence.runs(state="done"), None))
        assert MARKER in doubt.error and fence.run(status.task_id, status.run_id).result() == MARKER
    assert MARKER not in everything(one_backend, client.prefix)
