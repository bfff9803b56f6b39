"""The pages about the whole store. A later page starts from `*_until`, so that what is new does not move it."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import cast

from ..._operator import attention, listings, locating, schedules, search, values
from ..._operator.causes import Cause, causes
from ...client import MemFence
from ...errors import InvalidInput
from ...models import AttentionKind, RunState
from . import shapes
from .fields import Fields, Reply

_SECTIONS: dict[str, list[AttentionKind]] = {
    "effects": ["approval", "doubt"],
    "questions": ["question"],
    "blocked": ["blocked"],
}
_NEWER_TASKS = 5000  # how far it looks for the task at which a later page is held


def overview(fence: MemFence, fields: Fields) -> Reply:
    queues = fence.queues()
    needs = attention.needs(fence, queues)

    def item(found: attention.Item) -> Reply:
        wait = found.wait and shapes.wait(found.about.task_id or "", found.wait)
        return dict(found.about) | {"effect": found.effect and shapes.effect(fence, found.effect), "wait": wait}

    def section(name: str) -> Reply:
        kinds = [kind for kind in _SECTIONS[name] if needs.counts[kind]]
        return fields.page(name, partial(attention.items, fence, kinds=kinds, until=fields.text(f"{name}_until")), item)

    return {
        "queues": queues,
        "runs": _runs(fence, fields),
        "tasks": fields.page("tasks", lambda paging: paging.take(_tasks(fence, fields.text("tasks_until")))),
        "schedules": fields.page("schedules", partial(schedules.outlooks, fence), schedules.Outlook.fields),
        "waiting": {
            "needs": needs._asdict(),
            "causes": fields.page_of("causes", causes(fence) if needs.counts["dead_letter"] else [], _cause),
            **{name: section(name) for name in _SECTIONS},
        },
    }


def _runs(fence: MemFence, fields: Fields) -> Reply:
    state, tag = cast(RunState | None, fields.text("state") or None), fields.text("tag").strip()
    role, group = fields.text("role").strip() or None, fields.text("group").strip() or None
    try:
        wanted = listings.RunFilter(None, state, role, group, values.tags_in([tag] if tag else []))
        return fields.page("runs", partial(listings.runs, fence, wanted=wanted, until=fields.text("runs_until")))
    except InvalidInput as error:
        if not (tag or role or group):
            raise
        return fields.page_of("runs", []) | {"problem": str(error)}  # it may be half typed


def _tasks(fence: MemFence, newest: str) -> Iterator[str]:
    tasks = fence.tasks()
    if newest and newest not in islice(tasks, _NEWER_TASKS):
        return fence.tasks()
    return chain([newest] if newest else [], tasks)


def _cause(cause: Cause) -> Reply:
    last = cause.letters[0]
    return {
        "role": cause.role,
        "cause": cause.text,
        "count": len(cause.letters),
        "runs": len({(letter.task_id, letter.run_id) for letter in cause.letters}),
        "until": last.died,
        "task_id": last.task_id,
    }


def steps(fence: MemFence, fields: Fields) -> Reply:
    """The runs behind a count of the queues, or of a cause."""
    wanted = fields.text("steps"), fields.text("role") or None, fields.text("cause") or None
    return {
        "runs": fields.page(
            "page", lambda paging: locating.runs_holding(fence, paging, *wanted), locating.Holder._asdict
        )
    }


def find(fence: MemFence, fields: Fields) -> Reply:
    found = [match._asdict() for match in search.matches(fence, fields.text("find"))]
    return {"matches": found[: search.MOST_MATCHES], "more": len(found) > search.MOST_MATCHES}
