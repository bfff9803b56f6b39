"""What a crash or a failover loses, for each setting: `python benchmarks/durability.py [--rounds N] [--only TEXT]`.

Each round starts servers of its own, commits from several threads while the fault strikes, and then counts the
acknowledged commits that the surviving server does not hold.
"""

import argparse
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from memfence_redis import MemFence, OutcomeUnknown, StaleHead, Unavailable
from memfence_redis._embedded import binaries
from memfence_redis._embedded.server import Server, Setting
from memfence_redis._load.servers import replication
from memfence_redis._load.servers.cluster import Cluster
from memfence_redis._load.servers.sentinel import SentinelGroup

WRITERS = 8
WRITING_SECONDS = 0.5
Deployment = Iterator[tuple[str, Callable[[], object]]]  # its URL, and the fault


@contextlib.contextmanager
def crash(binary: str, *settings: Setting) -> Deployment:
    with Server(binary, settings=settings) as server:
        yield server.url, server.restart


@contextlib.contextmanager
def sentinel(binary: str, *, cut: int = 0, planned: bool = False) -> Deployment:
    """`cut` replicas stop hearing from the primary shortly before it dies."""
    with SentinelGroup(binary) as group:

        def fault() -> None:
            if cut:
                lagging = group.replicas[:cut]
                lagging[0].admin.config_set("replica-priority", 1)  # the worst case: the one promoted is behind
                replication.cut(group.primary, lagging)
                time.sleep(WRITING_SECONDS)
            group.failover(crash=not planned)

        yield group.url, fault


@contextlib.contextmanager
def cluster(binary: str, *, cut: bool = False, planned: bool = False) -> Deployment:
    with Cluster(binary, replicas=1) as shards:

        def fault() -> None:
            if cut:
                shards.cut_replication(0)
                time.sleep(WRITING_SECONDS)
            shards.failover(0, crash=not planned)

        yield shards.url, fault


def logged(fsync: str) -> Callable[[str], contextlib.AbstractContextManager]:
    return lambda binary: crash(binary, ("appendonly", "yes"), ("appendfsync", fsync))


# The fault, how to bring it about, and the values of replicas= to try it with.
CASES = [
    ("kill -9, no persistence", crash, [0]),
    ("kill -9, appendfsync everysec", logged("everysec"), [0]),
    ("kill -9, appendfsync always", logged("always"), [0]),
    ("Sentinel, primary killed", sentinel, [0]),
    ("Sentinel, both replicas cut off, primary killed", partial(sentinel, cut=2), [0, 1]),
    ("Sentinel, one replica cut off and then promoted", partial(sentinel, cut=1), [1, 2]),
    ("Sentinel, SENTINEL FAILOVER", partial(sentinel, planned=True), [0, 1, 2]),
    ("Cluster, replica cut off, primary killed", partial(cluster, cut=True), [0, 1]),
    ("Cluster, CLUSTER FAILOVER", partial(cluster, planned=True), [0]),
]


def write(fence: MemFence, task_id: str, stop: threading.Event) -> set[str]:
    """The seals of the commits that were acknowledged."""
    acknowledged, head = set(), None
    while not stop.is_set():
        try:
            head = fence.commit(head or fence.head(task_id, "log"), len(acknowledged), agent_id="writer")
            acknowledged.add(head.seal)
        except (StaleHead, Unavailable, OutcomeUnknown):
            head = None
        time.sleep(0.002)  # leaves the servers and the fault their share of the processor
    return acknowledged


def measure(deployment: contextlib.AbstractContextManager, replicas: int) -> tuple[int, int]:
    """How many commits were acknowledged, and how many of those are gone."""
    stop, tasks = threading.Event(), [f"task-{number}" for number in range(WRITERS)]
    with deployment as (url, fault), MemFence.from_url(url, replicas=replicas) as fence:
        with ThreadPoolExecutor(WRITERS) as threads:
            jobs = [threads.submit(write, fence, task_id, stop) for task_id in tasks]
            try:
                time.sleep(WRITING_SECONDS)
                fault()
                time.sleep(WRITING_SECONDS)
            finally:
                stop.set()
        acknowledged = set().union(*(job.result() for job in jobs))
        with MemFence.from_url(url) as reader:
            kept = {entry.seal for task_id in tasks for entry in reader.history(task_id, "log")}
    return len(acknowledged), len(acknowledged - kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the faults whose name contains this")
    parser.add_argument("--server", help="a redis-server or valkey-server; by default, the first on PATH")
    options = parser.parse_args()
    binary = options.server or binaries.require()
    print(f"{binary} {'.'.join(map(str, binaries.version(binary)))}, {WRITERS} writers, {options.rounds} rounds\n")
    print("| fault | `replicas=` | acknowledged | lost, in each round |\n|---|---|---|---|")
    for name, deploy, choices in CASES:
        for replicas in choices if options.only in name else ():
            counts, losses = zip(*(measure(deploy(binary), replicas) for _ in range(options.rounds)), strict=True)
            print(f"| {name} | {replicas} | {sum(counts):,} | {'; '.join(f'{n:,}' for n in losses)} |", flush=True)


if __name__ == "__main__":
    main()
