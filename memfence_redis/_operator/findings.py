"""Why a task is not finished, in sentences, each with what an operator can do about it."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from .._memory.listing import Standing
from .._store.records import OUTBOX
from ..models import Effect, QueueStatus, RunStatus, StepStatus
from .awaited import Wait
from .conflicts import ConflictingCall
from .values import clipped, revealed, to_judge

CHECK_SECRET = "Check MEMFENCE_SECRET and MEMFENCE_OLD_SECRETS; if they are right, this is a forgery."
PLACEHOLDER = "VALUE"
_CONFLICTS_SHOWN = 3
_WORKER = "memfence worker MODULE:APP"


class Finding(NamedTuple):
    """One reason why a task is not finished.

    `stuck` means that it lasts until a person acts. `effect_id`, `run_id`, `wait` or `role` is what the
    `commands` act on.
    """

    kind: str
    stuck: bool
    text: str
    commands: tuple[str, ...] = ()
    effect_id: str | None = None
    run_id: str | None = None
    wait: tuple[int, int] | None = None  # its step's id, and its number
    role: str | None = None


def command(name: str, *arguments: str) -> str:
    end_of_options = ["--"] if any(argument.startswith("-") for argument in arguments) else []
    return shlex.join(["memfence", name, *end_of_options, *arguments])


def answer_command(task_id: str, name: str, question_id: str | None = None) -> str:
    """With VALUE left to fill in. An answer to a question is refused once that is over, rather than kept."""
    line = command("signal", task_id, name, PLACEHOLDER)
    return line.replace(" signal ", f" signal --reply-to {shlex.quote(question_id)} ", 1) if question_id else line


def moment(timestamp: str) -> str:
    return f"{timestamp[:19].replace('T', ' ')} UTC"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def can_retry(step: StepStatus) -> bool:
    return step.state in ("dead", "blocked")


def about_damage(task_id: str, message: str) -> Finding:
    verify = (command("verify", task_id),)
    if "encrypted" in message and "this client" in message:
        return Finding("unknown_secret", True, f"{message} Set MEMFENCE_SECRET, and any MEMFENCE_OLD_SECRETS.")
    if "this client's secrets" in message:
        return Finding("unknown_secret", True, f"{message} {CHECK_SECRET}", verify)
    return Finding("damaged", True, message, verify)


def about_lost_heads(task_id: str, names: list[str]) -> Finding:
    text = f"{counted(len(names), 'namespace')} with a log but no head: {clipped(', '.join(names), 200)}."
    return Finding("damaged", True, text, (command("verify", task_id), command("rebuild", task_id, names[0])))


def has_timed_out(effect: Effect) -> bool:
    return effect.state == "denied" and effect.decided_by == "ask_timeout"


def call_of(effect: Effect, most: int = 200) -> str:
    return f"{effect.tool} {clipped(to_judge(effect.arguments), most)}" if effect.arguments else effect.tool


def about_effect(
    effect: Effect, conflicts: Sequence[ConflictingCall] = (), task_id: str | None = None
) -> Finding | None:
    """What a person has to decide about the effect, if anything, as it is said on the page of `task_id`."""
    if not (effect.state in ("unknown", "pending") or effect.duplicate or effect.mismatch):
        return None
    call = call_of(effect)

    def decision(name: str, *options: str) -> str:
        return " ".join([command(name, effect.id), *options, "--expect", effect.version])

    def place(step_id: int, task: str) -> str:
        return f"step {step_id}" + ("" if task == task_id else f" of task {task}")

    commands: tuple[str, ...] = (decision("resolve", "--applied"),)
    if effect.state == "unknown":
        kind, text = "unknown", f"Nobody knows whether {call} happened: {_sentence(effect.error or 'no answer')}"
        commands += (decision("resolve", "--not-applied"),)
    elif effect.state == "pending":
        kind, text = "pending", f"{call} needs approval."
        commands = decision("approve"), decision("deny")
    elif effect.duplicate:
        kind, text = "duplicate", f"{call} landed after it was marked not applied, so it may have happened twice."
    else:
        kind, text = "mismatch", f"{call} is {effect.state}, and was called again with other arguments."
        commands += (
            (decision("resolve", "--not-applied"),) if any(conflict.may_be_new for conflict in conflicts) else ()
        )
    if origin := effect.origin:
        first = "First called" if conflicts else "Called"
        text += f" {first} by {origin.agent_id} in {place(origin.step_id, origin.task_id)}."
    if kind in ("unknown", "duplicate"):
        text += f" Its provider may know it by the key {effect.effect_key}."
    if kind == "pending" and effect.untrusted:
        text += f" That step is untrusted: it had read {revealed(effect.untrusted)}."
    if effect.times_out:
        text += f" It times out at {moment(effect.times_out)}, and is then denied."
    if kind == "mismatch" and effect.arguments is None:
        text += " That call's arguments were not kept."
    for conflict in sorted(conflicts, key=lambda conflict: conflict.task_id != task_id)[:_CONFLICTS_SHOWN]:
        text += f" It blocks {place(conflict.step_id, conflict.task_id)}. {revealed(conflict.account)}"
    if len(conflicts) > _CONFLICTS_SHOWN:
        more = counted(len(conflicts) - _CONFLICTS_SHOWN, "more step")
        text += f" A decision also falls on {more}: see `memfence effects`."
    return Finding(kind, True, text, commands, effect_id=effect.id)


def explain(
    runs: list[RunStatus],
    steps: list[StepStatus],
    effects: list[Effect],
    queues: list[QueueStatus],
    conflicts: Mapping[str, list[ConflictingCall]] | None = None,
    task_id: str | None = None,
) -> Iterator[Finding]:
    open_effects = [
        found for one in effects if (found := about_effect(one, (conflicts or {}).get(one.id, ()), task_id))
    ]
    yield from open_effects
    dead = {(step.task_id, step.step_id) for step in steps if step.state == "dead"}
    for effect in filter(has_timed_out, effects):
        if effect.origin and (effect.origin.task_id, effect.origin.step_id) in dead:
            text = f"Nobody decided in time about {call_of(effect)}. Approving it also retries its step."
            approve = f"{command('approve', effect.id)} --expect {effect.version}"
            yield Finding("timed_out", True, text, (approve,), effect_id=effect.id)
    explained = {finding.effect_id for finding in open_effects}
    cancelled = {run.run_id for run in runs if run.state == "cancelled"}
    # Steps of one role, state and cause share a finding, since a fan-out may have thousands.
    alike: dict[tuple[str, str, str, str | None], list[StepStatus]] = defaultdict(list)
    for step in steps:
        if step.run_id not in cancelled and step.effect not in explained:
            cause = step.error if can_retry(step) or step.state == "delayed" else None
            alike[step.role, step.state, step.run_id if can_retry(step) else step.reason or "", cause].append(step)
    workers = {queue.role: queue.workers for queue in queues}
    paused = {queue.role for queue in queues if queue.paused}
    for group in _each_kind_first(alike.values()):
        yield _about_steps(group, workers.get(group[0].role, ()), group[0].role in paused)
    with_dead_letters = {step.run_id for step in steps if step.state == "dead"}
    for run in runs[:1]:
        if run.state in ("failed", "cancelled") and run.run_id not in with_dead_letters:
            why = f": {_sentence(run.reason)}" if run.reason else "."
            yield Finding(run.state, run.state == "failed", f"The last run, {run.run_id}, ended as {run.state}{why}")


def _each_kind_first(groups: Iterable[list[StepStatus]]) -> list[list[StepStatus]]:
    """The largest first, but exceptions take turns: one whose message names its input must not bury the others."""
    kinds = defaultdict[tuple[str, str], list[list[StepStatus]]](list)
    for group in sorted(groups, key=len, reverse=True):
        kinds[group[0].role, (group[0].error or "").partition(":")[0]].append(group)
    return [group for turn in zip_longest(*kinds.values()) for group in turn if group]


def about_waits(task_id: str, waits: list[Wait]) -> Iterator[Finding]:
    """Each open question has a finding of its own, since each needs an answer. Other waits that are alike share one."""
    alike: dict[tuple[str, str, str, str | None], list[Wait]] = defaultdict(list)
    for wait in waits:
        if wait.state == "open":
            alike[wait.role, wait.kind, wait.name, wait.question_id or wait.child_state].append(wait)
    for wait, *others in alike.values():
        who = f"Step {wait.step_id} of {wait.role}{_others(len({each.step_id for each in (wait, *others)}))}"
        limit = f" It times out at {moment(wait.until)}." if wait.until else ""
        answer, place = (answer_command(task_id, wait.name, wait.question_id),), (wait.step_id, wait.number)
        if wait.question_id:
            text = f"{who} asks {_sentence(clipped(to_judge(wait.question), 400))}{limit}"
            yield Finding("question", True, text, answer, wait=place)
        elif wait.kind == "signal":
            yield Finding("parked", False, f"{who} waits for the signal {wait.name}.{limit}", answer, wait=place)
        elif wait.kind == "sleep":
            yield Finding("parked", False, f"{who} sleeps ({wait.name}) until {moment(wait.until or '')}.")
        else:
            stands = f", whose step {wait.child_step} is {wait.child_state}" if wait.child_state else ""
            yield Finding("parked", False, f"{who} waits for its child {wait.name}{stands}.{limit}")


def about_locks(standings: list[Standing], steps: list[StepStatus]) -> Iterator[Finding]:
    """The locks that no running step accounts for."""
    running = {step.role for step in steps if step.state == "running"}
    for standing in standings:
        if standing.locked_by and standing.locked_by not in running:
            text = f"{standing.mem_ns} is locked by {standing.locked_by}; other writers must wait."
            yield Finding("locked", False, text)


def _about_steps(group: list[StepStatus], workers: tuple[str, ...], is_paused: bool) -> Finding:
    step, state = group[0], group[0].state
    others = _others(len(group))
    is_submit = step.role == OUTBOX
    who = f"Step {step.step_id} {'(a submit from a step)' if is_submit else f'of {step.role}'}{others}"
    error, until = _sentence(clipped(step.error or "", 400)), moment(step.until or "")
    if state == "blocked" and error.startswith("Damaged:"):  # a retry would meet the same damage
        return about_damage(step.task_id, f"{who} is blocked, and goes on by itself once this is mended. {error}")
    if can_retry(step):
        what = "is a dead letter" if state == "dead" else "is blocked"
        retry = command("retry", step.task_id, step.run_id)
        return Finding(state, True, f"{who} {what}: {error}{_branch_of(group)}", (retry,), run_id=step.run_id)
    if state == "joining":
        join = f"The join of {step.role}" if step.role else "A fan-out"
        return Finding(state, False, f"{join}{others} has {step.branches_ended:,} of {step.branches:,} branches.")
    if is_paused and state in ("queued", "delayed"):
        text = f"{who} is {state}, and cannot begin while that role is paused."
        return Finding("paused", True, text, (command("resume", step.role),), role=step.role)
    is_put_off = state == "delayed" and step.reason is not None  # and not merely submitted with a delay
    if (is_put_off or state in ("queued", "running", "parked")) and not workers:
        if is_submit:
            return Finding("no_worker", True, f"{who} is {state}, and no worker is live.", (_WORKER,))
        text = f"{who} is {state}, and no live worker serves that role."
        return Finding("no_worker", True, text, (f"{_WORKER} --role {step.role}",))
    texts = {
        "queued": f"is queued for {counted(len(workers), 'live worker')}: they are busy, "
        "or its role or its group is at a limit.",
        "running": f"is running on {step.worker}."
        if step.worker in workers
        else f"was running on {step.worker}, which has gone silent. It is taken over at {until}.",
        "delayed": f"is due at {until}."
        if not is_put_off
        else f"runs again at {until}, after {counted(step.failures, 'failure')}: {error}{_branch_of(group)}"
        if step.failures
        else f"runs again at {until}: {error}"
        if error.startswith("Redis is full")
        else f"is delayed until {until} at the latest: {step.reason}",
        "parked": "is parked, and resumes once a worker finds that its wait has ended.",
        "waiting": f"waits {'behind a blocked' if step.reason else 'for an earlier'} step in its lane.",
    }
    return Finding(state, False, f"{who} {texts[state]}")


def _others(count: int) -> str:
    return f" (and {count - 1:,} more)" if count > 1 else ""


def _branch_of(group: list[StepStatus]) -> str:
    step = group[0]
    if step.branch is None:
        return ""
    given = "" if step.branch_input is None else f", which began with {clipped(to_judge(step.branch_input), 80)}"
    return f" {'It' if len(group) == 1 else f'Step {step.step_id}'} is in branch {step.branch}{given}."


def _sentence(text: str) -> str:
    return text if text.endswith((".", "…", "!", "?", '?"')) else f"{text}."
