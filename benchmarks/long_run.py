"""Runs `memfence load` on standalone, Sentinel and Cluster, seed after seed, until the goals are reached.

Each seed's report is saved in --reports as it ends, so the same command resumes an interrupted run. A seed that fails
leaves its journals, logs and data there too. Prints the run's tables, and exits 1 unless all is well.
The partitions need root on Linux, and iproute2.
"""

import argparse
import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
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


# Named, so that a fault which this machine cannot do is an error at the start.
_ANYWHERE = "kill,suspend,fork,drop,cut,silence,flush,restart,oom,full,evict"
_REPLICATED = f"{_ANYWHERE},failover,partition"
CONFIRMED = (
    Lane("standalone", "standalone", f"--topology standalone --fault {_ANYWHERE}"),
    Lane("sentinel", "Sentinel", f"--topology sentinel --fault {_REPLICATED}"),
    Lane("cluster", "Cluster", f"--topology cluster --fault {_REPLICATED},reshard"),
)
# Two at a time: one that is failing over leaves the processors idle, and three starve each other on two cores.
SIDE_BY_SIDE = CONFIRMED[:1], CONFIRMED[1:]
UNCONFIRMED = (
    Lane("unconfirmed-sentinel", "Sentinel", "--topology sentinel --replicas 0 --fault failover,partition"),
    Lane("unconfirmed-cluster", "Cluster", "--topology cluster --replicas 0 --fault failover,partition"),
)
# Starting a process takes as long as thousands of operations, so where volume counts, other faults come more often.
_FOR_VOLUME = "--processes 2 --fault-every 1.5" + " --fault drop,cut,flush" * 6
EVERYTHING = "--processes 3 --concurrency 8 --fault-every 0.8"
ARCHIVE = "--processes 2 --concurrency 16 --fault-every 0.8 --scenario archive"
EVERYTHING_EVERY = 6  # seeds, and so is the archive
MIX_FOR_GOAL = {
    "operations": f"{_FOR_VOLUME} --concurrency 64 --scenario many,effects,locks",
    "feature steps": f"{_FOR_VOLUME} --concurrency 32 --scenario orders",
    "faults": EVERYTHING,
}
MOST_FAILURES = 3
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

    def play(self, lane: Lane, mix: str, duration: float) -> bool:
        """Plays the lane's next seed. Returns False if that was interrupted."""
        seed = self.next_seed(lane)
        stem, started = self._folder / f"{lane.name}-{seed}", time.monotonic()
        command = f"load {lane.arguments} {mix} --duration {duration} --seed {seed}"
        done = subprocess.run(
            [sys.executable, "-m", "memfence_redis", *command.split(), "--json", "--keep", f"{stem}.evidence"],
            capture_output=True,
            text=True,
        )
        if done.returncode in (130, -signal.SIGINT, -signal.SIGTERM):
            return False
        trouble = done.stderr.strip() or f"exit {done.returncode}"
        if done.stdout:  # one scenario may have been idle throughout an outage, which the totals make up for
            report = json.loads(done.stdout) | {"command": command, "seconds": round(time.monotonic() - started)}
            trouble = "\n".join(example for found in report["guarantees"].values() for example in found["examples"])
            _save(stem.with_suffix(".json"), json.dumps(report))
        if trouble:
            _save(stem.with_suffix(".failure"), f"{stem.name} failed: memfence {command}\n{trouble}\n")
        totals = ", ".join(f"{total:,} {name}" for name, total in reached(self.reports(*CONFIRMED)).items())
        print(f"{stem.name} {'FAILED' if trouble else 'passed'}; so far {totals}", file=sys.stderr)
        return True


def _save(path: Path, text: str) -> None:
    """Whole or not at all, since other lanes are reading."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)


def reached(reports: list[Report]) -> dict[str, int]:
    return {
        "operations": sum(report["operations"] for report in reports),
        "feature steps": sum(report["featured_steps"] for report in reports),
        "faults": added(report["faults"] for report in reports).total(),
    }


def missed(goals: dict[str, int], reports: list[Report]) -> list[str]:
    return [f"{total:,} of {goals[name]:,} {name}" for name, total in reached(reports).items() if total < goals[name]]


def added(counts: Iterable[dict[str, int]]) -> Counter[str]:
    total = Counter[str]()
    for each in counts:
        total.update(each)  # unlike +, this keeps the zeros
    return total


def mix_for(lane: Lane, seed: int, goals: dict[str, int], reports: list[Report]) -> str:
    """Standalone, the fastest, serves the goal that is furthest off. The others alternate, so that each sees both."""
    if seed % EVERYTHING_EVERY == 0:
        return EVERYTHING
    if seed % EVERYTHING_EVERY == 3:
        return ARCHIVE
    if lane.name != "standalone":
        return MIX_FOR_GOAL["feature steps" if seed % 2 else "operations"]
    totals = reached(reports)
    return MIX_FOR_GOAL[min(goals, key=lambda name: (totals[name] + 1) / (goals[name] + 1))]


def play(record: Record, goals: dict[str, int], duration: float) -> None:
    interrupted = threading.Event()

    def may_go_on() -> bool:
        return not interrupted.is_set() and len(record.failures()) < MOST_FAILURES

    def until_the_goals(lanes: Sequence[Lane]) -> None:
        while may_go_on() and missed(goals, reports := record.reports(*CONFIRMED)):
            lane = min(lanes, key=record.next_seed)
            if not record.play(lane, mix_for(lane, record.next_seed(lane), goals, reports), duration):
                interrupted.set()

    def once(lane: Lane) -> None:
        if may_go_on() and not record.reports(lane):
            record.play(lane, EVERYTHING, duration)

    with ThreadPoolExecutor(len(SIDE_BY_SIDE)) as pool:
        try:
            list(pool.map(until_the_goals, SIDE_BY_SIDE))
            list(pool.map(once, UNCONFIRMED))
        except KeyboardInterrupt:
            interrupted.set()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if rows := list(rows):
        rule = "|".join("---" if index == 0 else "--:" for index in range(len(header)))
        lines = [" | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row) for row in rows]
        print(f"| {' | '.join(header).replace('_', ' ')} |", f"|{rule}|", *(f"| {each} |" for each in lines), sep="\n")
        print()


def print_totals(record: Record) -> None:
    groups = {lane.title: record.reports(lane) for lane in CONFIRMED} | {"**total**": record.reports(*CONFIRMED)}
    everything = groups["**total**"]
    print_table(
        ["topology", "seeds", *reached([]), *HEADLINES],
        (
            [title, len(reports), *reached(reports).values(), *(sum(r[name] for r in reports) for name in HEADLINES)]
            for title, reports in groups.items()
        ),
    )
    faults = [added(report["faults"] for report in reports) for reports in groups.values()]
    print_table(["fault", *groups], ([f"`{name}`", *(each.get(name, "-") for each in faults)] for name in faults[-1]))
    played = added({name: row["operations"] for name, row in report["scenarios"].items()} for report in everything)
    operations = max(reached(everything)["operations"], 1)
    print_table(
        ["scenario", "operations", "share"],
        ([f"`{name}`", total, f"{total / operations:.1%}"] for name, total in played.most_common()),
    )
    print_table(["feature", "steps"], added(report["steps_by_feature"] for report in everything).most_common())
    print_table(["guarantee", "verdict", "checks"], verdicts(everything))
    stranded = sum(report["stranded_writes"] for report in everything)
    print(f"Primaries that a partition had cut off went on to make {stranded:,} changes to keys.")
    print(f"Redis evicted {sum(report['evicted_keys'] for report in everything):,} keys.")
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


def print_losses(record: Record) -> None:
    reports = [(lane.title, report) for lane in UNCONFIRMED for report in record.reports(lane)]
    kinds = list(added(report["failover_losses"] for _, report in reports))
    print_table(
        ["with `replicas=0`", "operations", "failovers", "partitions", *kinds, "unknown effects"],
        (
            [
                title,
                report["operations"],
                report["faults"]["failover"],
                report["faults"]["partition"],
                *(report["failover_losses"].get(kind, 0) for kind in kinds),
                report["unknown_effects"],
            ]
            for title, report in reports
        ),
    )


def shortfalls(record: Record, goals: dict[str, int]) -> list[str]:
    found = [f"Only {total}." for total in missed(goals, record.reports(*CONFIRMED))]
    for lane in CONFIRMED:
        faults = added(report["faults"] for report in record.reports(lane))
        found += [f"{lane.name}: {fault} never struck." for fault, struck in faults.items() if not struck]
    return found + record.failures()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=3_000_000)
    parser.add_argument("--feature-steps", type=int, default=500_000, help="steps that wait, stream, append and so on")
    parser.add_argument("--faults", type=int, default=3000)
    parser.add_argument("--duration", type=float, default=60, help="seconds of load for each seed")
    parser.add_argument("--reports", type=Path, default=Path("reports/long_run"), help="a folder")
    parser.add_argument("--sum-up", action="store_true", help="play nothing, and print what the reports come to")
    options = parser.parse_args()
    goals = {"operations": options.operations, "feature steps": options.feature_steps, "faults": options.faults}
    record = Record(options.reports)
    if not options.sum_up:
        play(record, goals, options.duration)
    print_totals(record)
    print_losses(record)
    print("\n".join(found := shortfalls(record, goals)) or "Every goal was reached, and no guarantee was violated.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
