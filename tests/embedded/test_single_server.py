import pytest
import redis

from memfence_redis._embedded.server import Server
from memfence_redis.errors import ConfigError


@pytest.mark.parametrize(
    ("options", "scheme"),
    [({}, "redis"), ({"tls": True}, "rediss"), ({"unix": True}, "unix")],
    ids=["tcp", "tls", "unix"],
)
def test_its_url_reaches_it(each_binary, options, scheme):
    with Server(each_binary, password='p@ss/"w rd', **options) as server:
        assert server.url.startswith(f"{scheme}://")
        with redis.Redis.from_url(server.url) as client:
            client.set("key", "value")
        assert server.admin.get("key") == "value"


def test_the_acl_user_is_limited(each_binary):
    with (
        Server(each_binary, acl="~shop:* +@all -@admin") as server,
        redis.Redis.from_url(server.url) as client,
    ):
        assert client.set("shop:key", 1)
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.set("other", 1)
        assert server.admin.set("other", 1)


@pytest.mark.parametrize(("append_only", "kept"), [(True, "value"), (False, None)])
def test_a_restart_keeps_only_an_append_only_file(each_binary, append_only, kept):
    with Server(each_binary, append_only=append_only) as server:
        server.admin.set("key", "value")
        server.restart()
        assert server.admin.get("key") == kept


def test_a_suspended_server_answers_only_once_resumed(any_binary):
    with Server(any_binary) as server, redis.Redis.from_url(server.url, socket_timeout=0.2) as client:
        server.suspend()
        with pytest.raises(redis.TimeoutError):
            client.ping()
        server.resume()
        assert server.admin.ping()


def test_a_server_that_cannot_start_says_why(any_binary):
    with pytest.raises(ConfigError, match="no-such-setting"):
        Server(any_binary, settings=(("no-such-setting", 1),))
