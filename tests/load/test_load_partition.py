"""The partition fault, and the network namespaces that it needs."""

import contextlib
import json
import signal
import subprocess
from pathlib import Path

import pytest
from harness import eventually

from memfence_redis import ConfigError
from memfence_redis._embedded.workspace import LOOPBACK
from memfence_redis._load import target
from memfence_redis._load.plan import Plan
from memfence_redis._load.servers.network import Network

LOAD = "load", "--topology", "sentinel", "--scenario", "many", "--processes", 2, "--concurrency", 1
NO_URL = {"MEMFENCE_URL": ""}


@pytest.fixture
def namespaces(any_binary):
    """Gives a function that lists those of a process."""
    try:
        with Network(1) as network:
            subprocess.run([*network.hosts[0].launcher, "true"], check=True, capture_output=True)
    except (ConfigError, subprocess.CalledProcessError) as error:
        pytest.skip(f"network namespaces cannot be used here: {error}")
    return lambda process: [path.name for path in Path("/var/run/netns").glob(f"memfence-{process.pid}-*")]


def pids_in(names):
    asked = (subprocess.run(["ip", "netns", "pids", name], capture_output=True, text=True) for name in names)
    return {int(pid) for answer in asked for pid in answer.stdout.split()}


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_confirmed_writes_outlive_a_partition(memfence, namespaces):
    arguments = *LOAD, "--fault", "partition", "--duration", 3, "--fault-every", 0.05, "--json"
    process = memfence.start(*arguments, extra_env=NO_URL, stdout=subprocess.PIPE)
    report = json.loads(process.communicate()[0])
    assert report["faults"]["partition"]  # it counts only once the majority has replaced a primary that still runs
    assert [found["examples"] for found in report["guarantees"].values() if found["violations"]] == []
    assert report["failover_losses"] == {}
    assert namespaces(process) == []


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_namespace_and_no_process(memfence, namespaces, interruption):
    process = memfence.start(*LOAD, "--duration", 600, "--fault", "partition", extra_env=NO_URL)
    eventually(lambda: len(namespaces(process)) == 6, 90)  # three servers', two clients', and the bridge's
    hosts = sorted(namespaces(process))[1:]
    eventually(lambda: all(pids_in([host]) for host in reversed(hosts)), 90)
    inside = pids_in(namespaces(process))
    assert process.pid in inside  # so not even the tester dials through the machine's own network
    process.send_signal(interruption)
    process.wait()
    eventually(lambda: not namespaces(process) and all(map(has_ended, inside)), 30)


def test_without_namespaces_only_a_partition_that_was_asked_for_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with contextlib.ExitStack() as stack:
        assert target._hosts(Plan(topology="sentinel"), stack, 3) == (None, [LOOPBACK] * 3)
        with pytest.raises(ConfigError, match="A partition needs network namespaces"):
            target._hosts(Plan(topology="sentinel", faults=("partition",)), stack, 3)
