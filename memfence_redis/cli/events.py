"""`memfence tail --events`: a run's events, a line each."""

from .._operator import awaited, events
from .._operator.asking import ask
from .._operator.findings import answer_command, counted
from .._operator.values import compact
from ..client import MemFence
from ..errors import Unavailable
from ..models import Event
from . import common, output


def follow(
    fence: MemFence, task_id: str, run_id: str | None, after: str | None, last: int | None, as_json: bool
) -> None:
    run_id = events.run_to_follow(fence, task_id, run_id, after)
    if last is not None:
        after = ask(fence, awaited.before_last_events, task_id, run_id, last)
    output.note(f"Following run {run_id} to its end. Ctrl-C stops.")
    for index, event in enumerate(events.follow(fence, task_id, run_id, after, still_following)):
        if index == 0 and after is None and (expired := events.expired_before(event)):
            output.note(f"Expired: the run's first {counted(expired, 'event')}.")
        if as_json:
            common.print_json(event)
        else:  # without rich, which would take a minute over the events that one run may have
            print(common.plain(f"{event.id}  {_told(task_id, event)}"), flush=True)


def still_following(error: Unavailable) -> None:
    output.note(f"memfence: {error.args[0]} Still following.")


def _told(task_id: str, event: Event) -> str:
    step = f"step {event.step_id}"
    if event.kind == "question":
        answer = answer_command(task_id, event.data["name"], event.id)
        return f"{step} asks {compact(event.data['question'])}  To answer: {answer}"
    if event.kind == "retract":
        return f"{step} retracts {' '.join(event.data)}"
    if event.kind == "blocked":
        return f"the run is blocked: {event.data}"
    return f"the run ended: {event.data}" if event.kind == "end" else f"{step} emits {compact(event.data)}"
