"""`memfence load` as a user runs it."""

import contextlib
import json
import random
import secrets
import shutil
import signal
import subprocess
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import eventually, stored_keys

import memfence_redis
from memfence_redis import InvalidInput, MemFence
from memfence_redis._embedded import binaries
from memfence_redis._embedded.server import Server
from memfence_redis._load import probes, runner, target
from memfence_redis._load.census import Census
from memfence_redis._load.evidence import GUARANTEES, Evidence
from memfence_redis._load.journal import Journal
from memfence_redis._load.plan import SCENARIOS, Plan
from memfence_redis._load.relays import Relays
from memfence_redis._load.report import build
from memfence_redis._util.shipped import shipped
from memfence_redis.cli.load import _show

NO_URL = {"MEMFENCE_URL": ""}
SMALL = "--processes", 2, "--concurrency", 4


def verdicts(report):
    return {name: found["examples"] or found["verdict"] for name, found in report["guarantees"].items()}


def test_a_short_seeded_run_keeps_every_guarantee(memfence):
    done = memfence("load", "--json", "--seed", 7, "--duration", 6, "--fault-every", 0.3, *SMALL, extra_env=NO_URL)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert verdicts(report) == dict.fromkeys(GUARANTEES, "pass")
    assert done.returncode == bool(report["idle_scenarios"])  # a busy machine can starve one
    assert tuple(sorted(report["scenarios"])) == tuple(sorted(SCENARIOS))
    assert report["operations"] > 0
    assert sum(report["faults"].values()) > 0


def test_it_runs_on_fakeredis(memfence, tmp_path):
    done = memfence("load", "--duration", 1, "--fault", "flush,cut", *SMALL, extra_env=NO_URL | {"PATH": str(tmp_path)})
    assert done.returncode == ("no operation was answered" in done.stdout), done.stdout + done.stderr
    assert "violated" not in done.stdout
    assert "on a private fakeredis" in done.stdout
    assert "0 lost updates" in done.stdout


def test_naive_writers_lose_updates(memfence):
    done = memfence("load", "--json", "--naive", "--scenario", "hot", "--duration", 1, "--fault", "none", *SMALL)
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert report["lost_updates"] > 0
    assert report["guarantees"]["effect-once"]["verdict"] == "not exercised"


def test_load_alone_catches_a_commit_that_does_not_compare(memfence, tmp_path):
    """The command runs in tmp_path, so it imports this copy of the package."""
    package = shutil.copytree(Path(memfence_redis.__file__).parent, tmp_path / "memfence_redis")
    script = shutil.copytree(shipped("lua"), package / "lua", dirs_exist_ok=True) / "lib" / "write.lua"
    guard = "ns.rev ~= write.rev or ns.seal ~= write.seal or (ns.rev > 0 and ns.hash ~= write.hash)"
    assert guard in script.read_text()
    script.write_text(script.read_text().replace(guard, "false"))
    done = memfence("load", "--json", "--scenario", "hot", "--duration", 1, "--fault", "none", "--keep", "kept", *SMALL)
    assert done.returncode == 1
    assert json.loads(done.stdout)["stale_writes_accepted"] > 0
    kept = {path.name for path in (tmp_path / "kept" / "clients").iterdir()}
    assert "p0.journal" in kept and "plan.json" not in kept  # the plan has the URL, and so the password


@pytest.mark.parametrize("name", [pytest.param("cluster", marks=pytest.mark.wide), "acl"])
def test_a_users_deployment_is_left_as_it_was(backends, name):
    backend, prefix = backends(name), f"test:{secrets.token_hex(6)}"
    with MemFence.from_url(backend.url, prefix=prefix) as fence:
        mine = fence.commit(fence.head("hot", "count"), "mine", agent_id="me")
        before = stored_keys(backend, prefix)
        report = runner.run(Plan(url=backend.url, prefix=prefix, duration=1, fault_every=0.15, processes=2))
        assert verdicts(report) == dict.fromkeys(GUARANTEES, "pass")
        assert set(report["faults"]) == {"kill", "suspend", "fork", "drop", "cut", "silence"}
        assert stored_keys(backend, prefix) == before
        assert fence.head("hot", "count") == mine


@pytest.mark.parametrize("interruption", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.wide)])
def test_an_interrupted_run_removes_its_keys(memfence, client, one_backend, interruption):
    process = memfence.start("load", "--duration", 600, *SMALL, stderr=subprocess.PIPE)
    eventually(lambda: any(key.endswith(":data:hot") for key in stored_keys(one_backend, client.prefix)), 90)
    process.send_signal(interruption)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert stored_keys(one_backend, client.prefix) == []


@pytest.mark.parametrize(("topology", "faults"), [("sentinel", ("failover",)), ("cluster", ("failover", "reshard"))])
def test_by_default_writes_outlive_a_change_of_server(any_binary, monkeypatch, topology, faults):
    monkeypatch.setattr(binaries, "require", lambda: any_binary)
    plan = Plan(topology=topology, faults=faults, duration=3, fault_every=0.1, processes=1)
    report = runner.run(plan)
    assert verdicts(report) == dict.fromkeys(GUARANTEES, "pass")
    assert sum(report["faults"].values()) > 0
    assert report["failover_losses"] == {}


@pytest.mark.parametrize(("replicas", "excused"), [(None, False), (1, False), (0, True)])
def test_only_replicas_0_excuses_a_loss(tmp_path, replicas, excused):
    struck, evidence = threading.Event(), Evidence()
    servers = SimpleNamespace(replicated=True, inflict=lambda fault, chance: struck.set())
    plan = Plan(topology="sentinel", replicas=replicas, faults=("failover",), fault_every=0.01)
    with Journal(tmp_path, "test") as notes, runner._server_faults(plan, servers, None, notes, evidence):
        assert struck.wait(30)
    assert bool(evidence.lossy) == excused


def test_eviction_takes_every_key_with_a_ttl_and_no_other(any_binary, monkeypatch):
    monkeypatch.setattr(binaries, "find", lambda: any_binary)
    monkeypatch.setattr(target, "_EVICTIONS", 2)
    with contextlib.ExitStack() as stack:
        servers = target.start(Plan(), stack)
        admin = servers.nodes[0].admin
        admin.set("lasting", 1)
        admin.set("passing", 1, ex=600)
        evicted = servers.evict(random.Random(0))
        after = admin.info()
        assert evicted == after["evicted_keys"] == 3  # the ballast went twice
        assert admin.keys() == ["lasting"]
        assert (after["maxmemory"], after["maxmemory_policy"]) == (0, "noeviction")


def test_effects_and_limits_hold_while_the_server_evicts(any_binary, monkeypatch):
    monkeypatch.setattr(binaries, "find", lambda: any_binary)
    plan = Plan(scenarios=("effects", "tenants"), faults=("evict",), duration=1, fault_every=0.01, processes=1)
    report = runner.run(plan)
    assert "violated" not in [found["verdict"] for found in report["guarantees"].values()], verdicts(report)
    assert report["faults"]["evict"]
    assert report["evicted_keys"]


def test_faults_really_reach_the_server(any_binary, monkeypatch):
    monkeypatch.setattr(binaries, "find", lambda: any_binary)
    with contextlib.ExitStack() as stack:
        servers = target.start(Plan(), stack)
        admin, chance = servers._primary(None).admin, random.Random(0)
        admin.set("kept", 1)
        sha, run_id = admin.script_load("return 1"), admin.info()["run_id"]
        servers.inflict("flush", chance)
        assert admin.script_exists(sha) == [False]
        servers.inflict("restart", chance)
        assert (admin.info()["run_id"] != run_id, admin.get("kept")) == (True, "1")
        limits = []
        monkeypatch.setattr(target.time, "sleep", lambda seconds: limits.append(admin.info()["maxmemory"]))
        servers.inflict("oom", chance)
        assert [*limits, admin.info()["maxmemory"]] == [1, 0]
        monkeypatch.undo()


def test_forked_and_silenced_clients_lose_nothing(one_backend):
    plan = Plan(url=one_backend.url, scenarios=("many",), faults=("fork", "silence"), processes=1, concurrency=2)
    report = runner.run(replace(plan, prefix=f"test:{secrets.token_hex(6)}", duration=1, fault_every=0.05))
    assert "violated" not in [found["verdict"] for found in report["guarantees"].values()], verdicts(report)
    assert report["faults"]["fork"] and report["guarantees"]["join-once"]["checks"]  # only the forks submit runs


def test_a_silenced_connection_stays_open_and_a_new_one_works(real_backend):
    with Relays(real_backend.url) as relays:
        connect = partial(relays.topology.dialer._class, **relays.topology.dialer.settings)
        assert not relays.silence()
        old, new = connect(), connect()
        old.connect()
        assert relays.silence()
        old.send_command("PING"), new.send_command("PING")
        assert new.read_response() == b"PONG" and not old.can_read(0.05)  # a closed one would raise
        old.disconnect(), new.disconnect()


def test_replies_are_dropped_under_tls_too(any_binary):
    evidence = Evidence()
    with Server(any_binary, tls=True) as server:
        probes.run(Plan(url=server.url), evidence)
    assert not evidence.violations
    assert evidence.checked.total() == len(probes.PROBES)


def test_evidence_is_not_mixed_with_other_files(tmp_path):
    (tmp_path / "mine").touch()
    with pytest.raises(InvalidInput, match="--keep"):
        runner.run(Plan(keep=str(tmp_path)))


def test_no_fault_is_done_to_a_users_server(one_backend):
    with pytest.raises(InvalidInput, match="'flush' cannot be done"):
        runner.run(Plan(url=one_backend.url, faults=("flush",)))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"scenarios": ("warm",)}, "--scenario"),
        ({"scenarios": ("locks",), "naive": True}, "--scenario"),
        ({"faults": ("flood",)}, "--fault"),
        ({"faults": ("fork",), "naive": True}, "--fault"),
        ({"processes": 0}, "--processes"),
        ({"duration": float("nan")}, "--duration"),
        ({"replicas": 1}, "--replicas"),
        ({"url": "unix:///unused", "topology": "cluster"}, "--topology"),
    ],
)
def test_bad_options_are_named(options, named):
    with pytest.raises(InvalidInput, match=named):
        Plan(**options)


def test_what_was_not_tested_is_said(tmp_path, capsys):
    evidence = Evidence()
    evidence.expect("contained", "probe", True, "")
    evidence.probed = evidence.checked.copy()
    evidence.expect("tidy", "leftover-key", True, "")
    report = build(Plan(scenarios=("hot",), faults=("kill",)), "a server", tmp_path, evidence, Census(), 0)
    assert (report["ok"], report["idle_scenarios"], report["faults_not_struck"]) == (False, ["hot"], ["kill"])
    _show(report)
    shown = capsys.readouterr().out
    assert shown.count("probes alone") == 1 and "not tested: kill" in shown and "answered in hot" in shown
