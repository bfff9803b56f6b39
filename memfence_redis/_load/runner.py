"""One run from start to end: probes, load under faults, recovery, the check, and clearing up."""

import contextlib
import random
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from .._embedded.workspace import Workspace
from ..client import MemFence
from ..errors import InvalidInput, MemFenceError
from ..models import Effect, RunState
from ..worker import Worker
from . import archives, backlog, census, contests, journal, pipeline, probes, races, replays, report, target, tenants
from .checker import Checker, check_requests, check_tidy
from .evidence import Evidence
from .journal import Journal
from .plan import CLIENT_FAULTS, SERVER_FAULTS, Plan
from .processes import ClientProcesses
from .stored import Stored

# Called with what is going on, and the share of the load that is done.
Progress = Callable[[str, float], object]

_TICK = 0.02
_PATIENCE = 30
_STUCK_AFTER = 40  # if the process that should wake a step is killed, a timer does it after 30 s
_TOOLS = ("charge", races.TOOL, contests.TOOL, *replays.TOOLS)  # not the probes'


def run(plan: Plan, progress: Progress = lambda stage, share: None) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        progress("starting", 0)
        if plan.keep:
            _require_room(Path(plan.keep))
        servers, given = target.start(plan, stack), bool(plan.url)
        plan = replace(
            plan,
            url=servers.url,
            topology=None,
            prefix=f"{plan.prefix}:load-{secrets.token_hex(6)}",  # below the user's, which their ACL allows
            faults=servers.choose(plan),
        )
        fence = stack.enter_context(
            MemFence.from_url(servers.url, prefix=plan.prefix, replicas=plan.replicas, patience=_PATIENCE)
        )
        stored, evidence = Stored(fence), Evidence()
        if given:
            stack.callback(_remove, stored, plan.prefix)
        workspace = stack.enter_context(Workspace())
        folder, own = workspace.folder, stack.enter_context(Journal(workspace.folder, "parent"))
        keep = cache(partial(_keep, plan, folder, servers))
        stack.push(lambda kind, *_: keep() if kind and issubclass(kind, Exception) else None)
        if not plan.naive:
            progress("probing", 0)
            probes.run(plan, evidence)
            evidence.probed = evidence.checked.copy()
        with ClientProcesses(plan, workspace, own, servers.client_hosts) as clients:
            clients.start()
            with _server_faults(plan, servers, fence, own, evidence) as raise_if_failed:
                for stage, share in _load(plan, clients):
                    raise_if_failed()
                    progress(stage, share)
                progress("recovering", 1)
                clients.stop()
        steps = census.take(() if plan.naive else fence.runs(state="done"), folder)
        unknown_effects = 0 if plan.naive else recover(plan, fence, folder, own)
        progress("checking", 1)
        checker = Checker(stored, folder, plan.payload, evidence)
        if plan.naive:
            checker.check_naive(plan.prefix)
        else:
            checker.check()
            tenants.check_limits(folder, plan.lease, evidence)
            check_requests(fence, folder, evidence)
            if archives.NAME in plan.phases:
                own.note("restored", archives.check(plan, folder, evidence))
            if evidence.violations:
                keep()  # before the tasks are deleted
            check_tidy(stored, fence.delete, evidence)
        if evidence.violations:
            keep()
        built = report.build(plan, servers.description, folder, evidence, steps, unknown_effects)
        return built | {"versions": servers.versions()}


def _require_room(kept: Path) -> None:
    if kept.exists() and not (kept.is_dir() and not any(kept.iterdir())):
        raise InvalidInput(f"--keep is {kept}, which is in use.", "Name a folder that is new or empty.")


def _keep(plan: Plan, folder: Path, servers: target.Target) -> None:
    """Copies the clients' journals and logs, and the private servers' logs and data. The rest holds passwords."""
    sources = {"clients": folder} | {f"server-{node.port}": node.folder for node in servers.nodes}
    for name, source in sources.items() if plan.keep else ():
        with contextlib.suppress(shutil.Error):  # a running server replaces its files
            shutil.copytree(source, Path(plan.keep or "", name), ignore=shutil.ignore_patterns("plan.json", "*.conf"))


def _load(plan: Plan, clients: ClientProcesses) -> Iterator[tuple[str, float]]:
    """Plays each scenario for an equal share of the time."""
    chance, started = random.Random(f"{plan.seed}/clients"), time.monotonic()
    faults, due = _shuffled_rounds(plan, CLIENT_FAULTS, chance), plan.fault_every / 2
    while (elapsed := time.monotonic() - started) < plan.duration:
        scenario = plan.phases[int(elapsed / plan.duration * len(plan.phases))]
        clients.tend()
        clients.play(scenario)
        if elapsed >= due and (fault := next(faults, None)):
            clients.inflict(fault, chance)
            due = elapsed + plan.fault_every * chance.uniform(0.5, 1.5)
        yield scenario, elapsed / plan.duration
        time.sleep(_TICK)


def _shuffled_rounds(plan: Plan, kinds: Sequence[str], chance: random.Random) -> Iterator[str]:
    """The faults in shuffled rounds, so that each comes once before any comes twice."""
    faults = [fault for fault in plan.faults or () if fault in kinds]
    while faults:
        yield from chance.sample(faults, len(faults))


@contextlib.contextmanager
def _server_faults(
    plan: Plan, servers: target.Target, fence: MemFence, own: Journal, evidence: Evidence
) -> Iterator[Callable[[], object]]:
    """On a thread, since they take seconds, in which the faults on clients go on."""
    chance, over = random.Random(f"{plan.seed}/servers"), threading.Event()
    last_call = time.monotonic() + plan.duration

    def inflict() -> None:
        for fault in _shuffled_rounds(plan, SERVER_FAULTS, chance):
            pause = 3 * plan.fault_every * chance.uniform(0.5, 1.5)
            if over.wait(pause) or time.monotonic() > last_call:
                return
            began = time.time()
            if fault == "full":
                backlog.drain(fence, servers.full(chance), plan.lease, evidence)
            elif fault == "partition":
                own.note("stranded", servers.partition(chance))
            elif fault == "evict":
                own.note("evicted", evicted := servers.evict(chance))
                if not evicted:
                    continue
            else:
                servers.inflict(fault, chance)
            own.note("fault", fault)
            # A slow restart ends in a failover too. A suspended client notes what it was told up to a lease late.
            if servers.replicated and plan.replicas == 0 and fault in ("failover", "partition", "restart"):
                evidence.lossy.append((began, time.time() + 2 * plan.lease))

    with ThreadPoolExecutor(1) as thread:
        inflicting = thread.submit(inflict)
        try:
            yield lambda: inflicting.done() and inflicting.result()
        finally:
            over.set()
        inflicting.result()


def recover(plan: Plan, fence: MemFence, folder: Path, own: Journal) -> int:
    """Finishes the runs, as an operator with a fresh worker would. Returns how many effects were unknown.

    Every client has ended, so the journal now says for certain whether an unknown effect happened.
    """
    unknown: set[str] = set()
    stored = Stored(fence)
    with Worker(pipeline.build(own, plan.payload), fence, concurrency=64, lease=max(plan.lease, 10)):
        fewest, give_up = float("inf"), 0.0
        while True:
            effects = [effect for effect in fence.effects() if effect.tool in _TOOLS]
            fresh = [effect for effect in effects if effect.state == "unknown" and effect.id not in unknown]
            unknown.update(effect.id for effect in fresh)
            _settle(fence, folder, [effect for effect in fresh if effect.origin and effect.tool != races.TOOL])
            for request in effects:
                if request.state == "pending" and request.tool == replays.GATED:
                    replays.note_shown(own, request)
                    fence.approve(request.id, by="memfence load")
            for race in [run for run in fence.runs(state="blocked") if run.task_id.startswith(races.SENDER)]:
                fence.run(race.task_id, race.run_id).cancel()  # its client did not get to it
            # Work moves between these counts, so each is taken after those that feed it.
            left = (
                _runs_in(fence, "running", "blocked", "running") + stored.pending_chores() + _runs_in(fence, "running")
            )
            left += sum(effect.state == "running" for effect in fence.effects() if effect.tool in _TOOLS)
            if left < fewest:
                fewest, give_up = left, time.monotonic() + _STUCK_AFTER + 3 * plan.lease
            if not left or time.monotonic() > give_up:
                return len(unknown)
            time.sleep(0.1)


def _settle(fence: MemFence, folder: Path, blocking: list[Effect]) -> None:
    if not blocking:
        return
    receipts = {(order, None): receipt for _, order, receipt in journal.read(folder, "effect")}
    receipts |= {(order, call): receipt for _, order, call, receipt, _ in journal.read(folder, "called")}
    for effect in blocking:
        receipt = receipts.get((effect.arguments["order"], effect.arguments.get("call")))
        fence.resolve(effect.id, applied=receipt is not None, result=receipt, by="memfence load")


def _runs_in(fence: MemFence, *states: RunState) -> int:
    return sum(1 for state in states for _ in fence.runs(state=state))


def _remove(stored: Stored, prefix: str) -> None:
    try:
        stored.remove_all()
    except MemFenceError as error:
        raise MemFenceError(
            f"The run's keys could not be removed: {error.args[0]}", f"Delete those that match {prefix}:* yourself."
        ) from error
