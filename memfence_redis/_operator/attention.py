"""Whatever needs a person, across the store: counted, and found."""

from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..client import MemFence
from ..errors import InvalidInput
from ..models import QueueStatus
from . import internals
from .findings import about_effect
from .internals import DEPTHS, Depth, Holder, Leads
from .listings import Listing, Paging

_EFFECTS_COUNTED = 500
_SEARCHES_REMEMBERED = 64
_leads: WeakKeyDictionary[MemFence, dict[tuple[Depth, str | None], Leads]] = WeakKeyDictionary()


class Needs(NamedTuple):
    """`uncounted` open effects were too old to be looked at, so `effects` may be more. The rest is exact."""

    effects: int
    uncounted: int
    dead: int
    blocked: int
    unserved: list[str]  # the roles that have queued steps and no live worker


def needs(fence: MemFence, queues: list[QueueStatus]) -> Needs:
    newest = list(islice(fence.effects(), _EFFECTS_COUNTED))
    uncounted = internals.count_open_effects(fence) - len(newest) if len(newest) == _EFFECTS_COUNTED else 0
    return Needs(
        effects=sum(about_effect(effect) is not None for effect in newest),
        uncounted=max(uncounted, 0),
        dead=sum(queue.dead for queue in queues),
        blocked=sum(queue.blocked for queue in queues),
        unserved=[queue.role for queue in queues if queue.queued and not queue.workers],
    )


def runs_holding(fence: MemFence, paging: Paging, depth: str, role: str | None = None) -> Listing[Holder]:
    """The runs behind one count of `queues`, or without `role`, behind a whole column."""
    if depth not in DEPTHS:
        raise InvalidInput(f"{depth[:20]!r} is not a column of the queues.", f"Name one of {', '.join(DEPTHS)}.")
    if depth in ("queued", "running") and not role:
        raise InvalidInput(f"Steps that are {depth} are listed by role.", "Name a role too.")
    known = _leads.setdefault(fence, {})
    if len(known) > _SEARCHES_REMEMBERED:
        known.clear()
    leads = known.setdefault((depth, role), Leads())
    return paging.take(internals.holders(fence, depth, role, paging.rows_needed, leads))
