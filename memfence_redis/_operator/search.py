"""Finds tasks from what a person typed or pasted."""

import contextlib

from .._effects.listing import find_effect
from ..client import MemFence
from ..errors import Damaged, InvalidInput
from . import inspection
from .asking import ask
from .lookups import has_task

MOST_MATCHES = 50


def exists(fence: MemFence, task_id: str) -> bool:
    try:
        return has_task(fence, task_id)
    except Damaged:
        return True
    except InvalidInput:
        return False


def task_meant(fence: MemFence, text: str) -> str:
    """Without the white space that a paste brings, unless a task's id really has that."""
    return text if text == text.strip() or not text.strip() or exists(fence, text) else text.strip()


def tasks_starting(fence: MemFence, start: str, most: int = MOST_MATCHES) -> list[str]:
    return ask(fence, inspection.starting_with, "tasks", start.strip(), most)


def matches(fence: MemFence, text: str) -> list[str]:
    """The task with that id; or those whose id, or the id of one of whose runs or effects, starts like that."""
    if exists(fence, meant := task_meant(fence, text)):
        return [meant]
    with contextlib.suppress(InvalidInput):
        if (effect := ask(fence, find_effect, meant)) and effect.origin:
            return [effect.origin.task_id]
    if found := tasks_starting(fence, meant, MOST_MATCHES + 1):
        return found
    runs = ask(fence, inspection.starting_with, "runs", meant, MOST_MATCHES + 1)
    return sorted({member.partition(":")[2] for member in runs})
