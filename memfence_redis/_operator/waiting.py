"""The signals that a task keeps or waits for, and sending it one."""

import difflib
from itertools import islice
from typing import Any

from .._runs import signals
from .._runs.scripts import SeenWait
from .._runs.signals import Sent
from ..client import MemFence
from ..errors import InvalidInput
from ..models import Trust
from . import awaited
from .asking import ask, each_of
from .awaited import KeptSignal, Wait
from .findings import counted
from .listings import Listing, Paging
from .lookups import NotFound, require_task
from .values import clipped, compact, parse, revealed

_ALIKE = 0.75  # "ordre" is so much like "order"; "stop" is not like "reply"
_WAITS_SEARCHED = 200


def kept_signals(fence: MemFence, paging: Paging, task_id: str) -> Listing[KeptSignal]:
    """Those that no wait has taken, by name and then oldest first."""
    return paging.take(each_of(fence, awaited.kept_signals, task_id))


def _open_waits(fence: MemFence, task_id: str) -> list[Wait]:
    """The first of those that are for signals."""
    first = islice(each_of(fence, awaited.waits, task_id, None), _WAITS_SEARCHED)
    return [wait for wait in first if wait.kind == "signal" and wait.state == "open"]


def awaited_names(fence: MemFence, task_id: str) -> list[str]:
    return sorted({wait.name for wait in _open_waits(fence, task_id)})


def value_of(text: str, name: str) -> Any:
    """JSON, or else text. What starts like an object, an array or a string must be JSON, so a slip is never sent."""
    try:
        value = parse(text, name)
        compact(value)  # Python's parser takes NaN, which is no JSON
    except InvalidInput:
        if text.lstrip().startswith(("{", "[", '"')):
            raise
        return text
    return value


def require_an_answer(typed: str | None) -> None:
    if not (typed and typed.strip()):
        raise InvalidInput("The answer is blank, so nothing was sent.", 'If you mean no value, write null, or "".')


def asks_a_question(fence: MemFence, task_id: str, name: str) -> bool:
    return any(wait.name == name and wait.question_id for wait in _open_waits(fence, task_id))


def answer(fence: MemFence, task_id: str, seen: SeenWait, name: str, value: Any, key: str) -> Sent:
    """A signal for the one wait that a person saw. Redis refuses it if that has ended."""
    return ask(fence, signals.send, task_id, name, value, key, "trusted", None, seen)


def is_open(fence: MemFence, task_id: str, seen: SeenWait) -> bool:
    waits = each_of(fence, awaited.waits, task_id, [seen["step"]])
    return any((wait.number, wait.version, wait.state) == (seen["number"], seen["version"], "open") for wait in waits)


def story_of(sent: Sent, name: str, value: Any) -> str:
    signal = f"{name} = {clipped(revealed(compact(value)), 80)}"
    behind = f", behind {counted(sent.place - 1, 'earlier one')}" if sent.place and sent.place > 1 else ""
    sentences = {
        "taken": f"A waiting step took {signal}.",
        "kept": f"No step waits for {name} now. Kept {signal} for a later wait{behind}.",
        "duplicate": f"A signal {name} was already sent under this key. This one was dropped.",
    }
    return sentences[sent.outcome]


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
    return ask(fence, signals.send, task_id, name, value, key, trust, reply_to)


def _refuse_typos(fence: MemFence, task_id: str, name: str) -> None:
    names = [inbox.name for inbox in ask(fence, awaited.inboxes, task_id)]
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
