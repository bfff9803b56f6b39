import pytest
import redis

from memfence_redis._embedded.embedded import Embedded
from memfence_redis._embedded.server import Server
from memfence_redis._load.servers.relay import Relay
from memfence_redis.errors import ConfigError

BUMP = "return redis.call('INCR', KEYS[1])"


@pytest.fixture(scope="module")
def upstream():
    with Embedded() as server:
        yield server.url


@pytest.fixture
def fault_relay(upstream):
    with Relay(upstream) as relay:
        yield relay


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def relayed(request, fault_relay):
    with redis.Redis.from_url(fault_relay.url, protocol=request.param, socket_timeout=1) as client:
        client.flushall()
        client.script_flush()
        yield client


def test_the_next_script_runs_and_its_reply_is_lost(fault_relay, relayed):
    dropped = fault_relay.drop_reply()
    with pytest.raises(redis.ConnectionError):
        relayed.register_script(BUMP)(["n"])  # the NOSCRIPT that comes first is let through
    assert dropped.is_set()
    assert relayed.eval(BUMP, 1, "n") == 2
    assert (fault_relay.commands["EVALSHA"], fault_relay.dropped) == (2, 1)


def test_a_chosen_script_is_picked_out_of_a_pipeline(fault_relay, relayed):
    fault_relay.drop_reply(lambda command: b"chosen" in command)
    connection = relayed.connection_pool.get_connection()
    commands = [("EVAL", BUMP, 1, "other"), ("HGETALL", "none"), ("EVAL", BUMP, 1, "chosen")]
    connection.send_packed_command(connection.pack_commands(commands))
    assert connection.read_response() == 1
    assert not connection.read_response()
    with pytest.raises(redis.ConnectionError):
        connection.read_response()
    assert relayed.get("chosen") == b"1"


def test_connections_are_cut(fault_relay, relayed):
    connection = relayed.connection_pool.get_connection()
    fault_relay.cut_connections()
    with pytest.raises(redis.ConnectionError):
        connection.read_response()
    assert relayed.ping()


def test_a_silent_relay_passes_nothing_on(fault_relay, relayed):
    fault_relay.go_silent()
    with pytest.raises(redis.TimeoutError):
        relayed.incr("n")
    fault_relay.restore()
    assert relayed.incr("n") == 1


def test_it_keeps_the_login_of_a_tcp_server(any_binary):
    with Server(any_binary, acl="~* +@all") as server, Relay(server.url) as relay:
        with redis.Redis.from_url(relay.url) as client:
            assert client.acl_whoami() == "app"
        assert relay.commands["ACL"] == 1


def test_it_stands_in_front_of_one_server_only():
    with pytest.raises(ConfigError, match="one server"):
        Relay("redis+cluster://127.0.0.1:1")
