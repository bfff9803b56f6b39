"""Turns figures into rows: what was measured, against what, and whether that meets its target."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from .cases import CASES, ON_REDIS_PY, SLOWLOG_FLOOR_US, Results

# The work, its chief rival, and the target against that, if it has one.
RACES = {
    "agents": ("Streaming agents on one worker", "XADD and XREAD", 1),
    "commit": ("One writer, commit", "WATCH/MULTI", None),
    "update": ("8 processes, update on one head", "WATCH/MULTI", None),
    "writers": ("64 asyncio writers, a head each", "bare script", None),
    "effect": ("A new effect", "Powertools", 0.8),
    "steps": ("Chained steps, one worker", "taskiq", None),
}
SHARDS = 16


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""


class Target(NamedTuple):
    sign: str
    bound: float
    unit: str = "×"

    def __str__(self) -> str:
        return f"{self.sign} {self.bound:,g}{self.unit}"

    def verdict(self, value: float) -> str:
        return "met" if (value >= self.bound if self.sign == "≥" else value <= self.bound) else "missed"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.{1 if value >= 10 else 2}f}"


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, and the range if there is one."""
    low, high = _number(min(values)), _number(max(values))
    return _number(median(values)) + unit + (f" ({low}–{high})" if low != high else "")


def _bounded(work: str, values: list[float], target: Target, theirs: str = "") -> Iterator[Row]:
    if values:
        yield Row(work, spread(values, target.unit), theirs, "", str(target), target.verdict(median(values)))


def _compared(
    work: str, ours: list[float], label: str, theirs: list[float], unit: str, target: Target | None
) -> Iterator[Row]:
    """Ratios are taken within each round, where both sides met the same noise."""
    if not (ours or theirs):
        return
    row = Row(work, spread(ours, unit) if ours else "", f"{label}: {spread(theirs, unit)}" if theirs else "")
    ratios = [one / other for one, other in zip(ours, theirs, strict=False) if other]
    if ratios:
        row = row._replace(ratio=spread(ratios, "×"))
    if target:
        row = row._replace(target=str(target), verdict=target.verdict(median(ratios)) if ratios else "incomplete")
    yield row


def rivals(results: Results, group: str) -> dict[str, list[float]]:
    """The rates of a group's other contenders, fastest first. One that was not run has none."""
    found = {c.label: results.of(c.name, "rate") for c in CASES if c.group == group and c.label != "memfence"}
    return dict(sorted(found.items(), key=lambda rival: -median(rival[1] or [0])))


def _against_rivals(results: Results, group: str, work: str, ours: list[float], bound: float | None) -> Iterator[Row]:
    others, yardstick, unit = rivals(results, group), RACES[group][1], "" if group == "agents" else "/s"
    yield from _compared(work, ours, yardstick, others.pop(yardstick), unit, Target("≥", bound) if bound else None)
    for label, theirs in others.items():
        if theirs:
            work = "… what its own transport buys" if label == ON_REDIS_PY else ""
            yield from (row._replace(ours="") for row in _compared(work, ours, label, theirs, unit, None))


def _race(results: Results, group: str) -> Iterator[Row]:
    work, _, bound = RACES[group]
    return _against_rivals(results, group, work, results.of(f"{group}.memfence", "rate"), bound)


def _instructions(work: str, thousands: list[float], bound: int | None = None) -> Iterator[Row]:
    if bound:
        yield from _bounded(work, thousands, Target("≤", bound, "k"))
    elif thousands:
        yield Row(work, spread(thousands, "k"))


def _round_trips(work: str, values: list[float]) -> Iterator[Row]:
    yield from _bounded(work, [round(value, 2) for value in values], Target("≤", 1, ""))


def _turn(results: Results) -> Iterator[Row]:
    of = results.of
    yield from _race(results, "agents")
    for share in of("agents.memfence", "server_share"):
        yield Row("… of Redis's core, they take", f"{share:.0%}")
    yield from _bounded("Script calls for a turn", of("turn", "scripts"), Target("≤", 500, ""))
    yield from _bounded("Server instructions for a turn", of("instructions.server", "turn_m"), Target("≤", 120, "M"))
    yield from _bounded("From emit to reader, after a pause", of("turn", "first_ms"), Target("≤", 12, " ms"))
    yield from _bounded("… in the middle of a reply", of("turn", "median_ms"), Target("≤", 60, " ms"))
    yield from _instructions("Python instructions for a token", of("instructions.python", "token_k"), 400)
    yield from _instructions("Server instructions for 40 items", of("instructions.server", "items_k"), 150)
    yield from _instructions("Python instructions for 40 items", of("instructions.python", "items_k"), 4000)
    yield from _bounded("Commands of 2,000 waiting steps", of("waiting", "commands"), Target("≤", 2500, "/s"))


def _fairness(results: Results) -> Iterator[Row]:
    for work, figure, target in (
        ("… longest single update", "longest_ms", Target("≤", 250, " ms")),
        ("… slowest writer, of an even share", "least_share", Target("≥", 0.5)),
    ):
        theirs = results.of("update.watch", figure)
        beside = f"WATCH/MULTI: {spread(theirs, target.unit)}" if theirs else ""
        yield from _bounded(work, results.of("update.memfence", figure), target, beside)


def _growth(results: Results) -> Iterator[Row]:
    for figures in results.rounds.get("growth", ()):
        for work, figure, unit in (
            ("A commit at {} tasks and revisions", "commit_us", " µs"),
            ("A step at {} tasks and revisions", "step_us", " µs"),
            ("Peak memory of history, {} revisions", "history_kb", " KB"),
            ("Peak memory of verify, {} revisions", "verify_kb", " KB"),
        ):
            large, small = [figures[f"large_{figure}"]], [figures[f"small_{figure}"]]
            work, label = work.format(_number(figures["large_size"])), f"at {_number(figures['small_size'])}"
            yield from _compared(work, large, label, small, unit, Target("≤", 1.2))


def _longest_script(results: Results) -> Iterator[Row]:
    if not any(case.label == "memfence" and case.name != "import" for case in CASES if case.name in results.rounds):
        return
    target, floor = Target("≤", 10, " ms"), SLOWLOG_FLOOR_US / 1000
    longest, where = max(results.slow_scripts, default=(floor, ""))
    over = sum(milliseconds > target.bound for milliseconds, _ in results.slow_scripts)
    found = f"{_number(longest)} ms ({where}; {over} over {target.bound:g} ms)" if where else f"under {floor} ms"
    yield Row("Longest script", found, target=str(target), verdict=target.verdict(longest))


def _projection(results: Results) -> Iterator[Row]:
    for case, kind in ("steps.memfence", "chained"), ("steps.queued", "queued"):
        if costs := results.of(case, "server_us"):
            yield Row(f"Server CPU time per {kind} step", spread(costs, " µs"))
            for work, shards in (("one shard", 1), (f"{SHARDS} shards", SHARDS)):
                rate = float(f"{shards * 1e6 / median(costs):.2g}")
                yield Row(f"… projected for {work}", f"{rate:,.0f} steps/s", verdict="projection")


def rows(results: Results) -> Iterator[Row]:
    of = results.of
    yield from _turn(results)
    yield from _race(results, "commit")
    yield from _round_trips("… round trips", of("commit.memfence", "round_trips"))
    yield from _instructions("Server instructions for a commit", of("instructions.server", "commit_k"))
    yield from _race(results, "update")
    yield from _fairness(results)
    yield from _race(results, "writers")
    ours, theirs = of("writers.memfence", "lone_rate"), of("writers.script", "lone_rate")
    yield from _compared("… one of them alone", ours, "bare script", theirs, "/s", None)
    yield from _race(results, "effect")
    ours, theirs = of("effect.memfence", "inline_rate"), of("effect.powertools", "rate")
    yield from _compared("… with timeout=None", ours, "Powertools", theirs, "/s", None)
    yield from _round_trips("… round trips of a replay", of("effect.memfence", "replay_round_trips"))
    queued = of("steps.queued", "rate")
    if of("steps.memfence", "rate") or not queued:
        yield from _race(results, "steps")
    if queued:
        yield from _against_rivals(results, "steps", "Every step through the queue, no history", queued, 1.1)
    yield from _instructions("Server instructions for a queued step", of("instructions.server", "step_k"))
    yield from _instructions("Python instructions for a queued step", of("instructions.python", "step_k"), 750)
    yield from _instructions("Python instructions for a new effect", of("instructions.python", "effect_k"), 500)
    yield from _projection(results)
    ours, theirs = of("latency", "start_us"), of("latency", "ping_us")
    yield from _compared("Submit to handler start", ours, "PING", theirs, " µs", None)
    theirs = of("latency", "first_ping_us")
    yield from _compared("… beside a PING after the same pause", ours, "PING", theirs, " µs", None)
    yield from _bounded("Commands of an idle worker", of("idle", "commands"), Target("≤", 20, "/s"))
    yield from _bounded("1,000 concurrent handlers, peak memory", of("crowd", "peak_mb"), Target("≤", 200, " MB"))
    yield from _bounded("… connections opened", of("crowd", "connections"), Target("≤", 16, ""))
    yield from _growth(results)
    yield from _longest_script(results)
    yield from _bounded("Redis memory per 1 KB revision", of("memory", "bytes"), Target("≤", 1500, " B"))
    ours, theirs = of("import", "memfence_ms"), of("import", "dependencies_ms")
    yield from _compared("Importing memfence_redis", ours, "redis, pydantic, structlog", theirs, " ms", None)
