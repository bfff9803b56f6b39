import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from memfence_redis._embedded.embedded import Embedded


@pytest.fixture(scope="module")
def fake_url():
    with Embedded("fakeredis") as server:
        yield server.url


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def raw(request, fake_url):
    with redis.Redis.from_url(fake_url, protocol=request.param, max_connections=500) as client:
        client.flushall()
        yield client


def block(client, *command):
    """A connection whose command the server has read, as the reply to the PING before it shows."""
    connection = client.connection_pool.get_connection()
    connection.send_packed_command(connection.pack_commands([("PING",), command, ("ECHO", "after")]))
    assert connection.read_response() == b"PONG"
    return connection


def test_32_mb_pass_through_a_script_whole(raw):
    value = os.urandom(32 << 20)
    script = "redis.call('SET', KEYS[1], ARGV[1]) return redis.call('GET', KEYS[1])"
    assert raw.eval(script, 1, "big", value) == value


def test_a_pipeline_is_answered_in_order_around_errors(raw):
    pipeline = raw.pipeline(transaction=False)
    for _ in range(2000):
        pipeline.incr("n")
    *counts, wrong_type, no_script, last = (
        pipeline.hget("n", "field").evalsha("0" * 40, 0).get("n").execute(raise_on_error=False)
    )
    assert counts == list(range(1, 2001))
    assert str(wrong_type).count("WRONGTYPE") == 1
    assert isinstance(no_script, redis.exceptions.NoScriptError)
    assert last == b"2000"


def test_a_pipeline_larger_than_the_sockets_buffers_is_answered(raw):
    pipeline, value = raw.pipeline(transaction=False), os.urandom(10_000)
    for _ in range(500):
        pipeline.echo(value)
    assert pipeline.execute() == [value] * 500


def test_a_blocked_read_wakes_and_holds_back_the_commands_behind_it(raw):
    reader = block(raw, "XREAD", "BLOCK", 0, "STREAMS", "steps", "0")
    assert not reader.can_read(timeout=0)
    raw.eval("redis.call('XADD', KEYS[1], '*', 'step', 'first')", 1, "steps")
    assert "first" in str(reader.read_response())
    assert reader.read_response() == b"after"


def test_a_blocked_read_times_out(raw):
    assert not raw.xread({"steps": "$"}, block=10)


def test_a_burst_of_connections_runs_scripts_atomically(raw):
    bump = raw.register_script("return redis.call('SET', KEYS[1], (redis.call('GET', KEYS[1]) or 0) + 1)")
    with ThreadPoolExecutor(200) as pool:
        list(pool.map(lambda _: bump(["n"]), range(1000)))
    assert raw.get("n") == b"1000"


def test_flushed_scripts_are_forgotten(raw):
    sha = raw.script_load("return {1, 'two', {3}}")
    assert raw.evalsha(sha, 0) == [1, b"two", [3]]
    raw.script_flush()
    with pytest.raises(redis.exceptions.NoScriptError):
        raw.evalsha(sha, 0)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("return (", "unexpected symbol"),
        ("return redis.call('NO-SUCH')", "unknown command"),
        ("return redis.error_reply('BUSY for now')", "BUSY for now"),
    ],
)
def test_a_faulty_script_is_an_error_as_in_redis(raw, script, message):
    with pytest.raises(redis.ResponseError, match=message):
        raw.eval(script, 0)
    assert raw.ping()
