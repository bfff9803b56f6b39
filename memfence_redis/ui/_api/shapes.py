"""Records as the page gets them. Stored values travel as JSON text, since a browser would round their integers."""

from typing import Any

from ..._operator import internals, values
from ..._operator.findings import about_effect
from ..._operator.internals import Holder
from ...client import MemFence
from ...models import Effect, StepStatus
from .fields import Reply

_LONGEST_TEXT = 200_000


def text_of(value: Any) -> str:
    text = values.pretty(value)
    more = len(text) - _LONGEST_TEXT
    rest = f"\n… and {more:,} more characters: see the command line." if more > 0 else ""
    return values.revealed(text[:_LONGEST_TEXT]) + rest


def effect(fence: MemFence, found: Effect) -> Reply:
    """The arguments are given in full, since they are what a person approves."""
    finding, stored = about_effect(found), values.compact([found.arguments, found.key])
    return dict(found) | {
        "key": found.key and values.revealed(found.key),
        "arguments": None if found.arguments is None else values.to_judge(found.arguments, lines=True),
        "has_invisible": values.revealed(stored) != stored,
        "result": text_of(found.result) if found.state == "done" else None,
        "needs": finding and finding.kind,
        "rivals": [
            rival._asdict() | {"account": values.revealed(rival.account)} for rival in internals.rivals_of(fence, found)
        ],
    }


def step(found: StepStatus) -> Reply:
    return dict(found) | {
        "input": text_of(found.input) if found.state == "dead" else None,
        "branch_input": None if found.branch_input is None else text_of(found.branch_input),
    }


def holder(found: Holder) -> Reply:
    return found._asdict()
