"""Writes that go in a batch are sent again and confirmed, as they would be alone."""

import pytest
from deploying import both_clients, opened
from harness import BINARIES, SCRIPTS, eventually, usable
from test_replicas import Pair

from memfence_redis import App, OutcomeUnknown, Worker
from memfence_redis._load.servers.relay import Relay
from memfence_redis._redis import replicas

ACTIONS = {
    "runs/redrive": (lambda fence: fence.retry_all(role="dies"), 5),
    "runs/stop": (lambda fence: fence.cancel_all(role="dies"), 5),
    "worker/pause": (lambda fence: fence.pause("dies"), True),
}


def bury_five(fence):
    app = App()
    app.role("dies", attempts=1)(lambda step: 1 / 0)
    with Worker(app, fence):
        assert {run.wait(30).state for run in [fence.submit("dies") for _ in range(5)]} == {"failed"}


@both_clients
def test_they_are_counted_once_when_a_reply_is_lost(kind, client):
    bury_five(client)
    with Relay(client.url) as relay, opened(kind, relay.url, prefix=client.prefix) as fence:
        for name, (act, count) in ACTIONS.items():
            contract = SCRIPTS[name].contract
            dropped = relay.drop_reply(lambda command, contract=contract: command[1] in (contract.sha, contract.source))
            assert act(fence) == count and dropped.is_set() and not act(fence)


@pytest.fixture(scope="module")
def pair():
    with Pair(usable(BINARIES[0])) as started:
        yield started


@both_clients
def test_they_are_done_only_once_the_replica_has_them(kind, pair):
    with opened("blocking", pair.url) as setup, opened(kind, pair.url, prefix=setup.prefix) as fence:
        bury_five(setup)
        for act, count in ACTIONS.values():
            pair.primary.admin.config_resetstat()
            assert act(fence) == count and pair.primary.admin.info("commandstats")["cmdstat_wait"]["calls"]
        setup.resume("dies"), bury_five(setup)
        pair.cut()
        try:
            with opened(kind, pair.url, prefix=setup.prefix, patience=0) as hasty:
                for act, _ in ACTIONS.values():
                    with pytest.raises(OutcomeUnknown) as raised:
                        act(hasty)
                    assert "Nothing was written" not in str(raised.value)
        finally:
            pair.heal()


@both_clients
def test_a_replica_that_has_joined_since_the_last_write_is_waited_for(kind, pair, monkeypatch):
    monkeypatch.setattr(replicas, "_GLANCE_EVERY", 0)
    pair.cut()
    eventually(lambda: not pair.primary.admin.info("replication")["connected_slaves"])
    with opened(kind, pair.url) as fence:
        fence.submit("dies")
        pair.heal(), pair.primary.admin.config_resetstat()
        assert fence.pause("dies") and "cmdstat_wait" in pair.primary.admin.info("commandstats")
