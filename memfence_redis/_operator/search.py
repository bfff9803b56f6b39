"""Finds tasks, runs and effects from what a person typed or pasted."""

import contextlib
from itertools import islice
from typing import NamedTuple

from .._effects.listing import find_effect
from .._store.addresses import Address
from ..client import MemFence
from ..errors import Damaged, InvalidInput
from ..models import Effect
from . import inspection
from .asking import ask
from .lookups import has_task
from .values import tags_in

MOST_MATCHES = 50


class Match(NamedTuple):
    """A task, or a run or an effect in it. An effect under a business key may have no task."""

    task_id: str | None
    run_id: str | None = None
    effect_id: str | None = None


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


def matches(fence: MemFence, text: str) -> list[Match]:
    """What has that id, effect key or NAME=VALUE tag; or else the tasks or runs whose ids start like that."""
    if exists(fence, meant := task_meant(fence, text)):
        return [Match(meant)]
    if effects := effects_meant(fence, meant):
        return [Match(one.origin.task_id if one.origin else None, effect_id=one.id) for one in effects]
    if found := tasks_starting(fence, meant, MOST_MATCHES + 1):
        return [*map(Match, found)]
    if "=" in meant:
        with contextlib.suppress(InvalidInput):  # it is no tag
            tagged = islice(fence.runs(tags=tags_in([meant])), MOST_MATCHES + 1)
            return [Match(run.task_id, run.run_id) for run in tagged]
    runs = ask(fence, inspection.starting_with, "runs", meant, MOST_MATCHES + 1)
    return [Match(task_id, run_id) for run_id, _, task_id in (member.partition(":") for member in runs)]


def effects_meant(fence: MemFence, text: str, task_id: str | None = None) -> list[Effect]:
    """By an id, or by the key that a provider was given. Without a task, a step's effect is found only while open."""
    try:
        address = Address.parse(text)
    except InvalidInput:
        return []
    if effect := ask(fence, find_effect, text):
        return [effect]
    return [] if address.task_id else [effect for effect in fence.effects(task_id) if effect.effect_key == address.key]
