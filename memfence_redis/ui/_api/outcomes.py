"""What came of an action whose reply was lost. A network can deliver a call late, so "not yet" is never final."""

from ..._effects.decisions import last_decision
from ..._operator import awaited, search, waiting
from ..._operator.asking import ask
from ..._operator.causes import causes
from ..._operator.findings import counted
from ..._operator.lookups import named_runs
from ...client import MemFence
from .actions import task_of_fork, wait_seen
from .fields import Fields, Reply

Found = tuple[str, bool]  # what to say, and whether that is final


def outcome(fence: MemFence, fields: Fields) -> Reply:
    """Given the `action` and its fields. Until the reply is `final`, it is worth asking again."""
    finders = {"answer": _of_answer, "delete": _of_delete, "retry": _of_run, "cancel": _of_run, "fork": _of_fork}
    finders |= {"retry_all": _of_cause, "cancel_all": _of_cause, "pause": _of_role, "resume": _of_role}
    said, final = finders.get(fields.text("action"), _of_decision)(fence, fields)
    return {"said": said, "final": final}


def _of_decision(fence: MemFence, fields: Fields) -> Found:
    effect, last, story = ask(fence, last_decision, fields.text("id"))
    if effect and effect.version == fields.text("expect"):
        return f"So far it has not been recorded: {effect.tool} is still {effect.state}.", False
    is_next = last and last["on"] == fields.text("expect")
    return f"{'A decision was recorded.' if is_next else 'It has changed since.'} {story}", True


def _of_answer(fence: MemFence, fields: Fields) -> Found:
    task_id = fields.text("task")
    # The wait is read first, or an answer that came between the two reads would pass for somebody else's.
    is_open = waiting.is_open(fence, task_id, wait_seen(fields))
    if ask(fence, awaited.was_signalled, task_id, fields.text("name"), fields.text("key")):
        return "Yours was delivered.", True
    if is_open:
        return "So far it has not arrived: the step still waits.", False
    if not search.exists(fence, task_id):
        return "The task has been deleted since, so that can no longer be told.", True
    what = "question" if fields.text("question") else "wait"
    return f"Yours was not delivered. The {what} was answered otherwise, timed out or was withdrawn.", True


def _of_delete(fence: MemFence, fields: Fields) -> Found:
    if search.exists(fence, fields.text("task")):
        return "So far the task, or some of it, is still there.", False
    return "The task is gone.", True


def _of_fork(fence: MemFence, fields: Fields) -> Found:
    if search.exists(fence, task_id := task_of_fork(fields)):
        return f"It was forked to task {task_id}.", True
    return "So far there is no fork.", False


def _of_cause(fence: MemFence, fields: Fields) -> Found:
    wanted, until = (fields.text("role"), fields.text("cause")), fields.number("until", 0, most=10**13)
    left = sum(one.died <= until for cause in causes(fence) if cause[:2] == wanted for one in cause.letters)
    return f"Of those, there {'still is' if left == 1 else 'now are'} {counted(left, 'dead letter')}.", not left


def _of_role(fence: MemFence, fields: Fields) -> Found:
    is_paused = any(queue.paused for queue in fence.queues() if queue.role == fields.text("role"))
    return f"The role is {'' if is_paused else 'not '}paused.", is_paused == (fields.text("action") == "pause")


def _of_run(fence: MemFence, fields: Fields) -> Found:
    (run,) = named_runs(fence, fields.text("task"), fields.text("run"))
    states = [step.state for step in fence.steps(run.task_id) if step.run_id == run.run_id]
    stuck = f"{counted(states.count('dead'), 'dead letter')} and {counted(states.count('blocked'), 'blocked step')}"
    return f"The run is now {run.state}, with {stuck}.", True
