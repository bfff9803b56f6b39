"""Replication is cut, a write is made, and the replica takes over."""

import asyncio
import contextlib

import pytest
from deploying import both_clients, bump, events, fresh_prefix, opened
from harness import eventually

from memfence_redis import App, AsyncMemFence, LeaseLost, OutcomeUnknown, RolledBack, StaleHead, Unavailable, Worker
from memfence_redis._embedded.server import Server
from memfence_redis._load.probes import submits
from memfence_redis._load.probes.bench import Bench
from memfence_redis._load.probes.hand import Hand
from memfence_redis._load.servers import replication
from memfence_redis._load.servers.relay import Relay
from memfence_redis._load.stored import Stored
from memfence_redis._store.records import OUTBOX


class Pair(contextlib.ExitStack):
    def __init__(self, binary):
        super().__init__()
        self.primary = self.enter_context(Server(binary, settings=replication.SETTINGS))
        self.replica = self.enter_context(Server(binary, settings=[("replicaof", "127.0.0.1", self.primary.port)]))
        self.url = self.primary.url
        self.heal()

    def cut(self):
        replication.cut(self.primary, [self.replica])

    def heal(self):
        replication.heal([self.replica])
        eventually(lambda: self.primary.admin.set("ready", 1) and self.primary.admin.wait(1, 50))

    def promote(self):
        """The replica's data comes up at the primary's address, as behind a managed service's one name."""
        self.replica.admin.save()
        self.primary.kill()
        (self.replica.folder / "dump.rdb").replace(self.primary.folder / "dump.rdb")
        self.replica.kill()
        self.primary.start()


@pytest.fixture
def pair(any_binary):
    with Pair(any_binary) as started:
        yield started


@both_clients
def test_an_unconfirmed_write_is_never_reported_as_done(kind, pair):
    sent = []

    def send():
        sent.append(1)

    with opened(kind, pair.url, replicas=1, patience=0) as fence:
        with opened(kind, pair.url, prefix=fence.prefix, replicas=1) as patient:
            head = bump(patient)
        assert pair.replica.admin.keys(f"{fence.prefix}:*:data:t")
        pair.cut()
        with pytest.raises(OutcomeUnknown, match="Only 0 of 1 replicas"):
            fence.commit(head, 2, agent_id="counter")
        with pytest.raises(OutcomeUnknown):
            fence.effect(send, key="invoice")
        assert not sent


def test_a_resend_on_a_new_connection_is_not_confirmed_for_having_written_nothing(each_binary):
    with Pair(each_binary) as pair, Relay(pair.url) as relay:
        with opened("blocking", relay.url, replicas=1) as patient:
            head = bump(patient)
        pair.cut()
        for kind in "blocking", "asyncio":
            with opened(kind, relay.url, prefix=patient.prefix, replicas=1, patience=0.1) as fence:
                dropped = relay.drop_reply()
                with pytest.raises(OutcomeUnknown, match="replicas"):
                    fence.commit(head, 2, agent_id="counter", key="once")
                assert dropped.is_set()


def test_repeating_an_unconfirmed_update_under_its_key_waits_for_the_replicas_too(pair):
    pair.cut()
    with opened("blocking", pair.url, replicas=1, patience=0) as fence:
        with pytest.raises(OutcomeUnknown):
            fence.commit(fence.head("t", "count"), 1, agent_id="counter", key="once")
        with pytest.raises(OutcomeUnknown):
            bump(fence, key="once")


async def test_callers_that_wait_for_replicas_share_their_waits(pair):
    """Each WAIT holds up the shared connection for a second, so one for each caller would starve reads."""
    async with AsyncMemFence.from_url(pair.url, prefix=fresh_prefix(), replicas=1) as fence:
        await bump(fence)
        heads = [await fence.head(str(number), "n") for number in range(12)]
        pair.cut()
        pair.primary.admin.config_resetstat()
        commits = []
        for head in heads:
            commits.append(asyncio.create_task(fence.commit(head, 1, agent_id="a")))
            for _ in range(3):
                await asyncio.sleep(0)
        await fence.head("t", "count")
        assert pair.primary.admin.info("commandstats")["cmdstat_wait"]["calls"] < len(heads) / 2
        for commit in commits:
            commit.cancel()
        await asyncio.gather(*commits, return_exceptions=True)


def test_a_worker_starts_no_effect_until_its_claim_is_confirmed(pair):
    app, sent = App(), []

    def send():
        sent.append(pair.primary.admin.info("replication")["connected_slaves"])

    @app.role("mailer")
    def mailer(step):
        pair.cut()
        step.effect(send)

    with opened("blocking", pair.url, replicas=1) as fence, events() as seen, Worker(app, fence):
        run = fence.submit("mailer", {})
        eventually(lambda: any("0 of 1 replicas" in fields.get("error", "") for _, fields in seen))
        assert not sent
        pair.heal()
        assert run.wait(timeout=60).state == "done"
    assert sent == [1]


def test_a_denied_wait_is_explained(any_binary):
    with (
        Server(any_binary, acl="~* +@all -wait") as server,
        opened("blocking", server.url, replicas=1) as fence,
        pytest.raises(OutcomeUnknown, match="Allow WAIT"),
    ):
        bump(fence)


@both_clients
def test_whoever_saw_the_lost_head_is_told_of_the_rollback(kind, pair):
    with (
        opened(kind, pair.url, replicas=0) as writer,
        opened(kind, pair.url, prefix=writer.prefix) as reader,
        opened(kind, pair.url, prefix=writer.prefix, replicas=0) as newcomer,
    ):
        kept = bump(writer)
        pair.cut()
        lost = bump(writer)
        assert reader.head("t", "count") == lost
        pair.promote()
        with pytest.raises(RolledBack) as caught:
            reader.head("t", "count")
        assert caught.value.head == reader.head("t", "count") == kept
        with pytest.raises(StaleHead, match="rollback"):
            newcomer.commit(lost, 3, agent_id="counter")
        assert bump(newcomer).mem_hash == lost.mem_hash  # the same revision and content, in another history
        with pytest.raises(RolledBack):
            writer.commit(lost, 3, agent_id="counter")
        assert [problem.kind for problem in newcomer.verify("t", heads=[lost]).problems] == ["rollback"]


@both_clients
def test_a_reissued_token_does_not_admit_the_old_holder(kind, pair):
    with opened(kind, pair.url, replicas=0) as fence:
        bump(fence)
        pair.cut()
        with fence.lock("t", "count", agent_id="counter") as old:
            pair.promote()
            with fence.lock("t", "count", agent_id="counter") as new:
                assert new.token == old.token
                with pytest.raises(LeaseLost):
                    old.commit("old")
                assert new.commit("new").mem_rev == 2


@both_clients
def test_by_default_even_a_new_client_writes_nothing_while_a_replica_is_cut_off(kind, pair):
    with opened(kind, pair.url) as first:
        kept = bump(first)
        assert pair.replica.admin.keys(f"{first.prefix}:*:data:t")
    pair.cut()
    with opened(kind, pair.url, prefix=first.prefix, patience=0) as newcomer:
        with pytest.raises(Unavailable, match="0 of its 1 replicas"):
            bump(newcomer)
        assert newcomer.head("t", "count") == kept
    pair.promote()
    with opened(kind, pair.url, prefix=first.prefix) as later:
        assert bump(later).mem_rev == 2


def test_a_replica_that_stays_away_does_not_stop_writes_for_good(pair, monkeypatch):
    with opened("blocking", pair.url, patience=20) as fence:
        monkeypatch.setattr(fence._engine.topology, "gone_for", 1)
        bump(fence)
        pair.replica.kill()
        assert bump(fence).mem_rev == 2


@pytest.mark.parametrize("denied", ["-wait", "-info -role"])
def test_writes_go_on_where_the_host_does_not_let_replicas_be_waited_for(pair, denied):
    pair.primary.admin.execute_command("ACL", "SETUSER", "hosted", "on", ">p", "~*", "+@all", *denied.split())
    with opened("blocking", f"redis://hosted:p@127.0.0.1:{pair.primary.port}") as fence:
        assert [bump(fence).mem_rev for _ in range(2)] == [1, 2]


def test_a_submit_is_not_delivered_while_a_failover_could_undo_its_sender(pair):
    with (
        opened("blocking", pair.url, patience=0) as fence,
        opened("blocking", pair.url, prefix=fence.prefix, replicas=0) as hasty,
    ):
        bump(fence)
        sender, bench = (Bench(each, Stored(each), None, "x") for each in (hasty, fence))
        hand, step = submits._staged(sender)
        pair.cut()
        hand.land(step)
        outbox = Hand(bench, OUTBOX).only()
        with pytest.raises((OutcomeUnknown, Unavailable)):
            submits._deliver(bench, outbox)
        assert list(fence.runs(bench.other_task_id)) == []
