"""What a task's steps wait for, the signals that it keeps, and sending it one."""

import difflib
import shlex
from collections.abc import Collection
from itertools import islice
from typing import Any

from ..client import MemFence
from ..models import Trust
from . import internals
from .findings import command
from .internals import Inbox, KeptSignal, Sent, Wait
from .listings import Listing, Paging
from .lookups import NotFound, require_task

_ALIKE = 0.75  # "ordre" is so much like "order"; "stop" is not like "reply"
_WAITS_SEARCHED = 200


def waits(fence: MemFence, paging: Paging, task_id: str, step_ids: Collection[int] | None = None) -> Listing[Wait]:
    """Those of all the task's unfinished steps, or of some, the open ones first.

    Each call scans the task's unfinished work, so ask once for all the steps on a screen.
    """
    return paging.take(internals.waits(fence, task_id, step_ids))


def inboxes(fence: MemFence, task_id: str) -> list[Inbox]:
    """The names of the signals that are kept or waited for, with how many are kept."""
    return internals.inboxes(fence, task_id)


def kept_signals(fence: MemFence, paging: Paging, task_id: str) -> Listing[KeptSignal]:
    """Those that no wait has taken, by name and then oldest first."""
    return paging.take(internals.kept_signals(fence, task_id))


def awaited_names(fence: MemFence, task_id: str) -> list[str]:
    """The signals that the task's first open waits are for."""
    first = islice(internals.waits(fence, task_id, None), _WAITS_SEARCHED)
    return sorted({wait.name for wait in first if wait.kind == "signal" and wait.state == "open"})


def answer_command(task_id: str, name: str, question_id: str | None = None) -> str:
    """With VALUE left to fill in. An answer to a question is refused once that is over, rather than kept."""
    line = command("signal", task_id, name, "VALUE")
    return line.replace(" signal ", f" signal --reply-to {shlex.quote(question_id)} ", 1) if question_id else line


def send(
    fence: MemFence,
    task_id: str,
    name: str,
    value: Any,
    *,
    key: str | None = None,
    trust: Trust = "trusted",
    reply_to: str | None = None,
    force: bool = False,
) -> Sent:
    """A signal cannot be taken back, and creates its task. So what looks like a typo needs `force`."""
    if not force:
        _refuse_typos(fence, task_id, name)
    return internals.send_signal(fence, task_id, name, value, key, trust, reply_to)


def _refuse_typos(fence: MemFence, task_id: str, name: str) -> None:
    names = [inbox.name for inbox in inboxes(fence, task_id)]
    if not names:
        try:
            require_task(fence, task_id)
        except NotFound as error:
            tip = "Nothing was sent. Check the id against `memfence tasks`, or add --force to create the task."
            raise NotFound(error.args[0], tip) from None
    elif name not in names:
        folded = {each.casefold(): each for each in names}
        for alike in difflib.get_close_matches(name.casefold(), folded, 1, _ALIKE):
            raise NotFound(
                f"No step of task {task_id!r} waits for {name!r}. Did you mean {folded[alike]!r}?",
                "Nothing was sent. Add --force to keep it for a later wait.",
            )
