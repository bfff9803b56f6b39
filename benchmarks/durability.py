"""What a crash or a failover loses, and for how long a dead replica stops writes.

    python benchmarks/durability.py [--rounds N] [--only TEXT]

Each round starts servers of its own, commits from several threads while the fault strikes, and then counts the
acknowledged commits that the surviving server does not hold. It exits 1 if, with default settings, a failover lost a
commit or writes did not resume. A replica that is only cut off is waited for, for five minutes a round.
"""

import argparse
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from memfence_redis import MemFence, OutcomeUnknown, StaleHead, Unavailable
from memfence_redis._embedded import binaries
from memfence_redis._embedded.server import Server, Setting
from memfence_redis._embedded.workspace import wait_until
from memfence_redis._load.servers import replication
from memfence_redis._load.servers.cluster import Cluster
from memfence_redis._load.servers.sentinel import SentinelGroup

WRITERS = 8
WRITING_SECONDS = 0.5
CUT_SECONDS = 5  # long enough for clients to find a replica missing, and too short to bar its promotion
RESUMED_AFTER = 2  # seconds. A commit that is acknowledged sooner may have come before the pause.
GIVE_UP_AFTER = 400
Deployment = Iterator[tuple[str, Callable[[], object]]]  # its URL, and the fault


@contextlib.contextmanager
def crash(binary: str, *settings: Setting) -> Deployment:
    with Server(binary, settings=settings) as server:
        yield server.url, server.restart


@contextlib.contextmanager
def sentinel(binary: str, *, cut: int = 0, planned: bool = False) -> Deployment:
    """`cut` replicas stop hearing from the primary some seconds before it dies."""
    with SentinelGroup(binary) as group:

        def fault() -> None:
            if cut:
                lagging = group.replicas[:cut]
                lagging[0].admin.config_set("replica-priority", 1)  # the worst case: the one promoted is behind
                replication.cut(group.primary, lagging)
                time.sleep(CUT_SECONDS)
            group.failover(crash=not planned)

        yield group.url, fault


@contextlib.contextmanager
def cluster(binary: str, *, cut: bool = False, planned: bool = False) -> Deployment:
    with Cluster(binary, replicas=1) as shards:

        def fault() -> None:
            if cut:
                shards.cut_replication(0)
                time.sleep(CUT_SECONDS)
            shards.failover(0, crash=not planned)

        yield shards.url, fault


@contextlib.contextmanager
def restarted(binary: str) -> Deployment:
    """The primary comes back from its log before the sentinels replace it, and its replicas do not find it again."""
    with SentinelGroup(binary, append_only=True) as group:

        def fault() -> None:
            primary = group.primary
            group.cut_replication()
            primary.restart()
            time.sleep(CUT_SECONDS)
            group.failover()

        yield group.url, fault


@contextlib.contextmanager
def promoted_twice(binary: str) -> Deployment:
    """The primary's successor dies too, before the other replica has followed it."""
    with SentinelGroup(binary) as group:

        def fault() -> None:
            old, (first, second) = group.primary, group.replicas
            first.admin.config_set("replica-priority", 1)
            replication.cut(old, [second])  # so that it does not follow the first successor either
            old.kill()
            wait_until(lambda: group.primary is first, "the sentinels to name the first successor")
            time.sleep(2)
            first.kill()
            wait_until(lambda: group.primary is second, "the sentinels to name the second successor")

        yield group.url, fault


@contextlib.contextmanager
def without_a_replica(binary: str, topology: str, how: str) -> Deployment:
    """One replica is killed, frozen or cut off, and never comes back."""
    with contextlib.ExitStack() as stack:
        if topology == "Sentinel":
            group = stack.enter_context(SentinelGroup(binary))
            url, primary, replica = group.url, group.primary, group.replicas[0]
        elif topology == "Cluster":
            shards = stack.enter_context(Cluster(binary, replicas=1))
            url, primary, replica = shards.url, shards.primary(0), shards.replicas(0)[0]
        else:
            primary = stack.enter_context(Server(binary, settings=replication.SETTINGS))
            url, replica = primary.url, stack.enter_context(Server(binary, settings=(("replicaof", *primary.address),)))
            replication.wait_for_replicas(primary, [replica])
        cut_off = partial(replication.cut, primary, [replica])
        yield url, {"killed": replica.kill, "frozen": replica.suspend, "cut off": cut_off}[how]


def logged(fsync: str) -> Callable[[str], contextlib.AbstractContextManager]:
    return lambda binary: crash(binary, ("appendonly", "yes"), ("appendfsync", fsync))


# The fault, how to bring it about, and the values of replicas= to try it with. None is the default.
CRASHES = [
    ("kill -9, no persistence", crash, [None]),
    ("kill -9, appendfsync everysec", logged("everysec"), [None]),
    ("kill -9, appendfsync always", logged("always"), [None]),
]
FAILOVERS = [
    ("Sentinel, primary killed", sentinel, [None]),
    ("Sentinel, both replicas cut off, primary killed", partial(sentinel, cut=2), [None, 0]),
    ("Sentinel, one replica cut off and then promoted", partial(sentinel, cut=1), [None, 1]),
    ("Sentinel, both replicas cut off, primary restarted and then killed", restarted, [None]),
    ("Sentinel, one replica cut off, two primaries killed in turn", promoted_twice, [None]),
    ("Sentinel, SENTINEL FAILOVER", partial(sentinel, planned=True), [None, 0]),
    ("Cluster, replica cut off, primary killed", partial(cluster, cut=True), [None, 0]),
    ("Cluster, CLUSTER FAILOVER", partial(cluster, planned=True), [None]),
]
PAUSES = [
    (f"{topology}, a replica stays {how}", partial(without_a_replica, topology=topology, how=how))
    for topology in ("Plain URL", "Sentinel", "Cluster")
    for how in ("killed", "frozen", "cut off")
]


class Round(NamedTuple):
    acknowledged: int
    lost: int
    pause: float | None  # the longest that a writer went without an acknowledgement; None if one never got another


def write(fence: MemFence, task_id: str, acknowledged: list[tuple[float, str]], stop: threading.Event) -> None:
    """Notes the time and the seal of each commit that is acknowledged."""
    head = None
    while not stop.is_set():
        try:
            head = fence.commit(head or fence.head(task_id, "log"), len(acknowledged), agent_id="writer")
            acknowledged.append((time.monotonic(), head.seal))
        except (StaleHead, Unavailable, OutcomeUnknown):
            head = None
        time.sleep(0.002)  # leaves the servers and the fault their share of the processor


def all_write_after(moment: float, writers: list[list[tuple[float, str]]]) -> bool:
    while not all(commits and commits[-1][0] > moment for commits in writers):
        if time.monotonic() > moment + GIVE_UP_AFTER:
            return False
        time.sleep(0.05)
    return True


def measure(deployment: contextlib.AbstractContextManager, replicas: int | None) -> Round:
    stop, by_task = threading.Event(), {f"task-{number}": list[tuple[float, str]]() for number in range(WRITERS)}
    writers = list(by_task.values())
    with deployment as (url, fault), MemFence.from_url(url, replicas=replicas) as fence:
        with ThreadPoolExecutor(WRITERS) as threads:
            jobs = [threads.submit(write, fence, task_id, commits, stop) for task_id, commits in by_task.items()]
            try:
                all_write_after(time.monotonic() + WRITING_SECONDS, writers)
                fault()
                resumed = all_write_after(time.monotonic() + RESUMED_AFTER, writers)
                time.sleep(WRITING_SECONDS)
            finally:
                stop.set()
        for job in jobs:
            job.result()
        with MemFence.from_url(url) as reader:
            kept = {entry.seal for task_id in by_task for entry in reader.history(task_id, "log")}
    seals = {seal for commits in writers for _, seal in commits}
    pause = max(later - earlier for commits in writers for (earlier, _), (later, _) in pairwise(commits))
    return Round(len(seals), len(seals - kept), pause if resumed else None)


def print_row(name: str, replicas: int | None, rounds: list[Round]) -> None:
    setting, acknowledged = "default" if replicas is None else replicas, sum(each.acknowledged for each in rounds)
    losses = "; ".join(f"{each.lost:,}" for each in rounds)
    pauses = "; ".join("never resumed" if each.pause is None else f"{each.pause:.1f}" for each in rounds)
    print(f"| {name} | {setting} | {acknowledged:,} | {losses} | {pauses} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", help="run the faults whose name contains this; may be repeated")
    parser.add_argument("--server", help="a redis-server or valkey-server; by default, the first on PATH")
    options = parser.parse_args()
    binary, failed = options.server or binaries.require(), False
    print(f"{binary} {'.'.join(map(str, binaries.version(binary)))}, {WRITERS} writers, {options.rounds} rounds\n")
    print("| fault | `replicas=` | acknowledged | lost, in each round | longest pause, in s |\n|---|---|---|---|---|")
    for case in (*CRASHES, *FAILOVERS, *((name, deploy, [None]) for name, deploy in PAUSES)):
        name, deploy, choices = case
        for replicas in choices if any(text in name for text in options.only or [""]) else ():
            rounds = [measure(deploy(binary), replicas) for _ in range(options.rounds)]
            print_row(name, replicas, rounds)
            if replicas is None and case not in CRASHES:
                failed |= any(each.lost or each.pause is None for each in rounds)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
