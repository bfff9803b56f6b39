"""Schedules in Redis. A downtime is made by declaring one in the past, so that no test waits for it."""

import contextlib
import subprocess
import sys
import textwrap
from datetime import datetime

import pytest
from harness import eventually
from pydantic import BaseModel

from memfence_redis import App, InvalidInput, MemFence, NoRetry, Step, Unavailable, Worker, tool
from memfence_redis._embedded.server import Server
from memfence_redis._operator.schedules import forget, schedules
from memfence_redis._redis.requests import Call
from memfence_redis._runs import schedules as ops
from memfence_redis._store import reads
from memfence_redis._store.seals import timestamp
from memfence_redis._util import log
from memfence_redis.models import Limits

DECADE = 10 * 365 * 86400  # its latest instant is long past, and its next far off
MS = 1000


def app_with(name="s", input=None, handler=lambda step: step.input, **timing):
    app = App()
    app.role("a", attempts=1)(handler)
    app.schedule(name, "a", input, **timing or {"every": DECADE})
    return app


class ByHand:
    """What a worker's loop does for one schedule, a call at a time."""

    def __init__(self, fence, app=None):
        (self.schedule,) = (app or app_with())._schedules.values()
        self.store, self.run = fence._store, fence._engine.blocking.run

    def now(self):
        return self.run(ops.clock(self.store, self.schedule.name, None))

    def declare(self, at):
        return self.run(ops.declare(self.store, self.schedule, at, None))

    def firing(self, instant):
        """As if that instant were the latest, with the real time for the rest."""
        op = ops.fire(self.store, self.schedule, instant, self.now())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.schedule.timing, "latest", lambda due, now: due)
            patch.setattr(ops, "_LEEWAY_MS", 600 * MS)
            return (yield from op)

    def fire(self, instant):
        return self.run(self.firing(instant))


def instants(fence):
    return sorted(run.task_id.partition(":")[2].rpartition(":")[0] for run in fence.runs())


def decade(number):
    return number * DECADE * MS


def latest_decade(fence):
    return ByHand(fence).now() // decade(1) * decade(1)


@pytest.fixture
def plain(backend, prefix):
    with MemFence.from_url(backend.url, prefix=prefix) as fence:
        yield fence


@pytest.fixture
def events(monkeypatch):
    heard = []
    monkeypatch.setattr(log, "listeners", [lambda event, fields: heard.append(event)])
    return heard


def test_each_instant_starts_one_run_however_many_workers_declare_it(plain):
    ran = []
    app = app_with(handler=lambda step: ran.append(step.task_id), every=0.05)
    with Worker(app, plain), Worker(app, plain), Worker(app, plain):
        eventually(lambda: len(ran) >= 4)
    started = instants(plain)
    assert len(set(ran)) == len(ran) and len(set(started)) == len(started) >= 4
    assert all(datetime.fromisoformat(instant).microsecond % 50_000 == 0 for instant in started)


def test_a_worker_may_die_after_any_call(plain):
    dying, other = ByHand(plain), ByHand(plain)
    dying.declare(0)
    for calls in range(3):
        op, reply = dying.firing(decade(calls + 1)), None
        with contextlib.suppress(StopIteration):
            for _ in range(calls):
                request = op.send(reply)
                reply = plain._engine.blocking.call(request) if isinstance(request, Call) else None
        op.close()
        other.fire(decade(calls + 1))
        (run,) = plain.runs(state="running")
        plain.run(run.task_id, run.run_id).cancel()
    assert instants(plain) == [timestamp(decade(number)) for number in (1, 2, 3)]


def test_an_instant_is_not_started_again_once_its_task_has_gone(plain):
    first, late = ByHand(plain), ByHand(plain)
    first.declare(0)
    first.fire(decade(1))
    assert plain.delete(next(plain.tasks()))
    assert late.fire(decade(1)) == late.declare(0) == decade(2) and instants(plain) == []
    late.fire(decade(2))  # the deleted run is not running
    assert instants(plain) == [timestamp(decade(2))]


def test_retention_takes_the_runs_and_leaves_the_schedule(client):
    ByHand(client).declare(0)
    with MemFence.from_url(client.url, prefix=client.prefix, retention=0.01) as fence:
        with Worker(app_with(), fence, lease=0.2):
            eventually(lambda: schedules(fence)[0].task_id and not list(fence.tasks()))
        assert ByHand(fence).declare(0) == latest_decade(fence) + decade(1)


def test_an_instant_is_skipped_while_the_last_run_is_running_and_is_not_made_up(client, events):
    hand = ByHand(client)
    hand.declare(0)
    hand.fire(decade(1)), hand.fire(decade(2))
    (status,) = schedules(client)
    assert status[:6] == ("s", "a", "every 315360000 s", *(timestamp(decade(number)) for number in (2, 3, 1)))
    assert client.run(status.task_id, status.run_id).cancel()
    hand.fire(decade(2)), hand.fire(decade(3))
    assert instants(client) == [timestamp(decade(1)), timestamp(decade(3))]
    assert [event for event in events if "schedule" in event] == [
        f"schedule_{what}" for what in ("started", "skipped", "started")
    ]


@pytest.mark.parametrize("state", ["failed", "blocked"])
def test_a_run_that_is_stuck_does_not_end_the_schedule(client, state):
    def handler(step):
        if state == "failed":
            raise NoRetry("a bad night")
        step.effect(tool(dict, name="send", policy="ask"))

    with Worker(app_with(handler=handler, every=0.02), client):
        eventually(lambda: len(list(client.runs(state=state))) >= 2)


@pytest.mark.parametrize("timing", [{"every": DECADE}, {"cron": "0 3 29 2 *", "tz": "Europe/Berlin"}])
def test_after_a_downtime_only_the_latest_instant_is_made_up(client, timing):
    hand = ByHand(client, app_with(input="late", **timing))
    hand.declare(0)
    with Worker(app_with(input="late", **timing), client):
        status = eventually(lambda: [each for each in schedules(client) if each.task_id])[0]
        assert client.run(status.task_id, status.run_id).result(30) == "late"
    made_up = int(datetime.fromisoformat(status.started).timestamp() * MS)
    assert instants(client) == [status.last] and made_up <= hand.now() < hand.schedule.timing.after(made_up)
    assert status.next == timestamp(hand.schedule.timing.after(made_up))


@pytest.mark.parametrize("edit", [None, {"input": "other"}, {"every": DECADE / 2}, {"cron": "0 3 * * *"}])
def test_a_new_or_edited_schedule_makes_nothing_up(client, edit):
    if edit:
        assert ByHand(client).declare(0) == decade(1)
    hand = ByHand(client, app_with(**edit or {}))
    now = hand.now()
    assert hand.declare(now) > now
    if edit:
        assert ByHand(client).declare(now) > now  # nor does going back to the first version


def test_two_versions_in_a_deploy_share_their_instants(client):
    old, new = ByHand(client, app_with(input="old")), ByHand(client, app_with(input="new"))
    old.declare(0), new.declare(new.now())
    for hand in old, new:
        assert hand.fire(latest_decade(client)) == latest_decade(client) + decade(1)
    assert len(instants(client)) == 1


def test_the_record_shows_the_newest_version_until_nobody_keeps_it(client):
    old, new = ByHand(client), ByHand(client, app_with(every=1))
    old.declare(0), new.declare(new.now())
    old.fire(decade(1))
    assert schedules(client)[0].timing == "every 1 s" and len(instants(client)) == 1

    ByHand(client, app_with(every=2)).declare(new.now() - 120 * MS)  # a trial, whose worker has gone
    assert old.fire(old.fire(decade(2))) == decade(3)
    assert schedules(client)[0][2:4] == ("every 315360000 s", timestamp(decade(2)))


def test_the_server_refuses_an_instant_that_is_early_or_stale(client):
    hand = ByHand(client)
    hand.declare(0)
    coming = latest_decade(client) + decade(1)
    for instant in coming, decade(1):  # its caller's clock says that it is just now
        assert hand.run(ops.fire(hand.store, hand.schedule, instant, instant)) == instant
    assert instants(client) == [] and schedules(client)[0].last is None


def test_a_removed_schedule_starts_nothing_and_can_be_forgotten(client):
    ByHand(client).declare(0)
    with Worker(app_with("other", every=0.02), client):
        eventually(lambda: len(list(client.runs())) >= 2)
    assert all(task_id.startswith("other:") for task_id in client.tasks())
    assert schedules(client)[1][3:5] == (None, timestamp(decade(1)))
    forget(client, "s")
    assert [status.name for status in schedules(client)] == ["other"]


def test_forgetting_a_live_schedule_neither_ends_it_nor_repeats_an_instant(client):
    hand = ByHand(client)
    hand.declare(0), hand.fire(decade(1))
    forget(client, "s")
    assert hand.fire(hand.fire(decade(1))) == decade(2)
    assert [run.steps for run in client.runs()] == [1] and schedules(client)[0].started == timestamp(decade(1))


def test_a_damaged_record_holds_up_no_other(client, one_backend, events):
    app = app_with("damaged")
    app.schedule("sound", "a", every=0.02)
    with MemFence.from_url(client.url, prefix=client.prefix, partitions=1) as fence:
        home = fence._engine.blocking.run(fence._store.open(create=True)).partitions[0]
        one_backend.raw.hset(home.key("schedules"), "damaged", "{")
        with Worker(app, fence):
            eventually(lambda: len(list(fence.runs())) >= 2)
    assert events.count("schedule_failed") == 1


def test_a_full_server_starts_nothing_and_makes_the_instant_up(any_binary, events):
    with Server(any_binary) as server, MemFence.from_url(server.url, patience=0) as fence:
        app = app_with()
        app.schedule("new", "a", every=DECADE)
        hand = ByHand(fence)
        hand.declare(0)
        server.admin.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="OOM"):
            hand.fire(decade(1))
        with Worker(app, fence, lease=0.1):
            eventually(lambda: "schedules_delayed" in events)
            assert [status.last for status in schedules(fence)] == [None, None] and instants(fence) == []
            server.admin.config_set("maxmemory", 0)
            assert eventually(lambda: instants(fence)) == [timestamp(latest_decade(fence))]


def test_a_thousand_schedules_start_a_run_each(any_binary):
    app = App()
    app.role("idle")(lambda step: None)
    with Server(any_binary) as server, MemFence.from_url(server.url) as fence:
        for number in range(1000):
            app.schedule(f"s{number}", "unserved", number, every=DECADE)
            fence._engine.blocking.run(ops.declare(fence._store, app._schedules[f"s{number}"], 0, None))
        with Worker(app, fence):
            eventually(lambda: sum(queue.queued for queue in fence.queues()) == 1000)
        assert len({status.task_id for status in schedules(fence)} - {None}) == 1000


def test_its_runs_have_its_priority_and_group(client):
    hand = ByHand(client, app_with(every=DECADE, priority="low", group="tenant"))
    hand.declare(0), hand.fire(decade(1))
    (status,) = schedules(client)
    run = hand.run(reads.run(hand.store, status.task_id, status.run_id))
    assert (run["priority"], run["group"]) == ("low", "tenant")
    with Worker(app_with(), client):
        assert client.run(status.task_id, status.run_id).wait(30).state == "done"


def test_forked_workers_whose_clocks_are_wrong_keep_the_servers_time(client):
    program = """
        import os, sys, time
        from memfence_redis import App, MemFence, Worker

        app, fence = App(), MemFence.from_url(sys.argv[1], prefix=sys.argv[2])
        app.role("a")(lambda step: None)
        with Worker(app, fence):
            assert "cronsim" not in sys.modules
        app.schedule("s", "a", cron="0 0 1 1 *")
        app.schedule("often", "a", every=0.02)
        worker, child = Worker(app, fence), os.fork()
        real = time.time
        time.time = lambda: real() + (4e7 if child else -4e7)
        with worker:
            sys.stdin.read()
        sys.exit(child and os.waitpid(child, 0)[1])
    """
    command = [sys.executable, "-c", textwrap.dedent(program), client.url, client.prefix]
    home = client._engine.blocking.run(client._store.open()).partitions[0]
    before = client._engine.blocking.run(reads.server_time(home))
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        eventually(lambda: len(instants(client)) >= 5)
    started = instants(client)
    assert process.returncode == 0 and len(set(started)) == len(started)
    assert timestamp(before) < started[0] and started[-1] <= timestamp(ByHand(client).now())


def test_a_worker_without_schedules_sends_nothing_for_them(client, monkeypatch):
    monkeypatch.setattr(ops, "clock", lambda *args: asked.append(args))  # each round begins with it
    app, asked = App(), []
    app.role("a")(lambda step: 1)
    with Worker(app, client):
        assert client.submit("a").result(30) == 1
    assert asked == [] and schedules(client) == []


class Report(BaseModel):
    day: datetime
    pages: list[int]


def test_a_handler_stands_for_its_role_and_gets_its_typed_input(client):
    app, report, given = App(), Report(day=datetime(2030, 1, 2), pages=[1]), []

    @app.role("a")
    async def handler(step: Step[Report]) -> None:
        given.append(step.input)

    for wrong in None, {"day": "never", "pages": []}:
        with pytest.raises(InvalidInput, match="input of the schedule s is not a Report"):
            app.schedule("s", handler, wrong, every=0.02)
    app.schedule("s", handler, report, every=0.02)
    report.pages.append(2)  # too late
    with Worker(app, client):
        assert eventually(lambda: given)[0] == Report(day=report.day, pages=[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "s"}, "already a schedule named s"),
        ({"name": "two words"}, "not a valid name"),
        ({"name": "x" * 201}, "over the limit"),
        ({"role": lambda step: None}, "no role's handler"),
        ({"role": None}, "role must be text"),
        ({"input": {1, 2}}, "is a set"),
        ({"priority": "urgent"}, "priority is"),
        ({"group": ""}, "group is empty"),
        ({"cron": None}, "needs one of"),
        ({"every": 60}, "needs one of"),
        ({"cron": None, "every": 60, "tz": "UTC"}, "no time zone"),
        *(({"cron": None, "every": every}, "every is") for every in (0, -1, 0.001, True, "60", float("nan"), 1e12)),
        *(({"cron": cron}, "five fields") for cron in ("@daily", "0 3 * *", "0 0 3 * * *", " ")),
        ({"cron": 3}, "must be text"),
        ({"cron": "60 3 * * *"}, "bad minute"),
        ({"cron": "0 3 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 3 */31 2 1#5"}, "no day that ever comes"),
        *(({"tz": tz}, "not a known time zone") for tz in ("Mars/Olympus", "Europe", "../UTC", "+01:00", "localtime")),
        ({"tz": 1}, "must be text"),
    ],
)
def test_a_bad_declaration_is_refused(change, message):
    app = app_with()
    with pytest.raises(InvalidInput, match=message):
        app.schedule(**{"name": "other", "role": "a", "cron": "0 3 * * *"} | change)
    assert list(app._schedules) == ["s"]


def test_a_worker_refuses_an_input_over_its_clients_limit(client):
    fence = MemFence.from_url(client.url, prefix=client.prefix, limits=Limits(payload=1024))
    with fence, pytest.raises(InvalidInput, match=r"input of the schedule s is .* over the limit"):
        Worker(app_with(input="x" * 2000), fence)
