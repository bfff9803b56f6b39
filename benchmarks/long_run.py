"""Runs `memfence load` on standalone, Sentinel and Cluster, seed after seed, until the goals are reached.

Each seed's report is saved in --reports as it ends, so the same command resumes an interrupted run. A seed that fails
leaves its journals, logs and data there too. Prints the run's tables, and exits 1 unless all is well.
The partitions need root on Linux, and iproute2.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

Report = dict[str, Any]


class Lane(NamedTuple):
    name: str
    title: str
    arguments: str
    first_goals: tuple[str, ...]


OPERATIONS, PROGRAMS, FAULTS, FAILOVERS = "operations", "replayed programs", "faults", "failovers and partitions"
# Named, so that a fault which this machine cannot do is an error at the start.
_ANYWHERE = "kill,suspend,fork,drop,cut,silence,flush,restart,oom,full,evict"
_REPLICATED = f"{_ANYWHERE},failover,partition"
LANES = (
    Lane(
        "standalone", "standalone", f"--topology standalone --fault {_ANYWHERE}", (PROGRAMS,)
    ),  # they cost half as much here
    Lane("sentinel", "Sentinel", f"--topology sentinel --fault {_REPLICATED}", (FAILOVERS, OPERATIONS)),
    Lane("cluster", "Cluster", f"--topology cluster --fault {_REPLICATED},reshard", (FAILOVERS, OPERATIONS)),
)
# Two at a time: one that is failing over leaves the processors idle, and three starve each other on two cores.
SIDE_BY_SIDE = LANES[:1], LANES[1:]
# Starting a process takes as long as thousands of operations, so where volume counts, other faults come more often.
_FOR_VOLUME = "--processes 2 --fault-every 1.2" + " --fault drop,cut,flush" * 6
EVERYTHING = "--processes 3 --concurrency 8 --fault-every 0.8"
ARCHIVE = "--processes 2 --concurrency 16 --fault-every 0.8 --scenario archive"
EVERYTHING_EVERY = 11  # seeds, and so is the archive. It is prime, so that both come to each server.
MIX_FOR_GOAL = {
    OPERATIONS: f"{_FOR_VOLUME} --concurrency 64 --scenario effects,locks",
    PROGRAMS: f"{_FOR_VOLUME} --concurrency 24 --scenario contests",
    FAULTS: EVERYTHING,
    FAILOVERS: "--processes 2 --concurrency 16 --fault-every 0.7 --scenario contests"
    + " --fault failover,partition,drop,cut" * 6,
}
MOST_OF_MANY = 0.25  # lightly contended commits are the cheapest operations, and show the least
MOST_FAILURES = 3
EXTRAS = "evicted_keys", "archived_tasks"
HEADLINES = "lost_updates", "stale_writes_accepted", "duplicate_effects", "stuck_runs", "lost_runs", "unknown_effects"


class Record:
    """The folder of reports. A seed that ended without a report has a file with its error instead."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    def reports(self, *lanes: Lane) -> list[Report]:
        return [json.loads(path.read_text()) for lane in lanes for path in self._folder.glob(f"{lane.name}-*.json")]

    def failures(self) -> list[str]:
        return [path.read_text() for path in sorted(self._folder.glob("*.failure"))]

    def next_seed(self, lane: Lane) -> int:
        return next(seed for seed in count() if not any(self._folder.glob(f"{lane.name}-{seed}.*")))

    def play(self, lane: Lane, mix: str, duration: float, servers: Sequence[Path]) -> bool:
        """Plays the lane's next seed. Returns False if that was interrupted."""
        seed = self.next_seed(lane)
        stem, started = self._folder / f"{lane.name}-{seed}", time.monotonic()
        command = f"load {lane.arguments} {mix} --duration {duration} --seed {seed}"
        server = servers[(seed + LANES.index(lane)) % len(servers)] if servers else None
        done = subprocess.run(
            [sys.executable, "-m", "memfence_redis", *command.split(), "--json", "--keep", f"{stem}.evidence"],
            capture_output=True,
            text=True,
            env=os.environ | {"PATH": path_for(server)} if server else None,
        )
        if done.returncode in (130, -signal.SIGINT, -signal.SIGTERM):
            return False
        trouble = done.stderr.strip() or f"exit {done.returncode}"
        if done.stdout:  # one scenario may have been idle throughout an outage, which the totals make up for
            report = json.loads(done.stdout) | {"command": command, "seconds": round(time.monotonic() - started)}
            trouble = "\n".join(example for found in report["guarantees"].values() for example in found["examples"])
            _save(stem.with_suffix(".json"), json.dumps(report))
        if trouble:
            _save(
                stem.with_suffix(".failure"),
                f"{stem.name} failed on {server or 'the server on PATH'}: memfence {command}\n{trouble}\n",
            )
        totals = ", ".join(f"{total:,} {name}" for name, total in reached(self.reports(*LANES)).items())
        print(f"{stem.name} {'FAILED' if trouble else 'passed'}; so far {totals}", file=sys.stderr)
        return True


def path_for(server: Path) -> str:
    """`memfence load` takes its server from PATH."""
    return os.pathsep.join([str(server.parent), *os.get_exec_path()])


def server_at(text: str) -> Path:
    server = Path(text).expanduser().absolute()
    path = path_for(server)
    found = shutil.which("valkey-server", path=path) or shutil.which("redis-server", path=path)
    if not (found and server.exists() and server.samefile(found)):
        raise argparse.ArgumentTypeError(f"with its folder first on PATH, `memfence load` would start {found} instead")
    return server


def _save(path: Path, text: str) -> None:
    """Whole or not at all, since other lanes are reading."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)


def reached(reports: list[Report]) -> dict[str, int]:
    faults = added(report["faults"] for report in reports)
    return {
        OPERATIONS: sum(report["operations"] for report in reports),
        PROGRAMS: sum(report["replayed_programs"] for report in reports),
        FAULTS: faults.total(),
        FAILOVERS: faults["failover"] + faults["partition"],
    }


def missed(goals: dict[str, int], reports: list[Report]) -> list[str]:
    return [f"{total:,} of {goals[name]:,} {name}" for name, total in reached(reports).items() if total < goals[name]]


def added(counts: Iterable[dict[str, int]]) -> Counter[str]:
    total = Counter[str]()
    for each in counts:
        total.update(each)  # unlike +, this keeps the zeros
    return total


def by_scenario(reports: list[Report]) -> Counter[str]:
    return added({name: row["operations"] for name, row in report["scenarios"].items()} for report in reports)


def mix_for(lane: Lane, seed: int, goals: dict[str, int], reports: list[Report]) -> str:
    """Most seeds serve the goal that is furthest off, of the lane's own until those are reached."""
    if seed % EVERYTHING_EVERY == 0:
        return EVERYTHING
    if seed % EVERYTHING_EVERY == 3:
        return ARCHIVE
    totals = reached(reports)
    unmet = [name for name in lane.first_goals if totals[name] < goals[name]] or [OPERATIONS, PROGRAMS, FAULTS]
    goal = min(unmet, key=lambda name: (totals[name] + 1) / (goals[name] + 1))
    has_room = goal == OPERATIONS and by_scenario(reports)["many"] < MOST_OF_MANY * totals[OPERATIONS]
    return MIX_FOR_GOAL[goal] + " --scenario many" * has_room


def play(record: Record, goals: dict[str, int], duration: float, servers: Sequence[Path]) -> None:
    interrupted = threading.Event()

    def may_go_on() -> bool:
        return not interrupted.is_set() and len(record.failures()) < MOST_FAILURES

    def until_the_goals(lanes: Sequence[Lane]) -> None:
        while may_go_on() and missed(goals, reports := record.reports(*LANES)):
            lane = min(lanes, key=record.next_seed)
            if not record.play(lane, mix_for(lane, record.next_seed(lane), goals, reports), duration, servers):
                interrupted.set()

    with ThreadPoolExecutor(len(SIDE_BY_SIDE)) as pool:
        try:
            list(pool.map(until_the_goals, SIDE_BY_SIDE))
        except KeyboardInterrupt:
            interrupted.set()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if rows := list(rows):
        rule = "|".join("---" if index == 0 else "--:" for index in range(len(header)))
        lines = [" | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row) for row in rows]
        print(f"| {' | '.join(header).replace('_', ' ')} |", f"|{rule}|", *(f"| {each} |" for each in lines), sep="\n")
        print()


def print_totals(record: Record) -> None:
    groups = {lane.title: record.reports(lane) for lane in LANES} | {"**total**": record.reports(*LANES)}
    everything = groups["**total**"]
    print_table(
        ["topology", "seeds", *reached([]), *HEADLINES],
        (
            [title, len(reports), *reached(reports).values(), *(sum(r[name] for r in reports) for name in HEADLINES)]
            for title, reports in groups.items()
        ),
    )
    by_server = defaultdict(list)
    for report in everything:
        by_server[", ".join(report["versions"])].append(report)
    print_table(
        ["server", "seeds", *reached([]), "evicted_keys", "tasks encrypted, archived and restored"],
        (
            [server, len(reports), *reached(reports).values(), *(sum(r[name] for r in reports) for name in EXTRAS)]
            for server, reports in sorted(by_server.items())
        ),
    )
    faults = [added(report["faults"] for report in reports) for reports in groups.values()]
    print_table(["fault", *groups], ([f"`{name}`", *(each.get(name, "-") for each in faults)] for name in faults[-1]))
    played = by_scenario(everything)
    operations = max(reached(everything)[OPERATIONS], 1)
    print_table(
        ["scenario", "operations", "share"],
        ([f"`{name}`", total, f"{total / operations:.1%}"] for name, total in played.most_common()),
    )
    print_table(["guarantee", "verdict", "checks"], verdicts(everything))
    stranded = sum(report["stranded_writes"] for report in everything)
    print(f"Primaries that a partition had cut off went on to make {stranded:,} changes to keys.")
    minutes = max(sum(report["seconds"] for report in record.reports(*lanes)) for lanes in SIDE_BY_SIDE) / 60
    print(f"It took {minutes:.0f} minutes.\n")


def verdicts(reports: list[Report]) -> Iterable[tuple[str, str, int]]:
    for name in reports[0]["guarantees"] if reports else ():
        found = [report["guarantees"][name] for report in reports if report["guarantees"][name]["checks"]]
        verdict = "pass" if found else "not exercised"
        if any(each["violations"] for each in found):
            verdict = "**violated**"
        elif found and all(each["probes_only"] for each in found):
            verdict += ", by probes alone"
        yield name, verdict, sum(each["checks"] for each in found)


def shortfalls(record: Record, goals: dict[str, int]) -> list[str]:
    found = [f"Only {total}." for total in missed(goals, record.reports(*LANES))]
    for lane in LANES:
        faults = added(report["faults"] for report in record.reports(lane))
        found += [f"{lane.name}: {fault} never struck." for fault, struck in faults.items() if not struck]
    found += [f"No {name.replace('_', ' ')}." for name in EXTRAS if not any(r[name] for r in record.reports(*LANES))]
    return found + record.failures()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=3_000_000)
    parser.add_argument("--programs", type=int, default=200_000, help="steps that are replayed after a race")
    parser.add_argument("--faults", type=int, default=3000)
    parser.add_argument("--failovers", type=int, default=100, help="of those faults, failovers and partitions")
    parser.add_argument(
        "--server",
        type=server_at,
        action="append",
        default=[],
        help="a program; repeat it, and seeds take them in turn",
    )
    parser.add_argument("--duration", type=float, default=60, help="seconds of load for each seed")
    parser.add_argument("--reports", type=Path, default=Path("reports/long_run"), help="a folder")
    parser.add_argument("--sum-up", action="store_true", help="play nothing, and print what the reports come to")
    options = parser.parse_args()
    goals = {
        OPERATIONS: options.operations,
        PROGRAMS: options.programs,
        FAULTS: options.faults,
        FAILOVERS: options.failovers,
    }
    record = Record(options.reports)
    if not options.sum_up:
        play(record, goals, options.duration, options.server)
    print_totals(record)
    print("\n".join(found := shortfalls(record, goals)) or "Every goal was reached, and no guarantee was violated.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
