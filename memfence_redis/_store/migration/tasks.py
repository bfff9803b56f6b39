"""Migrating one task's records."""

from collections import Counter, defaultdict

from ..._redis.requests import Op
from .. import reads, records
from ..addresses import Address, StepId
from ..store import Store
from . import effects, journals, shapes
from .changes import UNREADABLE, Change
from .shapes import Record


class Task:
    def __init__(self, store: Store, task_id: str) -> None:
        self._store, self._task_id = store, task_id

    def migrate(self) -> Op[Counter[str]]:
        """It stops at a record that somebody else has changed meanwhile. The next pass goes on from there."""
        store, task_id, counts = self._store, self._task_id, Counter[str]()
        self._task = yield from reads.field(store, task_id, "memory", "task")
        self._work = yield from reads.fields(store, task_id, "work")
        self._records = yield from reads.fields(store, task_id, "records")
        self._effects_of_step = defaultdict[int, dict[str, Record]](dict)
        # A run goes last: until its steps have their numbers, it says which are taken.
        kinds = {"effect": self._effect, "join": self._join, "step": self._step, "run": self._run}
        for kind, migrate in kinds.items():
            fields = [field for field in (*self._work, *self._records) if field.startswith(f"{kind}:")]
            for field in sorted(fields, key=lambda field: (len(field), field)):
                try:
                    change = yield from migrate(field)
                except UNREADABLE:
                    counts["unreadable"] += 1
                    continue
                if change:
                    counts["changed"] += 1
                    if not (yield from change.store(store, task_id)):
                        return counts
                    self._records |= {name: raw for (key, name), raw in change.writes.items() if key == "records"}
        return counts

    def _effect(self, field: str) -> Op[Change | None]:
        yield from ()
        effect = records.parse(self._records[field], field)
        address = Address(field.removeprefix("effect:"), self._task_id)
        self._effects_of_step[effect["origin"]["step_id"]][address.key] = effect
        return effects.reshape(address, self._records[field], {})

    def _run(self, field: str) -> Op[Change | None]:
        yield from ()
        run, change = records.parse(self._records[field], field), Change({("records", field): self._records[field]})
        if run.pop("listed", None) is None:
            return None
        change.put(("records", field), run)
        return change

    def _join(self, field: str) -> Op[Change | None]:
        yield from ()
        join, change = records.parse(self._work[field], field), Change({("work", field): self._work[field]})
        if not isinstance(join.get("branch"), int):
            return None
        change.put(("work", field), shapes.in_branch(join))
        return change

    def _step(self, field: str) -> Op[Change | None]:
        if "replay" in (step := records.parse(self._work[field], field)):
            return None
        task, run_field = records.parse(self._task or b"", "the task"), f"run:{step['run']}"
        run = records.parse(self._records[run_field], run_field)
        change = Change({("work", field): self._work[field], ("records", run_field): self._records[run_field]})
        self._list_requests(step, change)
        if "deleting" not in task:  # or else its data has gone
            _list_in_run(step, run, change)
            if "unlisted" in step or step.get("worker") != step.get("listed_by"):
                yield from self._complete_journal(StepId(self._task_id, task["incarnation"], step["id"]), step, change)
            yield from self._place_failed_waits(step, change)
        if step["state"] == "queued" or "message" in step:  # these were counted by the stream and its consumer group
            change.tallies.append(f"{step['role']}:{step['state']}")
        change.put(("work", field), shapes.step(step))
        change.put(("records", run_field), run)
        return change

    def _list_requests(self, step: Record, change: Change) -> None:
        """0.1 kept them in the step's record, and neither release listed every effect that blocked a step."""
        listed, address = set(), step.get("request")
        while address and address not in listed:
            listed.add(address)
            address = records.parse(self._work.get(f"request:{step['id']}:{address}", b"{}"), "a request").get("next")
        for address in sorted({*step.get("asked", ()), *filter(None, [step.get("effect")])} - listed):
            effects.add_request(step, step, address, change)

    def _complete_journal(self, step_id: StepId, step: Record, change: Change) -> Op[None]:
        places = [(step["id"], number + 1) for number in range(step.get("journal", 0))]
        journal = [entry for entry in (yield from reads.journal_entries(self._store, self._task_id, places)) if entry]
        own = self._effects_of_step[step["id"]]
        for entry in journals.missing_entries(self._store.prefix, step_id, step, own, journal):
            step["journal"] = step.get("journal", 0) + 1
            change.put(("data", f"journal:{step['id']}:{step['journal']}"), entry)

    def _place_failed_waits(self, step: Record, change: Change) -> Op[None]:
        """A retry asks again for a failed wait that has no place. 0.2 listed those that a step died of instead."""
        fields = (f"wait:{step['id']}:{number + 1}" for number in range(step.get("journal", 0) * ("waits" in step)))
        waits = [records.parse(self._work[field], field) for field in fields if field in self._work]
        numbers = [wait["number"] for wait in waits if wait["state"] == "failed"]
        entries = yield from reads.journal_entries(self._store, self._task_id, [(step["id"], n) for n in numbers])
        for number, entry in zip(numbers, entries, strict=True):
            if entry:
                place = entry.pop("ended", 0)
                given = {} if str(number) in step.get("died_of", ()) else {"ended": place}
                change.put(("data", f"journal:{step['id']}:{number}"), {**entry, **given})


def _list_in_run(step: Record, run: Record, change: Change) -> None:
    """0.1 did not list a run's steps, nor those that block or fail it."""
    if "listed" not in step:
        step["listed"] = run["listed"] = run.get("listed", 0) + 1
        change.put(("data", f"listed:{step['run']}:{step['listed']}"), step["id"])
    if "reconciling" in run and "causes" not in step and "effect" in step and "rerun" in step:
        step["reconciling"] = True  # which only its run said
    if step["state"] == "blocked" or (step["state"] == "dead" and "tolerated" not in step):
        cause = "dead" if step["state"] == "dead" else "reconciler" if "reconciling" in step else "person"
        ends = run.setdefault("causes", {}).setdefault(cause, {"first": 1, "last": 0})
        if step.setdefault("causes", {}).get(cause, 0) < ends["first"]:
            step["causes"][cause] = ends["last"] = ends["last"] + 1
            change.put(("data", f"cause:{step['run']}:{cause}:{ends['last']}"), {"step": step["id"]})
