"""The pages about the whole store."""

from functools import partial
from typing import cast

from ..._operator import attention, listings, schedules, search
from ...client import MemFence
from ...models import RunState
from . import shapes
from .fields import Fields, Reply

_ALL_RUNS = 10**9


def overview(fence: MemFence, fields: Fields) -> Reply:
    state = cast(RunState | None, fields.text("state") or None)
    runs = fields.page("runs", partial(listings.runs, fence, state=state))
    queues = fence.queues()
    asked = attention.survey(fence, queues, _ALL_RUNS if fields.text("search") else attention.RUNS_SEARCHED)
    needs = attention.needs(fence, queues, asked)

    def holding(depth: str, is_wanted: bool) -> Reply:
        if not is_wanted:
            return fields.page_of(depth, [])
        return fields.page(depth, partial(attention.runs_holding, fence, depth=depth), shapes.holder)

    waiting = fields.page("waiting", partial(listings.effects_to_decide, fence), partial(shapes.effect, fence))
    questions = partial(attention.questions_in, fence, found=asked)
    dead = holding("dead", needs.dead > 0)
    return {
        "queues": queues,
        "runs": runs,
        "tasks": fields.page("tasks", partial(listings.task_ids, fence)),
        "needs": needs._asdict(),
        "waiting": waiting,
        "questions": fields.page("questions", questions, lambda question: shapes.wait(*question)),
        "schedules": fields.page("schedules", partial(schedules.outlooks, fence), schedules.Outlook.fields),
        "dead": dead,
        "failed": {"rows": [row["run"] for row in dead["rows"] if row["run"].state == "failed"], "more": dead["more"]},
        "blocked": holding("blocked", needs.blocked > 0 and not waiting["rows"]),  # most wait for those effects
    }


def steps(fence: MemFence, fields: Fields) -> Reply:
    """The runs behind a count of the queues."""
    holding = partial(attention.runs_holding, fence, depth=fields.text("steps"), role=fields.text("role") or None)
    return {"runs": fields.page("page", holding, shapes.holder)}


def find(fence: MemFence, fields: Fields) -> Reply:
    found = search.matches(fence, fields.text("find"))
    return {"tasks": found[: search.MOST_MATCHES], "more": len(found) > search.MOST_MATCHES}
