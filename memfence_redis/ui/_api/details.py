"""What is selected on a task's page, in full."""

from itertools import islice

from ..._effects.listing import find_effect
from ..._operator import lists
from ..._operator.asking import ask
from ..._operator.lookups import NotFound, revision
from ...client import MemFence
from ...errors import Damaged
from . import shapes
from .fields import PAGE, Fields, Reply

_ROWS = 100


def entry(fence: MemFence, fields: Fields) -> Reply:
    """One revision, and how it differs from `against`: by default, the one before it."""
    place = fields.text("task"), fields.text("mem_ns")
    found = revision(fence, *place, fields.number("mem_rev", 1, 1))
    against, changes, problem = fields.number("against", found.mem_rev - 1), [], None
    try:
        changes = list(islice(lists.diff(fence, revision(fence, *place, against), found), _ROWS + 1))
    except (NotFound, Damaged) as error:
        problem = str(error)
    return dict(found) | {
        "payload": shapes.value(found.payload) or {"json": "null", "messages": []},
        "parents": found.parents[:_ROWS],
        "parent_count": len(found.parents),
        "against": against,
        "changes": [*map(shapes.change, changes[:_ROWS])],
        "more_changes": len(changes) > _ROWS,
        "problem": problem,
    }


def items(fence: MemFence, fields: Fields) -> Reply:
    """A list as it is now: from the position `item` on, or else its end."""
    place, first = (fields.text("task"), fields.text("mem_ns")), fields.number("item", 0)
    rows, total = lists.items(fence, *place, PAGE, first or -PAGE, lambda shown_in_its_row: None)
    if first and not rows:
        rows, total = lists.items(fence, *place, PAGE, -PAGE, lambda shown_in_its_row: None)
    return {"rows": [*map(shapes.item, rows)], "total": total, "size": PAGE}


def effect(fence: MemFence, fields: Fields) -> Reply:
    """Whatever is now under that id's key."""
    if found := ask(fence, find_effect, fields.text("id")):
        return shapes.effect(fence, found)
    raise NotFound("That effect is no longer stored.", "Its task was deleted, or its key has expired.")
