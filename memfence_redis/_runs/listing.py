"""Listing runs, steps and queues."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any, Literal

from .._effects.scripts import EFFECT
from .._redis.requests import Call, Op, Page, for_each
from .._store import indexes, places, reads, records, seals
from .._store import queues as stored_queues
from .._store.addresses import Address
from .._store.records import OUTBOX, RUN_STATES
from .._store.store import Store
from .._util import checks
from ..models import QueueStatus, RunState, RunStatus, StepStatus
from .labels import RunLabels
from .scripts import DEPTH, RUN_STEPS, Counted

HELD_UP = "an earlier step in its lane is blocked."
_ANY = RunLabels()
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


def version_of(run: records.Run) -> str:
    """As in lua/lib/run.lua."""
    return f"{run['state']}-{run['changed']}-{run.get('retried', 0)}"


def state_of(step: records.Step) -> tuple[Any, str | None]:
    """As it is shown, with its reason. "Paused" is kept for roles."""
    if step["state"] == "held":
        return "waiting", HELD_UP
    if step["state"] != "paused":
        return step["state"], None
    if "paused" in step:
        return "delayed", f"it waits for the lock on {step['paused']['lock']!r}."
    return "delayed", "it waits for the run that it replaced." if "after" in step else "it will be tried again."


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
        tags=run.get("tags", {}),
        version=version_of(run),
        forked_from=(fork["task"], fork["run"], fork["step"]) if (fork := run.get("fork")) else None,
    )


def with_unserved_roles(store: Store, statuses: list[RunStatus]) -> Op[list[RunStatus]]:
    """Gives a running run a reason if it waits for a role that is paused, or that no live worker serves."""
    if not any(status.state == "running" for status in statuses):
        return statuses
    workers, known = (yield from stored_queues.live_workers(store)), (yield from stored_queues.roles_and_pauses(store))
    paused = {role for role, is_paused in known.items() if is_paused}
    unserved = set(known).difference(*workers.values(), [OUTBOX] if workers else [])

    def explained(status: RunStatus) -> Op[RunStatus]:
        if (unserved or paused) and status.state == "running":
            steps = yield from steps_of_run(store, status.task_id, status.run_id)
            roles = {step["role"] for step in steps if step["state"] in ("queued", "waiting")}
            if held := ", ".join(sorted(roles & paused)):
                return status.model_copy(update={"reason": f"the role {held} is paused."})
            if held := ", ".join(sorted(roles & unserved)):
                return status.model_copy(update={"reason": f"no live worker serves the role {held}."})
        return status

    if len(statuses) == 1:
        return [(yield from explained(statuses[0]))]
    return (yield from for_each(explained, statuses))


def find(
    store: Store, states: Collection[RunState], labels: RunLabels, *, at_once: bool = False
) -> Op[Page[tuple[tuple[str, str], records.Run]]]:
    """Each run's task and id, and its record."""

    def look_up(ids: list[tuple[str, str]]) -> Op[list[tuple[tuple[str, str], records.Run]]]:
        found = yield from for_each(lambda both: reads.run(store, *both), ids)
        pairs = zip(ids, found, strict=True)
        return [(both, run) for both, run in pairs if run and run["state"] in states and labels.fit(run)]

    return indexes.runs(store, states, labels.texts(), look_up, at_once=at_once)


def runs(store: Store, task_id: str | None, state: RunState | None, labels: RunLabels = _ANY) -> Op[Page[RunStatus]]:
    states = RUN_STATES if state is None else (checks.one_of(state, "state", *RUN_STATES),)

    def of_task(task: str) -> Op[Page[tuple[tuple[str, str], records.Run]]]:
        found = sorted((yield from reads.runs(store, task)).items(), key=lambda each: -each[1]["changed"])
        return [((task, id), run) for id, run in found if run["state"] in states and labels.fit(run)], None

    def statuses(page: Op[Page[tuple[tuple[str, str], records.Run]]]) -> Op[Page[RunStatus]]:
        found, more = yield from page
        return (
            yield from with_unserved_roles(store, [run_status(*ids, run) for ids, run in found])
        ), more and statuses(more)

    return statuses(find(store, states, labels) if task_id is None else of_task(store.task_id(task_id)))


def steps(store: Store, task_id: str) -> Op[list[StepStatus]]:
    task_id = store.task_id(task_id)
    found, home = (yield from reads.steps(store, task_id)), (yield from store.open()).partition_of(task_id)
    queued = sorted({step["role"] for step in found if step["state"] == "queued"})
    flags = (
        (yield Call(home.slot, ("HMGET", home.key("counts"), *(f"{role}:pause" for role in queued)))) if queued else []
    )
    paused = {role for role, flag in zip(queued, flags, strict=True) if flag}
    listed = yield from for_each(partial(_step_status, store, task_id, paused), found)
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


def _step_status(store: Store, task_id: str, paused: set[str], step: records.Step) -> Op[StepStatus]:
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
    shown_as, reason = state_of(step)
    inputs = places.inputs(store.vault, task_id, step["run"])
    return StepStatus(
        task_id=task_id,
        run_id=step["run"],
        step_id=step["id"],
        role=step["role"],
        state=shown_as,
        reason=f"the role {step['role']} is paused." if state == "queued" and step["role"] in paused else reason,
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


def depth(store: Store, role: str) -> Op[tuple[Counter[Counted], float, bool]]:
    """The role's steps by state, for how many seconds the oldest queued one has waited, and whether it is paused."""
    partitions = (yield from store.open()).partitions
    replies = yield from for_each(lambda each: DEPTH(store, "", {"roles": [role]}, partition=each), partitions)
    total = sum((Counter(reply["steps"]) for reply in replies), Counter[Counted]())
    return total, max(reply["age"] for reply in replies) / 1000, any("paused" in reply for reply in replies)


def queues(store: Store) -> Op[list[QueueStatus]]:
    roles, workers = (yield from stored_queues.known_roles(store)), (yield from stored_queues.live_workers(store))
    listed, declared = [], (yield from stored_queues.declared_namespaces(store))
    for role in sorted(roles | set(declared)):
        count, oldest, paused = yield from depth(store, role)
        if count or role != OUTBOX:
            listed.append(
                QueueStatus(
                    role=role,
                    **{name: sum(count[state] for state in states) for name, states in DEPTHS.items()},
                    unreadable=count["unreadable"],
                    oldest=oldest,
                    paused=paused,
                    writes=declared.get(role),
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
