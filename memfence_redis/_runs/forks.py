"""Running a run again from one of its steps, on a new task."""

import math
from dataclasses import dataclass
from typing import Any

import orjson

from .._redis.requests import Op, all_pages
from .._store import canonical, places, reads, records, seals
from .._store.addresses import ids_of_run
from .._store.records import ANYWHERE, OUTBOX
from .._util import checks
from .._util.hints import UNCHANGED, NewEffects
from ..errors import InvalidInput
from . import history
from .drafts import Draft, in_use
from .following import RunRef
from .history import StoredStep
from .precedents import Precedents
from .rewinding import Rewinding
from .scripts import PublishArgs


def fork(
    run: RunRef, step_id: int, input: Any, task_id: str | None, redo: str | None, new_effects: NewEffects
) -> Op[RunRef]:
    store, step_id = run.store, checks.count(step_id, "step_id")
    new_effects = checks.one_of(new_effects, "new_effects", "ask", "allow")
    redo = None if redo is None else store.key(redo, "redo")
    data, copy = (None, None) if input is UNCHANGED else canonical.encode(input, store.limits, "input")
    task_id = ids_of_run(None, None)[0] if task_id is None else store.task_id(task_id)
    yield from store.open()
    store.require_secret()
    again = RunRef(store, task_id, seals.digest_of("fork", task_id, *run[1:3], step_id)[:16], run.result_type)
    of = store.vault.keyed(seals.digest_of(data and canonical.in_order(copy), redo, new_effects))[:32]
    if (yield from reads.task(store, task_id)):
        if (earlier := (yield from reads.run(store, task_id, again.run_id))) and earlier.get("of") == of:
            return again
        raise in_use(task_id)
    draft = Draft(store, task_id)
    yield from draft.publish(_Fork(run, again, draft).write(step_id, data, redo, new_effects, of))
    return again


@dataclass
class _Fork:
    run: RunRef
    again: RunRef
    draft: Draft

    def write(
        self, step_id: int, data: bytes | None, redo: str | None, new_effects: NewEffects, of: str
    ) -> Op[PublishArgs]:
        store, draft = self.run.store, self.draft
        record, steps = yield from self._whole_history()
        step = self._forkable(steps, step_id)
        yield from history.load_calls(step)
        last_id = ((yield from reads.task(store, self.run.task_id)) or {}).get("steps", 0)
        kept = [] if redo is None else _memos_before(step, redo)
        yield from self._copy_memos(step, kept, last_id + 1)
        yield from self._copy_precedents(record, steps, step, {call.number for call in kept})
        yield from Rewinding(draft, self.run.task_id, int(step.record.get("as_of", 0)) or math.inf).copy()
        if span := step.record.get("span"):
            yield from self._copy_branches(step, range(span["first"], span["first"] + span["count"]))
        yield from draft.put("memory", "task", orjson.dumps({"steps": last_id}))
        if "forgotten" in (yield from self.run.record()):  # meanwhile
            raise self._gone()
        data = data or step.inputs.data_of(step.input, f"input of step {step_id}")
        replay: records.Replay = {"journal": len(kept)} if kept else {}
        if kept and step.record.get("untrusted"):
            replay["untrusted"] = step.record["untrusted"]
        return {
            "beside": draft.keys,
            "roles": [step.record["role"]],
            "run": self.again.run_id,
            "input": places.inputs(store.vault, *self.again[1:3]).wrap(data),
            "step": {"replay": replay} | ({"span": span} if span else {}),
            "fork": {"task": self.run.task_id, "run": self.run.run_id, "step": step_id, "new_effects": new_effects},
            "of": of,
            "inherited": records.inheritance({"untrusted": records.inherited_by(step.record).get("untrusted", False)}),
            "budget": record.get("budget"),
            "priority": record.get("priority"),
            "group": record.get("group"),
            "tags": record.get("tags"),
            "retention": store.retention,
            "history": store.history,
        }

    def _gone(self) -> InvalidInput:
        return InvalidInput(
            f"The history of run {self.run.run_id} has gone or is not whole, so a fork could repeat its effects.",
            "Submit it anew. For later runs, raise Limits(history_kept=).",
        )

    def _whole_history(self) -> Op[tuple[records.Run, list[StoredStep]]]:
        record = yield from self.run.record()
        steps = yield from all_pages(history.stored_steps(self.run))
        if "forgotten" in record or len(steps) < record["steps"]:
            raise self._gone()
        return record, steps

    def _forkable(self, steps: list[StoredStep], step_id: int) -> StoredStep:
        by_id = {step.record["id"]: step for step in steps}
        if step_id not in by_id:
            raise InvalidInput(f"Run {self.run.run_id} has no step {step_id}.", "Take an id from its history.")
        step: StoredStep | None = by_id[step_id]
        while step and ("branch" in step.record or step.record["role"] == OUTBOX):
            step = by_id.get(step.record.get("from", 0))
        if step is not by_id[step_id]:
            raise InvalidInput(
                f"Step {step_id} is part of a branch, a child or a submit, and cannot start a run.",
                f"Fork step {(step or steps[0]).record['id']}, which started it.",
            )
        return by_id[step_id]

    def _copy_memos(self, step: StoredStep, kept: list[history.StoredCall], new_id: int) -> Op[None]:
        vault = self.run.store.vault
        for number, call in enumerate(kept, 1):
            name = call.entry["memo"]
            data = places.memo(vault, self.run.task_id, step.record["id"], name).data_of(call.result, f"memo {name!r}")
            entry = {"memo": name, "inside": ANYWHERE, "loose": True}
            yield from self.draft.put("data", f"journal:{new_id}:{number}", orjson.dumps(entry))
            box = places.memo(vault, self.again.task_id, new_id, name)
            yield from self.draft.put("data", f"memo:{new_id}:{name}", box.wrap(data))

    def _copy_precedents(
        self, record: records.Run, steps: list[StoredStep], first: StoredStep, skipped: set[int]
    ) -> Op[None]:
        precedents, following = Precedents(self.draft), {first.record["id"]}
        if "fork" in record:
            yield from precedents.inherit(self.run.task_id)
        for step in steps:
            if step.record.get("from") in following:
                following.add(step.record["id"])
            if step.record["role"] != OUTBOX and "journal" in step.record:
                if step is not first:
                    yield from history.load_calls(step)
                runs_again = step.record["id"] in following
                yield from precedents.add(step, runs_again=runs_again, skipped=skipped if step is first else set())
                step.calls = []
        yield from precedents.finish()

    def _copy_branches(self, join: StoredStep, ids: range) -> Op[None]:
        vault, parts = self.run.store.vault, ("input", "returned", "branched")
        inputs, results = places.inputs(vault, *self.again[1:3]), places.results(vault, *self.again[1:3])
        found = yield from reads.values(self.run.store, self.run.task_id, [f"{p}:{id}" for id in ids for p in parts])
        for id, given, result, raw in zip(ids, found[::3], found[1::3], found[2::3], strict=True):
            ended = records.parse(raw, "a branch") if raw else {}
            if "error" in ended:
                ended["error"] = vault.hide(self.again.task_id, ended["error"])
            branch = ended | {"run": self.again.run_id, "open": 0, "kept": True}
            yield from self.draft.put("work", f"branch:{id}", orjson.dumps(branch))
            yield from self.draft.put("data", f"branched:{id}", raw and orjson.dumps(ended))
            yield from self.draft.put(
                "data", f"input:{id}", inputs.wrap(join.inputs.data_of(given, "input of a branch"))
            )
            result = result and results.wrap(join.results.data_of(result, "result of a branch"))
            yield from self.draft.put("data", f"returned:{id}", result)


def _memos_before(step: StoredStep, redo: str) -> list[history.StoredCall]:
    """Without those that it is inside, which would stand for it."""
    memos = [call for call in step.calls if "memo" in call.entry]
    if not (first := next((call for call in memos if call.entry["memo"] == redo), None)):
        names = checks.brief.repr([call.entry["memo"] for call in memos])
        raise InvalidInput(f"Step {step.record['id']} has no memo {redo!r}.", f"It has: {names}.")
    around = {first.number}
    for call in reversed(step.calls):
        if call.number in around:
            around.add(call.entry.get("inside", 0))
    return [call for call in memos if call.number < first.number and call.number not in around and call.result]
