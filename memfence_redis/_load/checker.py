"""Compares what the clients were told, and the effects that really happened, with what Redis holds."""

import json
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..client import MemFence
from . import contests, journal, payloads, races, replays, talks, tenants, ticks, transcripts
from .evidence import Evidence
from .pipeline import NOTES, WIDTH, WRITERS
from .scenarios import NAMESPACE, WRITER, naive_key
from .stored import Revision, Stored, Task, items_in

_NO_LINK = bytes(32), sha256().digest()
_OWNERS = WRITERS | races.WRITERS | talks.WRITERS | contests.WRITERS
_NOTES = "written", "refused", "repeated", "submit", "tenant", *transcripts.NOTES, *replays.NOTES, *contests.NOTES
_DELETERS = 8


class Checker:
    """For a store in which every client has stopped."""

    def __init__(self, stored: Stored, folder: Path, size: int, evidence: Evidence) -> None:
        self._stored, self._folder, self._size, self._expect = stored, folder, size, evidence.expect
        self._losses_since = evidence.losses_since
        self._evidence = evidence

    def check(self) -> None:
        noted = {kind: journal.by_name(self._folder, kind) for kind in _NOTES}
        effects, receipts, evidence = (
            journal.by_name(self._folder, "effect"),
            journal.by_name(self._folder, "receipt"),
            self._evidence,
        )
        scheduled = {}
        for task_id in sorted(self._stored.task_ids().union(*noted.values())):
            task, notes = self._read(task_id), {kind: by_task.get(task_id, []) for kind, by_task in noted.items()}
            if task_id.startswith("run-"):
                self._run(task_id, task, notes["submit"], effects[task_id])
            elif notes["talk"]:
                transcripts.Transcript(task_id, task, notes, evidence).check()
            elif notes["replay"]:
                replays.check(task_id, task, notes, evidence)
            elif notes["contest"]:
                contests.check(task_id, task, notes, evidence)
            elif task_id.startswith(tenants.TASK):
                tenants.check_run(task_id, task, notes["tenant"], evidence)
            elif task_id.startswith(ticks.TASK):
                scheduled[task_id] = task.runs()
            elif not task_id.startswith((races.SENDER, races.TARGET)):
                self._counter(task_id, task.logs.get(NAMESPACE, {}), notes)
        ticks.check(scheduled, journal.read(self._folder, "ticked"), evidence)
        approvals = journal.by_name(self._folder, "approval")
        for began, task_id in journal.read(self._folder, "race"):
            self._race(task_id, self._losses_since(began))
            if effects[task_id]:
                self._expect("effect-once", "unapproved-effect", approvals[task_id], task_id)
        self._effects(effects, receipts)
        for _, whole, where in journal.read(self._folder, "read"):
            self._expect("intact", "wrong-read", whole, where)

    def check_naive(self, prefix: str) -> None:
        for task_id, writes in journal.by_name(self._folder, "naive").items():
            count = json.loads(self._stored.call(naive_key(prefix, task_id), "GET") or '{"count": 0}')["count"]
            for number in range(len(writes)):
                detail = f"{task_id} was raised {len(writes)} times, and stands at {count}"
                self._expect("linear-head", "lost-update", number < count, detail)

    def _read(self, task_id: str) -> Task:
        task = self._stored.task(task_id)
        for mem_ns in {*task.logs, *(field[3:] for field in task.memory if field.startswith("ns:"))}:
            self._chain(task_id, mem_ns, task)
        return task

    def _chain(self, task_id: str, mem_ns: str, task: Task) -> None:
        log, link, expect = task.logs.get(mem_ns, {}), _NO_LINK, self._expect
        owner = "fetch" if "#" in mem_ns else _OWNERS.get(mem_ns, WRITER)
        for place, (rev, entry) in enumerate(sorted(log.items()), 1):
            where = f"{task_id} {mem_ns} revision {rev}"
            is_whole = entry.sealed and all(payloads.is_whole(each, self._size) for each in items_in(entry.payload))
            if expect("intact", "altered-entry", is_whole, where):
                counts_on = isinstance(entry.payload, list) or entry.payload["count"] == rev  # an append reads nothing
                follows = (entry.prev_seal, entry.prev_hash) == link and counts_on
                expect("linear-head", "stale-write", follows and place == rev == entry.metadata["rev"], where)
                expect("one-writer", "foreign-write", entry.metadata["by"] == owner, where)
            link = entry.seal, entry.hash
        head = json.loads(task.memory.get(f"ns:{mem_ns}", b'{"rev": 0}'))
        at_end = head["rev"] == len(log) and (not log or (head["seal"], head["hash"]) == tuple(map(bytes.hex, link)))
        expect("linear-head", "stray-head", at_end, f"{task_id} {mem_ns}")

    def _counter(self, task_id: str, log: dict[int, Revision], notes: dict[str, list[list[Any]]]) -> None:
        kept = [each for _, entry in sorted(log.items()) if entry.sealed for each in items_in(entry.payload)]
        times, expect = Counter(payload["op"] for payload in kept), self._expect
        for at, write_id, rev, mem_hash in notes["written"]:
            is_there = rev in log and log[rev].hash.hex() == mem_hash
            expect("linear-head", "lost-update", is_there, f"{task_id} revision {rev}, written by {write_id}", [at])
        for _, write_id in notes["refused"]:
            expect("linear-head", "refused-write-landed", write_id not in times, f"{task_id}, written by {write_id}")
        repeated = {write_id for _, write_id in notes["repeated"]}
        for write_id, count in times.items():
            if count > 1 or write_id in repeated:  # the others are not counted as checks: most were never re-sent
                expect("resend-safe", "applied-twice", count == 1, f"{task_id}, written by {write_id}")
        for earlier, later in pairwise(payload["token"] for payload in kept if payload["token"]):
            expect("one-writer", "stale-write", earlier <= later, f"{task_id}: token {later} wrote after {earlier}")

    def _run(self, task_id: str, task: Task, submits: list[Any], effects: list[Any]) -> None:
        runs, expect = task.runs(), self._expect
        if not expect("atomic-step", "lost-run", runs, task_id, [at for (at,) in submits]):
            return
        if len(runs) > 1:
            expect("resend-safe", "applied-twice", False, f"{task_id} has {len(runs)} runs")
        if not expect("atomic-step", "stuck-run", runs[0]["state"] == "done", f"{task_id}: {runs[0]} {task.work}"):
            return
        writes = {mem_ns: [payload and payload["op"] for payload in task.payloads(mem_ns)] for mem_ns in task.logs}
        branches = sorted((mem_ns for mem_ns in writes if "#" in mem_ns), key=lambda name: int(name.partition("#")[2]))
        whole = (
            writes.get("plan") == ["plan"]
            and [writes[branch] for branch in branches] == [[f"fetch{number}"] for number in range(WIDTH)]
            and len(writes.get("answer", ())) == 1
            and runs[0]["landed"] == runs[0]["steps"] == 3 + WIDTH + NOTES
        )
        expect("atomic-step", "partial-step", whole, f"{task_id}: {writes}")
        in_order = writes.get("notes") == [f"note{number}" for number in range(NOTES)]
        expect("in-order", "out-of-order", in_order, f"{task_id}: {writes.get('notes')}")
        joins = [[p[2] for p in entry.metadata.get("parents", ())] for entry in task.logs.get("found", {}).values()]
        ends = [task.logs[branch][max(task.logs[branch])].hash.hex() for branch in branches]
        expect("join-once", "wrong-join", joins == [ends] and len(ends) == WIDTH, f"{task_id}: {len(joins)} joins")
        answered = any(writes.get("answer") == [f"solve{receipt}"] for _, receipt in effects)
        expect("effect-once", "wrong-result", answered, task_id)
        expect("tidy", "scraps", not task.scraps(), f"{task_id}: {task.scraps()}")

    def _race(self, task_id: str, at: list[float]) -> None:
        sender, target, expect = self._stored.task(task_id), self._stored.task(races.target_of(task_id)), self._expect
        promised = [f"receive{number}" for number in range(races.SUBMITS) if sender.payloads("offered")]
        received = Counter(payload and payload["op"] for payload in target.payloads("received"))
        detail = f"{task_id} landed {len(promised)} submits, and its target has {len(target.runs())} runs: {received}"
        if promised:
            expect("submit-once", "lost-run", received >= Counter(promised), detail, at)
        no_more = received <= Counter(promised) and len(target.runs()) <= len(promised)
        expect("submit-once", "extra-run", no_more, detail, at)
        expect("tidy", "scraps", not sender.scraps(), f"{task_id}: {sender.scraps()}")

    def _effects(self, effects: dict[str, list[Any]], receipts: dict[str, list[Any]]) -> None:
        for order, runs in effects.items():
            if runs:
                detail = f"{order} ran {len(runs)} times"
                self._expect("effect-once", "duplicate-effect", len(runs) == 1, detail, [at for at, _ in runs])
        for order, told in receipts.items():
            real = {receipt for _, receipt in effects.get(order, ())}
            for _, receipt in told:
                self._expect("effect-once", "wrong-result", receipt in real, f"{order} returned {receipt!r}")


def check_requests(fence: MemFence, folder: Path, evidence: Evidence) -> None:
    """Every step of the races has gone by now, so what it asked for must have gone too."""
    asked = {e.key: e.state for e in fence.effects() if e.tool == races.TOOL and e.state in ("pending", "approved")}
    approved = {order for _, order in journal.read(folder, "approval")}
    for began, order in journal.read(folder, "race"):
        at = evidence.losses_since(began)
        evidence.expect("tidy", "outlived-request", order not in asked, f"{order} is still {asked.get(order)}", at)
        if order in approved:
            evidence.expect("effect-once", "borrowed-approval", not races.runs_unasked(fence, order), order, at)


def check_tidy(stored: Stored, delete: Callable[[str], object], evidence: Evidence) -> None:
    """Deletes every task, and looks at what that leaves."""
    with ThreadPoolExecutor(_DELETERS) as deleters:  # each delete waits for a disk, and perhaps for replicas
        list(deleters.map(delete, stored.task_ids() | stored.expired_task_ids()))
    for key in set(stored.keys()):
        evidence.expect("tidy", "leftover-key", stored.outlives_tasks(key), key)
