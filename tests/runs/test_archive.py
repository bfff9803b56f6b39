"""A task expires only once its export is in the archive."""

import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest
from full_task import MARKER, all_of, fill, pay
from harness import eventually, stored_keys

from memfence_redis import InvalidInput, MemFence, Unavailable
from memfence_redis._runs import archiving, sweep
from memfence_redis._store import files


def write(fence, value, task_id="t"):
    fence.append(task_id, "n", [value], agent_id="x")


def expire(fence, task_id="t"):
    fence.expire(task_id, 0), fence.sweep()


def sharing(client, **options):
    return MemFence.from_url(client.url, prefix=client.prefix, **options)


def test_an_expired_task_is_in_the_archive_with_its_history(connect, tmp_path):
    fence = connect(archive=tmp_path / "archive")
    fill(fence)
    before = all_of(fence)
    expire(fence)
    [export] = eventually(lambda: not list(fence.tasks()) and fence.archived("t"))
    assert fence.restore(export) == "t" and all_of(fence) == before
    write(fence, "later"), expire(fence)
    eventually(lambda: not list(fence.tasks()))
    assert len(fence.archived("t")) == 2 and fence.archived("t")[0] == export
    assert fence.delete("t") and not fence.delete("t") and list((tmp_path / "archive").iterdir()) == []


def test_retention_archives_in_the_background_whatever_the_id(client, tmp_path):
    ids = ["../up", "A", "a", "é" * 200, "a::b*[c]"]
    with sharing(client, archive=tmp_path, retention=0.05) as fence:
        for task_id in ids:
            write(fence, task_id, task_id)
        eventually(lambda: not list(fence.tasks()))
    assert [client.items(client.restore(*client.archived(task_id)), "n") for task_id in ids] == [[each] for each in ids]
    assert len(list(tmp_path.glob("*/*.jsonl"))) == len(ids)


def test_a_client_without_an_archive_uses_the_store_s_or_expires_nothing(client, tmp_path):
    write(client, 1)  # before the store had one
    with sharing(client, archive=tmp_path / "archive") as fence:
        fence.head("t", "n")
    (tmp_path / "archive").rmdir()  # as on another machine
    expire(client)
    assert client.items("t", "n") == [1] and not (tmp_path / "archive").exists()
    (tmp_path / "archive").mkdir()
    client.sweep()
    assert eventually(lambda: not list(client.tasks())) and len(client.archived("t")) == 1
    shutil.move(tmp_path / "archive", tmp_path / "away")
    with pytest.raises(Unavailable, match="not a folder here"):
        client.delete("t")


def test_a_full_archive_loses_nothing(client, tmp_path, monkeypatch):
    def full(source, target):
        target.write(source.read(10))
        raise OSError(28, "No space left on device")

    with sharing(client, archive=tmp_path) as fence:
        write(fence, 1)
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copyfileobj", full)
            expire(fence)
            assert fence.items("t", "n") == [1] and fence.archived("t") == []
        fence.sweep()
        assert eventually(lambda: not list(fence.tasks())) and len(list(tmp_path.glob("*/*"))) == 1


DIES = """
import os, sys
from memfence_redis import MemFence
from memfence_redis._store import files
setattr(files if sys.argv[3] == "_sync" else files.Archive, sys.argv[3], lambda *_, real=files.Archive.add: (
    sys.argv[3] == "add" and real(*_), os._exit(3)))
MemFence.from_url(sys.argv[1], prefix=sys.argv[2]).sweep()
"""


@pytest.mark.parametrize("when", ["_sync", "add"], ids=["half written", "written"])
def test_a_worker_that_dies_leaves_it_to_the_next(client, tmp_path, when):
    with sharing(client, archive=tmp_path) as fence:
        write(fence, 1)
    with sharing(client) as fence:
        only_when_swept(fence)
        fence.expire("t", 0)
    assert subprocess.run([sys.executable, "-c", DIES, client.url, client.prefix, when], check=False).returncode == 3
    assert client.items("t", "n") == [1] and len(list(tmp_path.glob("*/*"))) == 1
    client.sweep()
    eventually(lambda: not list(client.tasks()))
    assert [path.suffix for path in tmp_path.glob("*/*")] == [".jsonl"]


def only_when_swept(fence):
    fence._engine.background.sweep_within = lambda seconds: None


def test_a_sweep_does_not_race_its_own_background(client, tmp_path):
    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence), write(fence, 1), expire(fence)
        assert len(fence.archived("t")) == 1 and not fence._engine.background._archiver()._thread


def test_tasks_are_uploaded_side_by_side_and_one_that_fails_holds_up_no_other(client, tmp_path, monkeypatch):
    add, ids = files.Archive.add, {"a", "b", "bad"}
    together, first = threading.Barrier(3), ids.copy()

    def slow(archive, task_id, *rest):
        if task_id in first:
            first.remove(task_id), together.wait(30)
        if task_id == "bad":
            raise KeyError("damaged")
        add(archive, task_id, *rest)

    monkeypatch.setattr(files.Archive, "add", slow)
    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence)
        for task_id in ids:
            write(fence, 1, task_id), fence.expire(task_id, 0)
        fence.sweep()
        assert list(fence.tasks()) == ["bad"] and len(list(tmp_path.glob("*/*"))) == 2


class Died(BaseException):
    pass


def test_an_upload_that_comes_after_a_delete_goes_even_if_its_worker_dies(client, one_backend, tmp_path, monkeypatch):
    add = files.Archive.add

    def late(*given):
        client.delete("t"), add(*given)
        raise Died

    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence), write(fence, 1)
        with monkeypatch.context() as patch, pytest.raises(Died):
            patch.setattr(files.Archive, "add", late)
            expire(fence)
        assert len(fence.archived("t")) == 1
        write(fence, "a new task"), expire(fence), fence.sweep()
        [export] = fence.archived("t")
        assert fence.items(fence.restore(export), "n") == ["a new task"]
        key = one_backend.key(fence, "data", "t").replace("data:t", "archiving")
        [marker] = filter(None, one_backend.raw.zrange(key, 0, -1))
        one_backend.raw.zadd(key, {marker: 1}), fence.sweep()  # its time has come
        assert one_backend.raw.zrange(key, 0, -1) == [b""] and fence.archived("t") == [export]


def test_a_second_upload_of_a_task_that_was_archived_and_then_deleted_goes(client, tmp_path, monkeypatch):
    add = files.Archive.add

    def overtaken(*given):
        monkeypatch.undo(), client.sweep()
        assert not list(client.tasks()) and client.delete("t")
        add(*given)

    monkeypatch.setattr(files.Archive, "add", overtaken)
    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence), write(fence, 1), expire(fence)
    assert list(tmp_path.iterdir()) == []


def pay_and_expire(fence, *keys, keep=None):
    with fence.lock("t", "m", agent_id="x", lease=0.2) as lock:
        for key in keys:
            lock.effect(pay, {"to": MARKER}, key=key, keep=keep)
    fence.expire("t", 0)
    eventually(lambda: fence.sweep() or not list(fence.tasks()))


@pytest.mark.parametrize("before", ["reading", "save"])
def test_an_erasure_that_meets_a_delete_brings_no_export_back(client, tmp_path, monkeypatch, before):
    def overtaken(*given):
        monkeypatch.undo(), fence.delete("t")
        folder.mkdir()  # an object store needs none
        return getattr(files, before)(*given)

    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence), pay_and_expire(fence, "k")
        [folder] = tmp_path.iterdir()
        monkeypatch.setattr(files, before, overtaken)
        assert fence.erase_effect(pay, "k") and fence.archived("t") == []
        pay_and_expire(fence, "of a new task")
        assert fence.erase_effect(pay, "of a new task") and len(fence.archived("t")) == 1


def test_the_archive_holds_no_values_that_an_erasure_could_lose_track_of(client, tmp_path):
    with sharing(client, archive=tmp_path) as fence:
        pay_and_expire(fence, "k", keep=3600)
        assert [MARKER in path.read_text() for path in tmp_path.glob("*/*")] == [False]
        assert fence.restore(*fence.archived("t")) == "t"
        assert fence.effect(pay, {"to": MARKER}, key="k") == f"paid {MARKER}"


def test_two_erasures_at_once_both_reach_the_archive(client, tmp_path, monkeypatch):
    save = files.save
    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence)
        pay_and_expire(fence, "one", "other")
        monkeypatch.setattr(
            files, "save", lambda *given: (monkeypatch.undo(), fence.erase_effect(pay, "other"), save(*given))
        )
        fence.erase_effect(pay, "one")
    assert [MARKER in path.read_text() for path in tmp_path.glob("*/*")] == [False]


@pytest.mark.parametrize("meanwhile", ["write", "delete", "erase"])
def test_what_happens_during_the_export_holds(client, tmp_path, monkeypatch, meanwhile):
    add = files.Archive.add
    act = {
        "write": lambda: write(client, 2),
        "delete": lambda: client.delete("t"),
        "erase": lambda: client.erase_effect(pay, "k"),
    }
    monkeypatch.setattr(files.Archive, "add", lambda *given: (act.pop(meanwhile, list)(), add(*given)))
    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence)
        write(fence, 1)
        with fence.lock("t", "m", agent_id="x", lease=0.2) as lock:
            lock.effect(pay, {"to": MARKER}, key="k")
        fence.expire("t", 0)
        eventually(lambda: fence.sweep() or meanwhile not in act)
    assert client.items("t", "n") == ([1, 2] if meanwhile == "write" else [])
    assert [MARKER in path.read_text() for path in tmp_path.glob("*/*")] == ([False] if meanwhile == "erase" else [])


@pytest.mark.parametrize("has_changed", [False, True])
def test_an_erasure_during_an_upload_that_is_never_checked_holds(client, tmp_path, monkeypatch, has_changed):
    add = files.Archive.add

    def dies(*given):
        monkeypatch.undo(), client.erase_effect(pay, "k"), add(*given)
        if has_changed:
            write(client, 1), client.expire("t", 0)
        raise OSError("as if its process had died")

    monkeypatch.setattr(files.Archive, "add", dies)
    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence), pay_and_expire(fence, "k")
    assert [MARKER in path.read_text() for path in tmp_path.glob("*/*")] == [False] * (1 + has_changed)


def test_closing_finishes_the_uploads_that_have_begun_and_starts_no_more(client, tmp_path, monkeypatch):
    add, begun = files.Archive.add, threading.Event()

    def slow(*given):
        begun.set()
        eventually(lambda: not archiver._thread)
        add(*given)

    monkeypatch.setattr(archiving, "_AT_ONCE", 1), monkeypatch.setattr(files.Archive, "add", slow)
    with sharing(client, archive=tmp_path) as fence:
        only_when_swept(fence)
        for number in range(20):
            fence.append(str(number), "n", [1], agent_id="x"), fence.expire(str(number), 0)
        while fence._engine.blocking.run(sweep.sweep_once(fence._store, archives_itself=True)) == 0:
            pass
        (archiver := fence._engine.background._archiver()).run_within(0)
        assert begun.wait(30)
        thread = archiver._thread
    thread.join(30)
    assert (len(list(client.tasks())), len(list(tmp_path.glob("*/*")))) == (19, 1)


def test_an_erasure_reaches_the_archive(client, tmp_path):
    with sharing(client, archive=tmp_path, secret="s") as fence:
        for task_id in "t", "borrower":
            with fence.lock(task_id, "m", agent_id="x", lease=0.2) as lock:
                lock.effect(pay, {"to": MARKER}, key="k")
            fence.expire(task_id, 0)
        eventually(lambda: fence.sweep() or not list(fence.tasks()))
        assert sorted(MARKER in path.read_text() for path in tmp_path.glob("*/*")) == [False, True]
        assert fence.erase_effect(pay, "k") and not any(MARKER in path.read_text() for path in tmp_path.glob("*/*"))
        assert fence.restore(*fence.archived("t")) == "t"


def test_a_credential_in_the_url_is_refused():
    with pytest.raises(InvalidInput, match="credential") as refused:
        MemFence.from_url("redis://127.0.0.1:1", archive="sftp://ada:hunter2@host/tasks")
    assert "hunter2" not in str(refused.value)


def test_an_s3_server_that_is_down_at_first(client, one_backend, tmp_path, memfence):
    pytest.importorskip("s3fs")
    if not (rclone := shutil.which("rclone")):
        (pytest.fail if os.environ.get("MEMFENCE_REQUIRE_SERVERS") else pytest.skip)("needs rclone, which serves S3")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (tmp_path / "s3" / "bucket").mkdir(parents=True)
    env = {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "password"}
    env |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    env["FSSPEC_S3"] = '{"config_kwargs": {"retries": {"total_max_attempts": 1}}}'
    with sharing(client, archive="s3://bucket/tasks") as fence:
        only_when_swept(fence)
        write(fence, 1), fence.expire("t", 0)
    assert "archive_failed" in memfence("sweep", extra_env=env).stderr and client.items("t", "n") == [1]
    command = [
        rclone,
        "serve",
        "s3",
        "--addr",
        address,
        "--auth-key",
        "tester,password",
        "--config",
        "",
        tmp_path / "s3",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Starting s3 server" in line for line in server.stderr)
            memfence("sweep", extra_env=env)
            assert not [key for key in stored_keys(one_backend, client.prefix) if key.endswith(":t")]
            [stored] = (tmp_path / "s3").rglob("*.jsonl")
            url = f"s3://{stored.relative_to(tmp_path / 's3')}"
            assert url in "".join(memfence("show", "t", extra_env=env).stdout.split())
            assert memfence("restore", url, extra_env=env).returncode == 0 and client.items("t", "n") == [1]
            assert memfence("delete", "t", "--yes", extra_env=env).returncode == 0 and not stored.exists()
        finally:
            server.kill()
