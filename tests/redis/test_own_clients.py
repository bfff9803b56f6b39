"""The user's own redis-py client, whatever its settings."""

import contextlib

import fakeredis
import pytest
import redis
import redis.asyncio
from deploying import both_clients, bump, echo_app, exercise, opened
from harness import BINARIES, unwrapped, usable
from redis.backoff import NoBackoff
from redis.retry import Retry

from memfence_redis import ConfigError, MemFence, Unavailable, Worker
from memfence_redis._embedded.server import Server
from memfence_redis._load.servers.relay import Relay
from memfence_redis._redis import targets
from memfence_redis._redis.wire import pack

both_libraries = pytest.mark.parametrize("library", [redis, redis.asyncio], ids=["redis", "redis.asyncio"])


@pytest.fixture(scope="module")
def server():
    with Server(usable(BINARIES[0]), password="secret") as started:
        yield started


def works(kind, client):
    with opened(kind, client) as fence:
        exercise(fence)
        with Worker(echo_app(), unwrapped(fence)):
            assert fence.submit("echo", ["é", 1.0]).result(timeout=30) == ["é", 1.0]


@both_clients
@both_libraries
@pytest.mark.parametrize(
    "settings",
    [
        {"protocol": 2, "socket_timeout": None, "db": 2},
        {"protocol": 3, "decode_responses": True, "client_name": "mine", "health_check_interval": 1},
        {"encoding": "latin-1", "decode_responses": True, "max_connections": 1, "socket_keepalive": True},
    ],
    ids=["resp2", "resp3-decoding", "latin-1"],
)
def test_any_settings(kind, library, server, settings):
    works(kind, library.Redis(host="127.0.0.1", port=server.port, password="secret", **settings))


@both_libraries
def test_pools_and_credential_providers(library, server):
    provider = redis.UsernamePasswordCredentialProvider("default", "secret")
    pool = library.BlockingConnectionPool(host="127.0.0.1", port=server.port, credential_provider=provider, timeout=1)
    works("blocking", library.Redis(connection_pool=pool))


@both_libraries
@pytest.mark.parametrize("option", ["tls", "unix"])
def test_tls_and_unix_clients(library, any_binary, option):
    with Server(any_binary, **{option: True}) as server:
        works("asyncio", library.Redis.from_url(server.url))
        if option == "tls":
            certificate = str(server.folder / "cert.pem")
            works("blocking", library.Redis(host="127.0.0.1", port=server.port, ssl=True, ssl_ca_certs=certificate))


@both_clients
def test_the_clients_own_retries_apply_nothing_twice(kind, server):
    with Relay(server.url) as relay:
        client = redis.Redis("127.0.0.1", relay.port, password="secret", retry=Retry(NoBackoff(), 10))
        with opened(kind, client) as fence:
            head = bump(fence)
            dropped = relay.drop_reply()
            assert fence.commit(head, 2, agent_id="counter").mem_rev == 2
            assert dropped.is_set()
            assert fence.head("t", "count").mem_rev == 2


class Wrapped:
    """Works as a socket without being one, as some proxies' and TLS libraries' do."""

    def __init__(self, sock):
        self._real = sock

    def __getattr__(self, name):
        return getattr(self._real, name)


class WrappedConnection(redis.Connection):
    def _connect(self):
        return Wrapped(super()._connect())


def test_a_connection_with_its_own_kind_of_socket_waits_and_keeps_error_codes(server):
    settings = {"host": "127.0.0.1", "port": server.port, "password": "secret", "socket_timeout": 0.3}
    pool = redis.ConnectionPool(connection_class=WrappedConnection, **settings)
    dialer = targets.from_client(redis.Redis(connection_pool=pool)).dialer
    with contextlib.closing(dialer.dial(dialer.node)) as wire:
        wire.send(pack([("BLPOP", "none", 0.6), ("EVALSHA", "0" * 40, 0), ("SET", "k", 1), ("LPOP", "k"), ("NONE",)]))
        assert wire.receive(extra_time=30) is None
        replies = [str(wire.receive()).split()[:2] for _ in range(4)]
    assert replies == [["NOSCRIPT", "No"], ["b'OK'"], ["WRONGTYPE", "Operation"], ["ERR", "unknown"]]


def test_the_client_is_left_open_and_unchanged(server):
    with redis.Redis("127.0.0.1", server.port, password="secret", decode_responses=True) as client:
        connection, settings = client.client_id(), dict(client.connection_pool.connection_kwargs)
        works("blocking", client)
        assert (client.client_id(), client.connection_pool.connection_kwargs) == (connection, settings)


@both_clients
@pytest.mark.parametrize("fake", [fakeredis.FakeRedis, fakeredis.FakeAsyncRedis, fakeredis.FakeStrictRedis])
@pytest.mark.parametrize("settings", [{}, {"protocol": 3, "decode_responses": True}], ids=["plain", "resp3-decoding"])
def test_fakeredis_in_process(kind, fake, settings):
    works(kind, fake(**settings))


@both_clients
def test_fakeredis_shares_its_data_and_its_outages(kind):
    fake = fakeredis.FakeServer()
    with fakeredis.FakeRedis(server=fake) as client, opened(kind, client, patience=0) as fence:
        bump(fence)
        assert client.exists(f"{fence.prefix}:manifest")
        fake.connected = False
        with pytest.raises(Unavailable):
            fence.head("t", "count")
        fake.connected = True
        assert bump(fence).payload == 2


@pytest.mark.parametrize("thing", [None, "redis://:hunter2@127.0.0.1", redis.Redis, redis.Sentinel([])])
def test_what_is_no_client_is_refused(thing):
    with pytest.raises(ConfigError, match="not a redis-py client") as caught:
        MemFence(thing)
    assert "hunter2" not in str(caught.value)
