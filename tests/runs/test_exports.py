"""Exporting a task, and restoring it elsewhere."""

import contextlib
import json
import os
import threading
import tracemalloc
import uuid

import pytest
from full_task import MARKER, RESULT, all_of, app, fill, paid, pay
from harness import eventually, leaked_keys, stored_keys

from memfence_redis import InvalidInput, MemFence, Unavailable, Worker
from memfence_redis._runs import exports


@contextlib.contextmanager
def elsewhere(backend, **options):
    prefix = f"test:{uuid.uuid4().hex[:12]}"
    with MemFence.from_url(backend.url, prefix=prefix, **options) as fence:
        yield fence
    assert leaked_keys(backend, prefix) == []


@pytest.mark.parametrize("options", [{}, {"secret": "s", "encrypt": True}], ids=["plain", "encrypted"])
def test_a_restored_task_is_the_same_and_goes_on(connect, backend, tmp_path, options):
    fence, path = connect(**options), tmp_path / "t.jsonl"
    run = fill(fence)
    fence.export("t", path)
    assert (MARKER in path.read_text()) != bool(options) and all(map(json.loads, path.read_text().split("\n")[:-1]))
    with elsewhere(backend, partitions=3, secret=options.get("secret")) as other:
        assert other.restore(path) == "t" and all_of(other) == all_of(fence) and other.verify("t").ok
        assert [status.run_id for status in other.runs(state="done")] == [run.run_id] and list(other.tasks()) == ["t"]
        assert [queue.dead for queue in other.queues() if queue.role == "branch"] == [1]
        assert other.effect(pay, {"to": MARKER}, key="invoice") == f"paid {MARKER}"
        with Worker(app, other):
            again = other.submit("start", {"who": MARKER}, task_id="t", key="first")
            assert again.result(30) == RESULT == again.fork(list(again.history())[-1].step_id).result(30)
            other.commit(other.head("t", "mended"), True, agent_id="x")
            assert again.retry() == 1 and eventually(lambda: not other.steps("t"))
        with pytest.raises(InvalidInput, match="already a task"):
            other.restore(path)
    assert paid == [MARKER, MARKER]


def test_the_asyncio_client_restores_into_the_store_that_it_came_from(fence, tmp_path):
    fence.commit(fence.head("t", "n"), {"a": 1}, agent_id="x")
    fence.export("t", tmp_path / "t.jsonl"), fence.delete("t")
    assert fence.head(fence.restore(tmp_path / "t.jsonl"), "n").payload == {"a": 1}


@pytest.fixture
def exported(client, tmp_path):
    with MemFence.from_url(client.url, prefix=client.prefix, secret="s") as fence:
        fence.commit(fence.head("t", "n"), {"café": "Zoë"}, agent_id="x")
        fence.export("t", tmp_path / "t.jsonl")
    return tmp_path / "t.jsonl"


@pytest.mark.parametrize(
    ("change", "secret", "message"),
    [
        (lambda text: text[:-30], "s", "cut short"),
        (lambda text: "".join(text.splitlines(True)[:-1]), "s", "cut short"),
        (lambda text: text + text, "s", "has been changed"),
        (lambda text: text.replace("Zoë", "Eve"), "s", "has been changed"),
        (lambda text: text.replace('"task_id":"t"', '"task_id":"u"'), "s", "has been changed"),
        (lambda text: text.replace('"memfence_export":1', '"memfence_export":2'), "s", "later release"),
        (lambda text: "", "s", "not an export"),
        (lambda text: "[1]\n", "s", "not an export"),
        (str, "another", "secret that this client lacks"),
        (str, None, "secret that this client lacks"),
    ],
)
def test_a_file_that_is_not_as_it_was_signed_is_refused(exported, one_backend, change, secret, message):
    exported.write_text(change(exported.read_text("utf-8")), "utf-8")
    with elsewhere(one_backend, secret=secret) as other, pytest.raises(InvalidInput, match=message):
        try:
            other.restore(exported)
        finally:
            assert stored_keys(one_backend, other.prefix) == []


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_file_that_an_editor_has_saved_again_is_restored(exported, one_backend, encoding, newline):
    exported.write_text(exported.read_text("utf-8") + "\n", encoding, newline=newline)
    with elsewhere(one_backend, secret=["new", "s"]) as other:
        assert other.head(other.restore(exported), "n").payload == {"café": "Zoë"}


def test_what_cannot_be_exported_is_refused_and_leaves_no_file(client, tmp_path):
    client.submit("nobody", task_id="busy"), client.grant("idle", "n", "x")
    for message, (task_id, path) in {
        "no task": ("missing", tmp_path / "t"),
        "unfinished": ("busy", tmp_path / "t"),
        "is a folder": ("idle", tmp_path),
        "No such file": ("idle", tmp_path / "missing" / "t"),
        "neither a path": ("idle", None),
    }.items():
        with pytest.raises(InvalidInput, match=message):
            client.export(task_id, path)
    with pytest.raises(InvalidInput, match="No such file"):
        client.restore(tmp_path / "t")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes")
def test_a_pipe_and_a_link_are_written_through(client, one_backend, tmp_path):
    client.append("t", "n", [1], agent_id="x")
    os.mkfifo(pipe := tmp_path / "pipe"), (tmp_path / "link").symlink_to("file")
    client.export("t", tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").is_file()
    with elsewhere(one_backend) as other:
        threading.Thread(target=client.export, args=("t", pipe), daemon=True).start()
        assert other.items(other.restore(pipe), "n") == [1] and pipe.is_fifo()


def test_nobody_holds_the_lock_of_a_restored_task(client, one_backend, tmp_path):
    with client.lock("t", "n", agent_id="x") as held, elsewhere(one_backend) as other:
        held.commit(1), client.export("t", tmp_path / "t")
        with other.lock(other.restore(tmp_path / "t"), "n", agent_id="x", wait=0) as lock:
            assert lock.token > held.token


@pytest.mark.parametrize("writes", [1, 3])
def test_a_write_during_an_export_is_in_it_or_fails_it(client, one_backend, tmp_path, monkeypatch, writes):
    write_hash, left = exports._write_hash, list(range(writes))

    def disturbed(store, task_id, name, writer):
        if name == "data" and left:
            client.append("t", "n", [left.pop()], agent_id="x")
        return write_hash(store, task_id, name, writer)

    monkeypatch.setattr(exports, "_write_hash", disturbed)
    client.append("t", "n", ["first"], agent_id="x")
    with pytest.raises(Unavailable, match="kept changing") if writes == 3 else elsewhere(one_backend) as other:
        client.export("t", tmp_path / "t")
        assert other.items(other.restore(tmp_path / "t"), "n") == ["first", 0] and other.verify("t").ok


def test_damage_is_exported_as_it_is(client, one_backend, tmp_path):
    client.commit(client.head("t", "n"), 1, agent_id="x")
    damage = {b"1:n": b"\xff\n" * 70, b"\xfe": b"a\rb", b"event:r:1": b"\xff\n{", b"signal:1:x": b""}
    one_backend.raw.hset(one_backend.key(client, "data", "t"), mapping=damage)
    client.export("t", tmp_path / "t")
    with elsewhere(one_backend) as other:
        assert one_backend.raw.hgetall(one_backend.key(other, "data", other.restore(tmp_path / "t"))) == damage


@pytest.mark.parametrize("revisions", [300, pytest.param(100_000, marks=[pytest.mark.wide, pytest.mark.timeout(600)])])
def test_a_long_task_takes_the_memory_of_a_short_one(client, one_backend, tmp_path, revisions):
    head = client.head("t", "n")
    for number in range(revisions):
        head = client.commit(head, [number, "x" * (1000 if revisions > 300 else 100_000)], agent_id="x")
    with elsewhere(one_backend) as other:
        tracemalloc.start()
        try:
            client.export("t", tmp_path / "t"), other.restore(tmp_path / "t")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert other.head("t", "n") == head and peak < 12 * 2**20 < (tmp_path / "t").stat().st_size / 2
