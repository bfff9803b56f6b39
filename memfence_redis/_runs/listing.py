"""Listing runs, steps and queues."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Literal

from .._effects.scripts import EFFECT
from .._redis.requests import Op, Page, for_each
from .._store import indexes, places, reads, records, seals
from .._store import queues as stored_queues
from .._store.addresses import Address
from .._store.records import OUTBOX, RUN_STATES
from .._store.store import Store
from .._util import checks
from ..models import QueueStatus, RunState, RunStatus, StepStatus
from .scripts import DEPTH, RUN_STEPS, Counted

HELD_UP = "an earlier step in its lane is blocked."
Depth = Literal["queued", "waiting", "running", "delayed", "parked", "blocked", "dead"]
DEPTHS: dict[Depth, tuple[records.StepState, ...]] = {  # a QueueStatus's counts, and the steps in each
    "queued": ("queued",),
    "waiting": ("waiting", "held"),
    "running": ("running",),
    "delayed": ("delayed", "paused"),
    "parked": ("parked",),
    "blocked": ("blocked",),
    "dead": ("dead",),
}


def run_status(task_id: str, run_id: str, run: records.Run) -> RunStatus:
    reasons = {
        "running": run.get("cut_off"),
        "blocked": run.get("waiting", HELD_UP),
        "failed": run.get("error"),
        "cancelled": run.get("error"),
    }
    return RunStatus(
        task_id=task_id,
        run_id=run_id,
        role=run["role"],
        state=run["state"],
        reason=reasons.get(run["state"]),
        steps=run["steps"],
        landed=run["landed"],
        blocked=run["blocked"],
        dead=run["dead"],
        branches=run["branches"],
        branches_ended=run["branches_ended"],
        created=seals.timestamp(run["created"]),
        changed=seals.timestamp(run["changed"]),
        priority=run.get("priority", "normal"),
        group=run.get("group"),
        forked_from=(fork["task"], fork["run"], fork["step"]) if (fork := run.get("fork")) else None,
    )


def with_unserved_roles(store: Store, statuses: list[RunStatus]) -> Op[list[RunStatus]]:
    """Gives a running run a reason if it waits for a role that no live worker serves."""
    if not any(status.state == "running" for status in statuses):
        return statuses
    workers = yield from stored_queues.live_workers(store)
    unserved = (yield from stored_queues.known_roles(store)).difference(*workers.values(), [OUTBOX] if workers else [])
    explained = []
    for status in statuses:
        if unserved and status.state == "running":
            steps = yield from steps_of_run(store, status.task_id, status.run_id)
            if roles := unserved & {step["role"] for step in steps if step["state"] in ("queued", "waiting")}:
                reason = f"no live worker serves the role {', '.join(sorted(roles))}."
                status = status.model_copy(update={"reason": reason})
        explained.append(status)
    return explained


def runs(store: Store, task_id: str | None, state: RunState | None) -> Op[Page[RunStatus]]:
    states = RUN_STATES if state is None else (checks.one_of(state, "state", *RUN_STATES),)

    def statuses(found: Iterable[tuple[tuple[str, str], records.Run | None]]) -> Op[list[RunStatus]]:
        return with_unserved_roles(
            store, [run_status(*ids, run) for ids, run in found if run and run["state"] in states]
        )

    def look_up(ids: list[tuple[str, str]]) -> Op[list[RunStatus]]:
        found = yield from for_each(lambda both: reads.run(store, *both), ids)
        return (yield from statuses(zip(ids, found, strict=True)))

    def of_task(task: str) -> Op[Page[RunStatus]]:
        found = yield from statuses(
            ((task, run_id), run) for run_id, run in (yield from reads.runs(store, task)).items()
        )
        return sorted(found, key=lambda status: status.changed, reverse=True), None

    return indexes.runs(store, states, look_up) if task_id is None else of_task(store.task_id(task_id))


def steps(store: Store, task_id: str) -> Op[list[StepStatus]]:
    task_id = store.task_id(task_id)
    listed = yield from for_each(partial(_step_status, store, task_id), (yield from reads.steps(store, task_id)))
    listed += [
        StepStatus(
            task_id=task_id,
            run_id=join["run"],
            step_id=join["id"],
            role=join.get("role", ""),
            state="joining",
            branch=records.branch_of(join),
            branches=join["count"],
            branches_ended=join["ended"],
        )
        for join in (yield from reads.joins(store, task_id))
    ]
    return sorted(listed, key=lambda step: step.step_id)


def _step_status(store: Store, task_id: str, step: records.Step) -> Op[StepStatus]:
    state, stored_input, effect, traceback = step["state"], None, None, None
    attempts, branch = step["attempts"], records.branch_of(step)
    if state == "dead":
        stored_input = yield from reads.step_input(store, task_id, step["id"])
    if "effect" in step.get("blocked", ()):
        address = Address.parse(step["blocked"]["effect"])
        record = (yield from EFFECT(store, address, {})).get("effect")
        effect = address.public_id(record["args"]) if record else None
    branch_input = stored_input if branch == step["id"] else None
    if branch and not branch_input and (attempts["failures"] or state in ("dead", "blocked")):
        branch_input = yield from reads.step_input(store, task_id, branch)
    if attempts["failures"]:
        traceback = yield from reads.traceback(store, task_id, step["id"])
    inputs = places.inputs(store.vault, task_id, step["run"])
    return StepStatus(
        task_id=task_id,
        run_id=step["run"],
        step_id=step["id"],
        role=step["role"],
        state=state,
        branch=branch,
        failures=attempts["failures"],
        crashes=attempts["crashes"],
        worker=attempts.get("worker"),
        until=seals.timestamp(step["till"]) if "till" in step and state != "blocked" else None,
        error=step.get("parked", {}).get("cut_off") or attempts.get("error"),
        traceback=places.traceback(store.vault, task_id, step["id"]).shown_text(traceback),
        effect=effect,
        input=inputs.shown(stored_input),
        branch_input=inputs.shown(branch_input),
    )


def depth(store: Store, role: str) -> Op[tuple[Counter[Counted], float]]:
    """The role's steps by state, and for how many seconds the oldest queued one has waited."""
    partitions = (yield from store.open()).partitions
    replies = yield from for_each(lambda each: DEPTH(store, "", {"roles": [role]}, partition=each), partitions)
    total = sum((Counter(reply["steps"]) for reply in replies), Counter[Counted]())
    return total, max(reply["age"] for reply in replies) / 1000


def queues(store: Store) -> Op[list[QueueStatus]]:
    roles, workers = (yield from stored_queues.known_roles(store)), (yield from stored_queues.live_workers(store))
    listed = []
    for role in sorted(roles):
        count, oldest = yield from depth(store, role)
        if count or role != OUTBOX:
            listed.append(
                QueueStatus(
                    role=role,
                    **{name: sum(count[state] for state in states) for name, states in DEPTHS.items()},
                    unreadable=count["unreadable"],
                    oldest=oldest,
                    workers=tuple(sorted(name for name, served in workers.items() if role in (*served, OUTBOX))),
                )
            )
    return listed


def steps_of_run(store: Store, task_id: str, run_id: str) -> Op[list[records.Step]]:
    found, first = list[records.Step](), 1
    while first:
        page = yield from RUN_STEPS(store, task_id, {"run": run_id, "first": first})
        found += [records.parse(raw, "a step") for raw in page["steps"]]
        first = page.get("more", 0)
    return found
