"""Records as the page gets them. Stored values travel as JSON text, since a browser would round their integers."""

from typing import Any

from ..._operator import conversations, values
from ..._operator.asking import ask
from ..._operator.awaited import KeptSignal, Wait
from ..._operator.conflicts import conflicting_calls
from ..._operator.events import Line
from ..._operator.findings import about_effect, has_timed_out
from ..._operator.lists import ListItem
from ...client import MemFence
from ...models import Effect, StepStatus
from .fields import Reply

_LONGEST_TEXT = 200_000
_LONGEST_ROW = 4000
_MOST_MESSAGES, _MOST_PIECES = 500, 2000


def text_of(value: Any) -> str:
    return values.revealed(_cut(values.pretty(value)))


def _cut(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return f"{text[:_LONGEST_TEXT]}\n... and {more:,} more characters: see the command line." if more > 0 else text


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
        "needs": "timed_out" if has_timed_out(found) else finding and finding.kind,
        "untrusted": found.untrusted and values.revealed(found.untrusted),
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
    said = conversations.latest(conversations.messages_in(found.value), _MOST_MESSAGES, _LONGEST_ROW)
    return found._asdict() | {"value": _row_of(found.value), "messages": [message._asdict() for message in said]}


def line(found: Line) -> Reply:
    return found._asdict() | {"text": _cut(found.text)}


def value(stored: Any) -> Reply | None:
    """In full, and also as a text or a conversation if it is one."""
    if stored is None:
        return None
    said, rest = conversations.messages_in(stored), conversations.beside_messages(stored)
    return {
        "json": text_of(stored),
        "text": _cut(stored) if isinstance(stored, str) else None,
        "messages": [{"role": role, "text": _cut(text)} for role, text in said[-_MOST_MESSAGES:]],
        "earlier": max(len(said) - _MOST_MESSAGES, 0),
        "rest": text_of(rest) if rest else None,
    }


def change(found: values.Change) -> Reply:
    before, after = (
        [{"text": _cut(text), "is_changed": is_changed} for text, is_changed in side[:_MOST_PIECES]]
        for side in values.sides(found)
    )
    return {"path": found["path"], "before": before, "after": after}
