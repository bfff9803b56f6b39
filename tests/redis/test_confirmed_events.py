"""With `replicas=`, a reader gets no event that a failover could take back, and give its id to another."""

import pytest

from memfence_redis import App, MemFence, Unavailable, Worker
from memfence_redis._embedded.server import Server
from memfence_redis._load.servers import replication


def test_a_reader_gets_only_the_events_that_the_replicas_hold(any_binary):
    app = App()
    app.role("speaker")(lambda step: step.emit("hello"))
    with (
        Server(any_binary, settings=replication.SETTINGS) as primary,
        Server(any_binary, settings=(("replicaof", *primary.address),)) as replica,
        MemFence.from_url(primary.url) as writer,
        MemFence.from_url(primary.url, replicas=1, patience=0.1) as hasty_reader,
        MemFence.from_url(primary.url, replicas=1, patience=30) as reader,
    ):
        replication.cut(primary, [replica])
        with Worker(app, writer):
            run = writer.submit("speaker")
            assert run.wait(30).state == "done"
        with pytest.raises(Unavailable, match="0 of 1 replicas"):
            next(hasty_reader.run(run.task_id, run.run_id).events())
        replication.heal([replica])
        assert [event.data for event in reader.run(run.task_id, run.run_id).events()] == ["hello", "done"]
