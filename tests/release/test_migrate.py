"""`memfence migrate` itself. test_dumps.py shows that what it makes is whole, and that its work finishes."""

import contextlib
import json
import subprocess
import sys
import uuid

import dumps
import pytest
from harness import stored_keys

from memfence_redis import App, ConfigError, MemFence, Worker
from memfence_redis._operator.migration import migrate_store
from memfence_redis._store.migration import changes, passes


class Killed(BaseException):
    pass


@pytest.fixture
def old(monkeypatch):
    """Restores a dump, the same each time, and gives a client of it."""
    prefix, now = f"test:{uuid.uuid4().hex[:12]}", []

    @contextlib.contextmanager
    def restored(backend, name="mixed_2", **options):
        now.append(dumps._now(backend.raw))
        monkeypatch.setattr(dumps, "_now", lambda raw: now[0])
        with (
            dumps.restored(backend.raw, dumps.read(name), prefix, **options),
            MemFence.from_url(backend.url, prefix=prefix) as fence,
        ):
            yield fence

    return restored


def migrate(fence):
    return migrate_store(fence, lambda *progress: None)


def hashes(backend, fence):
    """All but the offers and the receipts, which go by the clock."""
    keys = [key for key in stored_keys(backend, fence.prefix) if backend.raw.type(key) == b"hash"]
    found = {key: backend.raw.hgetall(key) for key in keys if not key.endswith(":receipts")}
    fields = {(key, name): raw for key in found for name, raw in found[key].items() if not name.endswith(b":offer")}
    return {place: json.loads(raw) if raw[:1] + raw[-1:] == b"{}" else raw for place, raw in fields.items()}


def command(fence, *words):
    line = [sys.executable, "-m", "memfence_redis", *words, "--url", fence.url, "--prefix", fence.prefix]
    return subprocess.run(line, capture_output=True, text=True, timeout=100)


def after_each_write(monkeypatch, action):
    """`action` is given the call's arguments, and may return an operation to run next."""
    rewrite = changes.REWRITE

    def watched(*arguments):
        reply = yield from rewrite(*arguments)
        yield from action(*arguments) or ()
        return reply

    monkeypatch.setattr(changes, "REWRITE", watched)


@pytest.mark.parametrize(
    ("server", "name"),
    [
        ("real", "0.2"),
        ("cluster", "mixed_2"),
        *(pytest.param("cluster", name, marks=pytest.mark.wide) for name in ("0.1", "0.2", "mixed_1")),
    ],
)
def test_killed_after_every_write_it_ends_as_if_it_never_was(old, backends, monkeypatch, server, name):
    backend = backends(server)
    with old(backend, name) as fence:
        migrate(fence)
        whole = hashes(backend, fence)

    seen = set()

    def kill_the_first_time(store, target, args):
        if repr((target, args)) not in seen:
            seen.add(repr((target, args)))
            raise Killed

    after_each_write(monkeypatch, kill_the_first_time)
    monkeypatch.setattr(changes, "_FIELDS_A_CALL", 8)  # so that it is also killed within one record's change
    with old(backend, name) as fence:
        while True:
            with contextlib.suppress(Killed):
                migrate(fence)
                break
            with pytest.raises(ConfigError, match=r"only partly migrated.*`memfence migrate`"):
                fence._engine.blocking.run(fence._store.adopt(create=True))
        assert len(seen) > 20 and hashes(backend, fence) == whole


def test_a_write_that_is_sent_twice_counts_once(old, one_backend, monkeypatch):
    with old(one_backend) as fence:
        migrate(fence)
        whole = hashes(one_backend, fence)
    after_each_write(monkeypatch, changes.REWRITE)
    with old(one_backend) as fence:
        migrate(fence)
        assert hashes(one_backend, fence) == whole


def test_one_that_is_paused_while_another_finishes_changes_nothing(old, one_backend, monkeypatch):
    store, finished = changes.Change.store, []

    def overtaken(*arguments):
        monkeypatch.setattr(changes.Change, "store", store)
        migrate(fence)
        for run in list(fence.runs()):
            fence.run(run.task_id, run.run_id).cancel()
        finished.append(hashes(one_backend, fence))
        return store(*arguments)

    monkeypatch.setattr(changes.Change, "store", overtaken)
    with old(one_backend) as fence:
        migrate(fence)
        assert [hashes(one_backend, fence)] == finished and list(fence.tasks())


def test_until_then_every_way_in_names_the_command(old, one_backend):
    app = App()
    app.role("a")(print)
    with old(one_backend) as fence:
        before = hashes(one_backend, fence)
        for use in lambda: fence.head("t", "n"), lambda: fence.submit("a"), fence.queues, Worker(app, fence).__enter__:
            with pytest.raises(ConfigError, match="run `memfence migrate`"):
                use()
        assert "memfence migrate" in command(fence, "doctor").stdout
        assert hashes(one_backend, fence) == before

        first, second = command(fence, "migrate"), command(fence, "migrate", "--json")
        assert "Migrated the store to format 3" in first.stdout and "Migrating: " in first.stderr
        assert json.loads(second.stdout) == {"format": 3, "was": 3, "changed": 0, "unreadable": 0}


def test_again_takes_in_what_an_earlier_release_has_written_since(old, one_backend):
    with old(one_backend) as fence:
        migrate(fence)
        whole, manifest = hashes(one_backend, fence), one_backend.raw.get(f"{fence.prefix}:manifest")
    with old(one_backend) as fence:
        one_backend.raw.set(f"{fence.prefix}:manifest", manifest)
        assert not migrate(fence).changed
        migrate_store(fence, lambda *progress: None, again=True)
        assert hashes(one_backend, fence) == whole
        assert "format 3 already" in command(fence, "migrate", "--again").stdout


@pytest.mark.parametrize("waiters", [{}, {"waiters": {"step:1:a:first": True}}], ids=["released", "others cancelled"])
def test_a_waiter_that_0_2_had_forgotten_is_not_kept_waiting(old, one_backend, waiters):
    with old(one_backend, "0.2") as fence:
        found = hashes(one_backend, fence)
        key, field = next(place for place, raw in found.items() if ":effect:" in place[0] and "crowded" in str(raw))
        effect = found[key, field]
        effect = {name: effect[name] for name in effect.keys() - {"waiters", "conflicts", "admitted", "admitted_round"}}
        one_backend.raw.delete(key)
        one_backend.raw.hset(key, field, json.dumps(effect | waiters | {"round": 9}))
        one_backend.raw.hset(key, "waiter:step:1:a:last", json.dumps({"round": 9, "conflict": True}))
        migrate(fence)
        left = [json.loads(raw) for name, raw in one_backend.raw.hgetall(key).items() if name.startswith(b"waiter:")]
        assert {each["step"]: each["round"] for each in left} == dict.fromkeys(waiters.get("waiters", ()), 1)


def test_it_refuses_beside_a_live_worker(old, one_backend, monkeypatch):
    monkeypatch.setattr(passes, "_LISTED_FOR", 0)
    with old(one_backend, "0.1", ago=-60) as fence:
        before = hashes(one_backend, fence), one_backend.raw.get(f"{fence.prefix}:manifest")
        with pytest.raises(ConfigError, match="Workers are still using the store"):
            migrate(fence)
        assert (hashes(one_backend, fence), one_backend.raw.get(f"{fence.prefix}:manifest")) == before


def test_a_damaged_record_holds_up_no_other(old, one_backend):
    with old(one_backend) as fence:
        key, field = next(place for place in hashes(one_backend, fence) if place[1].startswith(b"step:"))
        one_backend.raw.hset(key, field, "{}")
        assert migrate(fence).unreadable == 1 and one_backend.raw.hget(key, field) == b"{}"


def test_a_full_server_can_be_migrated(old, backends):
    backend = backends("real")
    with old(backend) as fence:
        backend.raw.config_set("maxmemory", 1)
        try:
            assert migrate(fence).changed
        finally:
            backend.raw.config_set("maxmemory", 0)


def test_a_wrong_prefix_is_not_taken_for_a_new_store(client):
    with pytest.raises(ConfigError, match="There is no store"):
        migrate(client)
