"""A run's figures and verdicts, as plain JSON values."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from . import journal
from .census import Census
from .evidence import GUARANTEES, Evidence
from .plan import Plan

HEADLINES = {
    "lost_updates": "lost-update",
    "stale_writes_accepted": "stale-write",
    "duplicate_effects": "duplicate-effect",
    "stuck_runs": "stuck-run",
    "lost_runs": "lost-run",
}
_LOSSES = HEADLINES | {
    "lost_signals": "lost-signal",
    "false_streams": "false-stream",
    "repeated_calls": "repeated-call",
}


def build(
    plan: Plan, server: str, folder: Path, evidence: Evidence, steps: Census, unknown_effects: int
) -> dict[str, Any]:
    scenarios = _figures(plan, folder, steps)
    faults = Counter(dict.fromkeys(plan.faults or (), 0))
    faults.update(fault for _, fault in journal.read(folder, "fault"))
    options = "seed", "processes", "concurrency", "payload", "duration", "lease", "replicas", "naive", "prefix"
    idle = [name for name, figures in scenarios.items() if not figures["operations"]]
    steps_beside = sum(landed for name, landed in steps.by_scenario.items() if name not in scenarios)
    return {
        "ok": not (evidence.violations or idle),
        "server": server,
        **{option: getattr(plan, option) for option in options},
        "operations": sum(figures["operations"] for figures in scenarios.values()) + steps_beside,
        "steps": steps.by_scenario.total(),
        "replayed_programs": steps.replayed_programs,
        "archived_tasks": sum(tasks for _, tasks in journal.read(folder, "restored")),
        "scenarios": scenarios,
        "idle_scenarios": idle,
        "faults": dict(faults),
        "faults_not_struck": [fault for fault, count in faults.items() if not count],
        "stranded_writes": sum(writes for _, writes in journal.read(folder, "stranded")),
        "evicted_keys": sum(keys for _, keys in journal.read(folder, "evicted")),
        **{name: evidence.count(check) for name, check in HEADLINES.items()},
        "unknown_effects": unknown_effects,
        "failover_losses": {name: evidence.losses[check] for name, check in _LOSSES.items() if evidence.losses[check]},
        "guarantees": {name: evidence.verdict(name) for name in GUARANTEES},
    }


def _figures(plan: Plan, folder: Path, steps: Census) -> dict[str, dict[str, Any]]:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    latencies = defaultdict(list)
    for scenario, landed in steps.by_scenario.items():
        totals[scenario]["operations"] = landed
    for _, scenario, outcome, seconds, operations, tries, conflicts in journal.read(folder, "round"):
        total = totals[scenario]
        total[outcome] += 1
        total["operations"] += operations
        total["tries"] += tries
        total["conflicts"] += conflicts
        latencies[scenario].append(seconds)
    return {
        scenario: {
            "operations": totals[scenario]["operations"],
            "steps": steps.by_scenario[scenario],
            "per_second": round(totals[scenario]["operations"] * len(plan.phases) / plan.duration),
            "p50_ms": _percentile(latencies[scenario], 0.5),
            "p99_ms": _percentile(latencies[scenario], 0.99),
            "conflict_rate": round(totals[scenario]["conflicts"] / max(totals[scenario]["tries"], 1), 4),
            "unanswered": totals[scenario]["unanswered"],
            "rollbacks_reported": totals[scenario]["rolled_back"],
        }
        for scenario in plan.phases
    }


def _percentile(seconds: list[float], share: float) -> float | None:
    return round(1000 * sorted(seconds)[math.ceil(share * len(seconds)) - 1], 2) if seconds else None
