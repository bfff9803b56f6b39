"""Deleting a task, and saying what that leaves of its effects under business keys."""

from typing import NamedTuple

from .._runs import erasure
from .._store import reads
from ..client import MemFence
from .asking import ask
from .decisions import in_several_calls
from .findings import counted
from .lookups import no_task


class Deleted(NamedTuple):
    """Of the effects that the task called under business keys."""

    kept: int  # with their arguments and results: all of them, or after an erasure those that another task ran
    erased: int = 0
    erased_when_closed: tuple[str, ...] = ()  # the ids of those that are still open


def business_effects(fence: MemFence, task_id: str) -> int:
    return len(ask(fence, reads.business_effects, task_id))


def delete(fence: MemFence, task_id: str, *, erase_effects: bool, expect: str | None = None) -> Deleted:
    called = ask(fence, reads.business_effects, task_id)
    with in_several_calls("deleted"):
        if not fence.delete(task_id, erase_effects=erase_effects, expect=expect):
            raise no_task(fence, task_id)
        if not erase_effects:
            return Deleted(len(called))
        erased, due, foreign = ask(fence, erasure.progress, task_id, called)
    return Deleted(foreign, erased, tuple(due))


def story_of(left: Deleted, task_id: str, *, erase_effects: bool) -> str:
    said = f"Deleted task {task_id}."
    if erase_effects:
        said += f" Erased {counted(left.erased, 'effect')}."
    if still_open := left.erased_when_closed:
        said += f" Still open, and erased only once closed: {', '.join(still_open)}."
    if left.kept:
        whose = "that it did not run itself" if erase_effects else "under business keys"
        said += f" Kept the arguments and results of {counted(left.kept, 'effect')} {whose}."
    return said
