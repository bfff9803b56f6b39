"""The usage of an agent that is used as a tool. It is stored with the call, since a replay skips its replies."""

from contextvars import ContextVar

from agents import Usage
from pydantic import TypeAdapter

from .._agents.turn import Turn

USAGE = TypeAdapter(Usage)

_of_the_call: ContextVar[tuple[Turn, Usage] | None] = ContextVar("usage", default=None)


def start_counting(turn: Turn) -> Usage:
    """For the rest of this task."""
    _of_the_call.set((turn, usage := Usage()))
    return usage


def count(turn: Turn, usage: Usage) -> None:
    if (call := _of_the_call.get()) and call[0] is turn:
        call[1].add(usage)
