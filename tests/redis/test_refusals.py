"""A worker outlives what its connections meet, and a refusal says what to do."""

import asyncio
import threading

import pytest
import redis
from hiredis import ReplyError

from memfence_redis import App, MemFence, Worker
from memfence_redis._redis.failures import meaning


@pytest.mark.parametrize("raised", [asyncio.CancelledError, SystemExit])
def test_a_worker_outlives_a_credential_provider_that_is_cancelled_or_exits(client, real_backend, raised):
    class Provider(redis.CredentialProvider):
        def get_credentials(self):
            if (thread := threading.current_thread()) is not threading.main_thread() and len(failed) < 3:
                failed.append(thread)
                raise raised
            return "default", "any"

    app, failed = App(), []
    app.role("a")(lambda step: "ran")
    theirs = redis.Redis.from_url(client.url, credential_provider=Provider())
    with MemFence(theirs, prefix=client.prefix) as fence, Worker(app, fence):
        assert client.submit("a").result(30) == "ran" and len(failed) == 3


def test_a_full_server_is_not_taken_for_one_that_is_down():
    refusal = meaning(ReplyError("OOM command not allowed when used memory > 'maxmemory'."), "here", False)
    assert "raise maxmemory" in refusal.final().tip
