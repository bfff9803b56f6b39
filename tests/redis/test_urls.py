"""Every form of URL, and one clear line for each way of getting it wrong."""

import socket
import traceback
from urllib.parse import quote

import pytest
from deploying import both_clients, bump, closed_port, echo_app, exercise, opened
from harness import BINARIES, unwrapped, usable

from memfence_redis import ConfigError, MemFence, Unavailable, Worker
from memfence_redis._embedded.server import Server

PASSWORD = "hunter2 /?#@:%+é"
QUOTED = quote(PASSWORD, safe="")


@pytest.fixture(scope="module")
def server():
    with Server(usable(BINARIES[0]), password=PASSWORD) as started:
        yield started


def refusal(kind, url, error):
    with pytest.raises(error) as caught, opened(kind, url) as fence:
        bump(fence)
    shown = "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in shown
    assert "\n" not in str(caught.value)
    assert caught.value.tip
    return str(caught.value)


@both_clients
@pytest.mark.parametrize(
    "form",
    [
        "redis://:{password}@127.0.0.1:{port}",
        "redis://default:{password}@127.0.0.1:{port}/",
        "valkey://:{password}@127.0.0.1:{port}/0",
        " REDIS://:{password}@127.0.0.1:{port}/0\n",
        "redis://127.0.0.1:{port}?password={password}&client_name=agents&socket_timeout=20",
        "redis://:{password}@127.0.0.1:{port}/0?protocol=3&decode_responses=true&max_connections=1",
    ],
)
def test_standalone_forms(kind, server, form):
    with opened(kind, form.format(password=QUOTED, port=server.port)) as fence:
        exercise(fence)
        assert "hunter2" not in repr(unwrapped(fence))


@pytest.mark.parametrize("ending", ["/3", "?db=3"])
def test_the_database_is_selected(server, ending):
    with opened("blocking", server.url.removesuffix("/0") + ending) as fence:
        bump(fence)
        assert not server.admin.keys(f"{fence.prefix}:*")
    assert "db3" in server.admin.info("keyspace")


@both_clients
@pytest.mark.parametrize(
    ("option", "schemes"), [("tls", ["rediss", "valkeys"]), ("unix", ["unix", "redis+unix", "valkey+unix"])]
)
def test_tls_and_unix_sockets(kind, any_binary, option, schemes):
    with Server(any_binary, password=PASSWORD, **{option: True}) as server:
        for scheme in schemes:
            with opened(kind, f"{scheme}://{server.url.partition('://')[2]}") as fence:
                exercise(fence)
        with opened(kind, server.url) as fence, Worker(echo_app(), unwrapped(fence)):
            assert fence.submit("echo", "hello").result(timeout=30) == "hello"
            large = "x" * (16 * 2**20 - 2)
            fence.commit(fence.head("t", "large"), large, agent_id="a")
            assert fence.head("t", "large").payload == large


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:{port}",
        "http://:hunter2@127.0.0.1:{port}",
        "redis+ring://:hunter2@127.0.0.1:{port}",
        "redis://",
        "redis://:hunter2@:{port}",
        "redis://user:hunter2",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1:0",
        "redis://:hunter2@127.0.0.1:99999",
        "redis://:hunter2@[::1:{port}",
        "redis://:hunter2@127.0.0.1:{port},127.0.0.1:{port}",
        "redis://:hunter2@127.0.0.1:{port}/zero",
        "redis://:hunter2@127.0.0.1:{port}/²",
        "redis://:hunter2@127.0.0.1:{port}/0/1",
        "redis://:a/hunter2@127.0.0.1:{port}",
        "redis://:a#hunter2@127.0.0.1:{port}",
        "redis://user:1?hunter2@127.0.0.1:{port}",
        "redis://user:1?hunter2=x@127.0.0.1:{port}",
        "redis://:hunter2@127.0.0.1:{port}?pasword=x",
        "redis://127.0.0.1:{port}?sentinel_password=hunter2",
        "redis://:hunter2@127.0.0.1:{port}?socket_timeout=soon",
        "redis://:hunter2@127.0.0.1:{port}?socket_timeout=0",
        "redis://:hunter2@127.0.0.1:{port}?socket_connect_timeout=nan",
        "redis://:hunter2@127.0.0.1:{port}?ssl_cert_reqs=none",
        "rediss://:hunter2@127.0.0.1:{port}?ssl_ca_certs=no-such-file.pem",
        "unix://",
        "unix://run/redis.sock",
        "redis+sentinel://:hunter2@127.0.0.1:{port}",
        "redis+sentinel://:hunter2@127.0.0.1:{port}/service/zero",
        "redis+cluster://:hunter2@127.0.0.1:{port},",
    ],
)
def test_a_malformed_url_is_refused_before_anything_connects(url):
    with closed_port() as port, pytest.raises(ConfigError, match="URL") as caught:
        MemFence.from_url(url.format(port=port))
    assert "hunter2" not in str(caught.value)


def test_an_ipv6_address_is_shown_in_brackets():
    with MemFence.from_url("redis+cluster://[::1]:7000,[::1]:7001") as unconnected:
        assert "[::1]:7000" in repr(unconnected)


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("blocking", "redis://:hunter2@{place}"),
        ("asyncio", "rediss://:hunter2@{place}"),
        ("asyncio", "redis+cluster://:hunter2@{place}"),
        ("blocking", "redis+sentinel://:hunter2@{place}/service?sentinel_password=hunter2"),
    ],
)
def test_an_unreachable_server_is_named(kind, form):
    with closed_port() as port:
        message = refusal(kind, form.format(place=f"127.0.0.1:{port}"), Unavailable)
    assert f"Cannot reach Redis at 127.0.0.1:{port}" in message


def test_a_missing_socket_is_named(tmp_path):
    assert "gone" in refusal("blocking", f"unix://:hunter2@{tmp_path}/gone", Unavailable)


def test_a_server_that_never_answers_costs_one_time_out():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"redis://127.0.0.1:{mute.getsockname()[1]}?socket_timeout=2.6"
        assert "timed out" in refusal("blocking", url, Unavailable)
        mute.setblocking(False)
        mute.accept()[0].close()
        with pytest.raises(BlockingIOError):
            mute.accept()


@both_clients
@pytest.mark.parametrize("login", [":hunter2-wrong@", "nobody:hunter2@", ""])
@pytest.mark.parametrize("form", ["redis://{}", "redis://{}/1", "redis+cluster://{}"])
def test_a_wrong_or_missing_password(kind, server, login, form):
    assert "refused the login" in refusal(kind, form.format(f"{login}127.0.0.1:{server.port}"), ConfigError)


def test_a_password_for_a_server_that_has_none(any_binary):
    with Server(any_binary) as server:
        assert "login" in refusal("blocking", f"redis://:hunter2@127.0.0.1:{server.port}", ConfigError)


def test_the_wrong_kind_of_server(server):
    place = f":{QUOTED}@127.0.0.1:{server.port}"
    assert "scheme" in refusal("blocking", f"redis+cluster://{place}", ConfigError)
    assert "sentinel" in refusal("blocking", f"redis+sentinel://{place}/x?sentinel_password={QUOTED}", ConfigError)
    assert "DB index" in refusal("blocking", f"redis://{place}/99", ConfigError)


def test_tls_mistakes(any_binary):
    with Server(any_binary, tls=True) as server:
        assert "ssl_ca_certs" in refusal("asyncio", server.url.partition("?")[0], ConfigError)
        assert "rediss://" in refusal("blocking", f"redis://127.0.0.1:{server.port}", Unavailable)


def test_a_worker_and_the_command_line_say_it_in_one_line(memfence, server):
    url = f"redis://:hunter2@127.0.0.1:{server.port}"
    with opened("blocking", url) as fence, pytest.raises(ConfigError, match="login"), Worker(echo_app(), fence):
        pass
    done = memfence("doctor", "--url", url)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert "login" in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis+sentinel://127.0.0.1:{port}", "no service"),
        ("redis://127.0.0.1:{port}/one", "not a number"),
        ("redis://127.0.0.1:{port},127.0.0.1:{port}", "several hosts"),
    ],
)
def test_a_common_mistake_is_named(url, cause):
    with closed_port() as port, pytest.raises(ConfigError, match=cause):
        MemFence.from_url(url.format(port=port))
