"""What the page can ask and do, a file for each page or job. A function's name is its route, under `api/`."""

from collections.abc import Callable

from ...client import MemFence
from . import actions
from .details import effect, entry, items
from .fields import Fields, Reply
from .outcomes import outcome
from .runs import part, run
from .store import find, overview, steps
from .tasks import task

__all__ = ["ACTIONS", "QUESTIONS", "Endpoint", "Fields", "Reply"]

Endpoint = Callable[[MemFence, Fields], Reply]
QUESTIONS: tuple[Endpoint, ...] = overview, steps, find, task, run, part, entry, items, effect, outcome
# Each with the name under which `allow` is asked about it.
ACTIONS: dict[Endpoint, str] = {
    actions.approve: "approve",
    actions.deny: "deny",
    actions.applied: "resolve",
    actions.not_applied: "resolve",
    actions.answer: "answer",
    actions.retry: "retry",
    actions.retry_all: "retry",
    actions.cancel: "cancel",
    actions.cancel_all: "cancel",
    actions.pause: "pause",
    actions.resume: "resume",
    actions.fork: "fork",
    actions.delete: "delete",
}
