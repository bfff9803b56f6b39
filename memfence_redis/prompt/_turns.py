"""A conversation in the shape that providers insist on: each call is followed at once by its one result."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ._history import Call, ChatMessage


@dataclass
class Exchange:
    """The user's or the assistant's message, with a place for the result of each of its calls."""

    message: ChatMessage
    results: list[ChatMessage | None]

    @classmethod
    def of(cls, message: ChatMessage) -> Exchange:
        return cls(message, [None] * len(message.calls))

    def take(self, result: ChatMessage, name: str | None = None) -> bool:
        """Keeps the result, if one of its calls is waiting for it."""
        for place, call in enumerate(self.message.calls):
            if call.id == result.answers and name in (None, call.name) and not self.results[place]:
                self.results[place] = result
                return True
        return False


def turns_of(history: Iterable[ChatMessage]) -> list[Exchange]:
    turns: list[Exchange] = []
    for message in history:
        if message.role == "tool":
            turns[-1].take(message)
        else:
            turns.append(Exchange.of(message))
    return turns


def rounds_of(results: Iterable[tuple[Call, ChatMessage | None, ChatMessage]], last: Exchange | None) -> list[Exchange]:
    """The model's turns after the user's message, from each result with its call and the reply that made it.

    A result goes to `last`, the end of the history, if that is still waiting for it. Results that come without a reply
    share a turn that is made up of their calls.
    """
    rounds: list[Exchange] = []
    made_up: Exchange | None = None
    for call, reply, result in results:
        turn = rounds[-1] if rounds else last
        if turn and reply in (None, turn.message) and turn.take(result, None if reply else call.name):
            continue
        if reply:
            rounds.append(Exchange.of(reply))
            rounds[-1].take(result)
            continue
        if not made_up or turn is not made_up:
            rounds.append(made_up := Exchange.of(ChatMessage("assistant", ())))
        made_up.message = replace(made_up.message, parts=(*made_up.message.parts, call))
        made_up.results.append(result)
    return rounds
