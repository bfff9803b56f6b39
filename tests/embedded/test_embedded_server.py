import os
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import redis

from memfence_redis._embedded import embedded
from memfence_redis._embedded.embedded import Embedded
from memfence_redis._embedded.workspace import wait_until
from memfence_redis.errors import ConfigError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and Unix sockets")

PARENT = """
import os, sys, time, redis
from memfence_redis._embedded.embedded import Embedded
server = Embedded()
if "fork" in sys.argv and os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
try:
    print(server.url, flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    print(redis.Redis.from_url(server.url).incr("drained"), flush=True)
"""


@pytest.fixture(params=["fakeredis", "real"])
def kind(request, tmp_path, monkeypatch):
    """Leaves only that kind of server on PATH."""
    name = "fakeredis"
    if request.param == "real":
        name = "redis-server"
        (tmp_path / name).symlink_to(request.getfixturevalue("any_binary"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return name


def folder_of(url):
    return Path(unquote(urlsplit(url).path)).parent.parent


def start_parent(*args):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PARENT, *args], start_new_session=True, **pipes)


def test_it_is_private_and_leaves_nothing(kind):
    with Embedded() as server, redis.Redis.from_url(server.url) as client:
        assert server.kind == kind
        assert client.ping()
        assert stat.S_IMODE(folder_of(server.url).stat().st_mode) == 0o700
        server.close()
        assert not folder_of(server.url).exists()
        with pytest.raises(redis.ConnectionError):
            client.ping()


@pytest.mark.parametrize("protocol", [2, 3])
def test_without_unix_sockets_it_asks_for_a_password(kind, protocol, monkeypatch):
    monkeypatch.setattr(embedded, "_HAS_UNIX_SOCKETS", False)
    with Embedded() as server:
        with redis.Redis.from_url(server.url, protocol=protocol) as client:
            assert client.eval("return 7", 0) == 7
        for login in ("", ":wrong@"):
            url = f"redis://{login}127.0.0.1:{urlsplit(server.url).port}"
            with (
                redis.Redis.from_url(url, protocol=protocol) as client,
                pytest.raises(redis.AuthenticationError),
            ):
                client.eval("return 7", 0)


@pytest.mark.parametrize("name", ["x" * 120, 'a "b" %é'])
def test_any_temporary_folder_will_do(kind, name, tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory(prefix=name) as temp:
        monkeypatch.setattr(tempfile, "tempdir", temp)
        with Embedded() as server, redis.Redis.from_url(server.url) as client:
            assert client.ping()


@pytest.mark.parametrize("how", ["alone", "fork"])
def test_it_ends_when_its_parent_is_killed(kind, how):
    with start_parent(how) as parent:
        url = parent.stdout.readline().strip()
        with redis.Redis.from_url(url, socket_timeout=30) as client:
            connection = client.connection_pool.get_connection()
            parent.kill()
            with pytest.raises(redis.ConnectionError):
                connection.read_response()
        wait_until(lambda: not folder_of(url).exists(), "the folder to go")


def test_it_outlasts_ctrl_c_until_its_parent_has_drained(kind):
    with start_parent() as parent:
        url = parent.stdout.readline().strip()
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.read() == "1\n"
    assert not folder_of(url).exists()


def test_an_old_server_is_passed_over(tmp_path, monkeypatch):
    old = tmp_path / "redis-server"
    old.write_text("#!/bin/sh\necho 'Redis server v=6.2.14 sha=00000000:0'\n")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with Embedded() as server:
        assert server.kind == "fakeredis"
    with pytest.raises(ConfigError, match=r"7\.0 or later"):
        Embedded("redis-server")


def test_an_unknown_kind_is_refused():
    with pytest.raises(ConfigError, match="Choose valkey-server"):
        Embedded("memcached")
