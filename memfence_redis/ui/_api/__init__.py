"""What the page can ask and do, a file for each page or job. A function's name is its route, under `api/`."""

from collections.abc import Callable

from ...client import MemFence
from .actions import applied, approve, cancel, deny, not_applied, outcome, retry
from .details import effect, entry
from .fields import Fields, Reply
from .store import find, overview, steps
from .tasks import task

__all__ = ["ACTIONS", "QUESTIONS", "Endpoint", "Fields", "Reply"]

Endpoint = Callable[[MemFence, Fields], Reply]
QUESTIONS: tuple[Endpoint, ...] = overview, steps, find, task, entry, effect, outcome
ACTIONS: tuple[Endpoint, ...] = approve, deny, applied, not_applied, retry, cancel
