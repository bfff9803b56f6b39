"""What the page can ask and do, a file for each page or job. A function's name is its route, under `api/`."""

from collections.abc import Callable

from ...client import MemFence
from .actions import answer, applied, approve, cancel, delete, deny, not_applied, retry
from .details import effect, entry, items
from .fields import Fields, Reply
from .outcomes import outcome
from .store import find, overview, steps
from .tasks import task

__all__ = ["ACTIONS", "QUESTIONS", "Endpoint", "Fields", "Reply"]

Endpoint = Callable[[MemFence, Fields], Reply]
QUESTIONS: tuple[Endpoint, ...] = overview, steps, find, task, entry, items, effect, outcome
ACTIONS: tuple[Endpoint, ...] = approve, deny, applied, not_applied, answer, retry, cancel, delete
