"""Records as the page gets them. Stored values travel as JSON text, since a browser would round their integers."""

from typing import Any

from ..._operator import events, values
from ..._operator.asking import ask
from ..._operator.awaited import KeptSignal, Wait
from ..._operator.conflicts import conflicting_calls
from ..._operator.findings import about_effect
from ..._operator.lists import ListItem
from ..._operator.locating import Holder
from ...client import MemFence
from ...models import Effect, Event, StepStatus
from .fields import Reply

_LONGEST_TEXT = 200_000
_LONGEST_ROW = 4000


def text_of(value: Any) -> str:
    text = values.pretty(value)
    more = len(text) - _LONGEST_TEXT
    rest = f"\n… and {more:,} more characters: see the command line." if more > 0 else ""
    return values.revealed(text[:_LONGEST_TEXT]) + rest


def _row_of(value: Any) -> str:
    return values.revealed(values.clipped(values.compact(value), _LONGEST_ROW))


def effect(fence: MemFence, found: Effect) -> Reply:
    """The arguments are given in full, since they are what a person approves."""
    finding, stored = about_effect(found), values.compact([found.arguments, found.key])
    return dict(found) | {
        "key": found.key and values.revealed(found.key),
        "arguments": None if found.arguments is None else values.to_judge(found.arguments, lines=True),
        "has_invisible": values.revealed(stored) != stored,
        "result": text_of(found.result) if found.state == "done" and not found.erased else None,
        "erased": found.erased,
        "needs": finding and finding.kind,
        "conflicts": [
            conflict._asdict() | {"account": values.revealed(conflict.account)}
            for conflict in ask(fence, conflicting_calls, found)
        ],
    }


def step(found: StepStatus) -> Reply:
    return dict(found) | {
        "input": text_of(found.input) if found.state == "dead" else None,
        "branch_input": None if found.branch_input is None else text_of(found.branch_input),
    }


def wait(task_id: str, found: Wait) -> Reply:
    """A question is given in full, since it is what a person answers."""
    question = values.to_judge(found.question, lines=True) if found.question_id else None
    return found._asdict() | {"task_id": task_id, "question": question}


def signal(found: KeptSignal) -> Reply:
    return found._asdict() | {"value": _row_of(found.value)}


def item(found: ListItem) -> Reply:
    return found._asdict() | {"value": _row_of(found.value)}


def event(found: Event) -> Reply:
    """Text that was emitted stays as it is, so that the page can join its pieces."""
    is_text = found.kind == "data" and isinstance(found.data, str)
    data = values.clipped(found.data if is_text else events.gist(found), _LONGEST_ROW)
    return dict(found) | {"data": data, "is_text": is_text}


def holder(found: Holder) -> Reply:
    return found._asdict()
