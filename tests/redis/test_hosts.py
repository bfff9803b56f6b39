"""What managed services and their networks do: expiring tokens, forgetful NATs, sharding proxies and quotas."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from deploying import both_clients, bump, closed_port, echo_app, events, exercise, opened
from harness import BINARIES, eventually, unwrapped, usable
from redis.credentials import CredentialProvider

from memfence_redis import App, AsyncMemFence, ConfigError, Unavailable, Worker
from memfence_redis._embedded.server import Server
from memfence_redis._embedded.workspace import HOST, Workspace
from memfence_redis._load.servers.relay import Relay
from memfence_redis._load.servers.sentinel import _Sentinel
from memfence_redis._operator import doctor
from memfence_redis._redis.requests import Call
from memfence_redis._store import keys
from memfence_redis._util.outcomes import run_to_completion
from memfence_redis._worker import heartbeat, offers


def verdicts(fence):
    return {result.check: result.verdict for result in doctor.examine(fence)}


class Tokens(CredentialProvider):
    failure = None

    def get_credentials(self):
        if self.failure:
            raise self.failure
        return ("word",)


@both_clients
@pytest.mark.parametrize("failure", [LookupError("hunter2"), ValueError("hunter2")], ids=repr)
def test_a_failing_credential_provider_is_an_outage(kind, failure, any_binary):
    tokens = Tokens()
    with (
        Server(any_binary, password="word") as server,
        opened(kind, redis.Redis(HOST, server.port, credential_provider=tokens), patience=0.1) as fence,
        events() as seen,
        Worker(echo_app(), unwrapped(fence)) as worker,
    ):
        tokens.failure = failure
        server.admin.client_kill_filter(_type="normal")
        with pytest.raises(Unavailable, match="credential provider raised") as raised:
            fence.head("t", "n")
        eventually(lambda: worker.trouble)
        tokens.failure = None
        assert fence.submit("echo", 1).result(10) == 1
    assert "hunter2" not in f"{raised.value}{seen}"


def test_a_credential_provider_for_asyncio_only_is_told_what_it_lacks(real_backend):
    class AsyncTokens(CredentialProvider):
        async def get_credentials_async(self):
            return ("word",)

    theirs = redis.asyncio.Redis.from_url(real_backend.url, credential_provider=AsyncTokens())
    with opened("asyncio", theirs) as fence, pytest.raises(ConfigError, match=r"plain get_credentials\(\)"):
        fence.head("t", "n")


def test_one_silent_connection_condemns_those_of_every_driver(real_backend):
    with Relay(real_backend.url) as relay, opened("blocking", f"{relay.url}?socket_timeout=0.5", patience=0) as fence:
        engine, linger = fence._engine, Call(0, ("BLPOP", "nothing", 0.05))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(engine.blocking.call, [linger] * 8))

        async def across_the_drop():
            twin = AsyncMemFence.sharing(fence)
            await twin.head("t", "n")
            relay.go_silent()
            relay.restore()
            with pytest.raises(Unavailable):
                fence.head("t", "n")
            assert fence.head("t", "n") == await twin.head("t", "n")

        run_to_completion(across_the_drop())


def test_a_lease_outlives_the_silent_loss_of_its_connection(real_backend):
    with (
        Relay(real_backend.url) as relay,
        opened("blocking", relay.url) as fence,
        fence.lock("t", "n", agent_id="a", lease=1.5) as lock,
    ):
        lease = lock._holder.lease
        first = lease.due
        eventually(lambda: lease.due > first)
        relay.go_silent()
        relay.restore()
        lapses, sent = time.monotonic() + lease.seconds, relay.commands["EVALSHA"]
        eventually(lambda: relay.commands["EVALSHA"] > sent)
        assert time.monotonic() < lapses
        relay.cut_connections()


def test_a_worker_outlives_the_silent_loss_of_all_its_connections(real_backend):
    with (
        Relay(real_backend.url) as relay,
        opened("blocking", f"{relay.url}?socket_timeout=0.4") as fence,
        Worker(echo_app(), fence),
    ):
        assert fence.submit("echo", 1).result(10) == 1
        relay.go_silent()
        relay.restore()
        assert fence.submit("echo", 2).result(10) == 2


@pytest.fixture(scope="module")
def proxy():
    """One address that honours hash tags, refuses to cross slots, and hides its shards."""
    with Workspace() as workspace:
        settings = ("cluster-enabled", "yes"), ("cluster-port", workspace.reserve_port())
        acl = f"{keys.acl_rule('test')} -cluster"
        with Server(usable(BINARIES[0]), acl=acl, settings=settings, workspace=workspace) as server:
            server.call("CLUSTER", "ADDSLOTSRANGE", 0, keys.SLOTS - 1)
            eventually(lambda: server.admin.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
            yield server


def test_everything_works_behind_a_sharding_proxy(proxy):
    with opened("blocking", proxy.url) as fence, Worker(echo_app(), fence) as worker:
        assert worker.trouble is None
        runs = [fence.submit("echo", number) for number in range(20)]
        assert [run.result(10) for run in runs] == list(range(20))
        exercise(fence)
        found = verdicts(fence)
    assert "failed" not in {verdict.status for verdict in found.values()}
    assert "16 waits" in found["workers"].detail


def test_a_worker_divides_its_wait_when_the_server_has_been_sharded(proxy, monkeypatch):
    def not_yet_sharded(partitions, sharded):
        monkeypatch.setattr(offers, "waiting_groups", waiting_groups)
        yield from ()
        return [partitions]

    waiting_groups = offers.waiting_groups
    monkeypatch.setattr(offers, "waiting_groups", not_yet_sharded)
    monkeypatch.setattr(heartbeat, "_SECONDS", 0.05)
    with opened("blocking", proxy.url) as fence, Worker(echo_app(), fence):
        assert fence.submit("echo", 1).result(10) == 1


@pytest.mark.parametrize("missing", ["XREAD", "TIME", "WAIT"])
def test_doctor_tries_what_a_worker_does(any_binary, missing):
    with (
        Server(any_binary, settings=[("rename-command", missing, "")]) as server,
        opened("blocking", server.url, replicas=1) as fence,
    ):
        assert verdicts(fence)["workers"].status == "failed"


@pytest.mark.parametrize("script", ["return redis.error_reply('ERR max requests limit exceeded')", "return nil + 1"])
def test_an_unknown_refusal_is_no_damage_and_blocks_a_step_with_its_words(client, script):
    app, refused = App(), Call(0, ("EVAL", script, 0))
    app.role("a", attempts=1)(lambda step: client._engine.blocking.call(refused))
    with pytest.raises(ConfigError, match="quotas") as raised:
        client._engine.blocking.call(refused)
    assert "restore" not in str(raised.value).lower()
    with Worker(app, client):
        run = client.submit("a")
        eventually(lambda: run.status().state == "blocked")
    assert "refused the call" in run.status().reason
    run.cancel()


def sentinel(binary, host, port, *settings):
    return _Sentinel(binary, settings=(("sentinel", "monitor", "shop", host, port, 2), *settings))


@both_clients
@pytest.mark.parametrize("acl", [keys.acl_rule("test"), f"{keys.acl_rule('test')} -role"], ids=["role", "no-role"])
def test_a_replica_that_a_stale_sentinel_names_is_not_read(kind, acl, any_binary):
    with (
        closed_port() as gone,
        Server(any_binary, acl=acl, password="word") as primary,
        Server(any_binary, acl=acl, password="word", settings=[("replicaof", HOST, gone)]) as replica,
        sentinel(any_binary, HOST, replica.port) as stale,
        sentinel(any_binary, HOST, primary.port) as right,
        opened("blocking", primary.url, prefix="test") as direct,
    ):
        entry = bump(direct)
        url = f"redis+sentinel://{primary.credentials}{HOST}:{stale.port},{HOST}:{right.port}/shop"
        with opened(kind, url, prefix="test") as fence:
            assert fence.head("t", "count") == entry


def test_force_master_ip_and_the_documented_sentinel_acl(any_binary):
    user = "user", "app", "on", ">word", "+sentinel|get-master-addr-by-name"
    with Server(any_binary) as server, sentinel(any_binary, HOST, server.port, user) as watcher:
        login = "sentinel_username=app&sentinel_password=word"
        with opened("blocking", f"redis+sentinel://{HOST}:{watcher.port}/shop?{login}&client_name=till") as fence:
            assert bump(fence).mem_rev == 1
        theirs = redis.Sentinel([(HOST, watcher.port)], force_master_ip="localhost").master_for("shop")
        with opened("blocking", theirs) as fence:
            assert bump(fence).mem_rev == 1
            assert fence._engine.topology.primaries() == [("localhost", server.port)]


@both_clients
@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_a_missing_client_certificate_is_named(kind, protocol, any_binary):
    with Server(any_binary, tls=True) as server:
        certificate, key = server.folder / "cert.pem", server.folder / "key.pem"
        wanted = "tls-ca-cert-file", str(certificate), "tls-auth-clients", "yes", "tls-protocols", protocol
        server.call("CONFIG", "SET", *wanted)
        with opened(kind, server.url) as fence, pytest.raises((ConfigError, Unavailable), match="ssl_certfile="):
            bump(fence)
        with opened(kind, f"{server.url}&ssl_certfile={certificate}&ssl_keyfile={key}") as fence:
            assert bump(fence).mem_rev == 1


def test_an_address_that_is_not_on_the_certificate_is_named(any_binary, tmp_path):
    certificate, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], capture_output=True, check=True)
    with Server(any_binary, tls=True) as server:
        server.call("CONFIG", "SET", "tls-cert-file", certificate, "tls-key-file", key)
        url = f"rediss+cluster://{HOST}:{server.port}?ssl_ca_certs={certificate}&ssl_check_hostname=true"
        with opened("blocking", url) as fence, pytest.raises(ConfigError, match="cluster-announce-hostname"):
            bump(fence)
