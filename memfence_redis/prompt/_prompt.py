"""The prompt: four sections in a locked order, as one text or as chat messages."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from .._util.checks import exact
from ..errors import InvalidInput
from . import _chat
from ._encoding import escape, quote
from ._history import ChatMessage, exchanges, read_history
from ._items import Excerpt, items_from, stable_order
from ._layout import (
    CLOSING,
    DATAMARK_NOTICE,
    MEMORY,
    MEMORY_NOTICE,
    ORDER,
    REORDERED,
    SYSTEM,
    TOOLS,
    USER,
    heading,
    label,
    section,
)
from ._parse import ParsedPrompt, parse
from ._turns import Exchange, rounds_of, turns_of


class Prompt:
    """Rules, a user's message, memory and tool results, fenced so that none can pass for another.

    Args:
        system, developer: the rules. They share the first section.
        user: the message to answer.
        memory: entries, texts or JSON values, the most important first.
        tools: the same, or `ToolResult`s.
        history: earlier chat messages, in OpenAI's or Anthropic's form. Mark one with "trust": "untrusted".
        datamark: write `^` for each space in memory and tool output.
        budget: the largest size of `text()`, by `measure` (characters, unless you pass a token counter).
        user_facing: leave out entries marked internal. Turn it off only if no user sees the reply.
        stable: sort memory and its evidence, so that the order of retrieval cannot change the prompt.
        reorder: reverse the sections after the rules, for the stability probe.
    """

    def __init__(
        self,
        *,
        system: str = "",
        user: str = "",
        memory: Iterable[Any] = (),
        tools: Iterable[Any] = (),
        developer: str = "",
        history: Iterable[Any] = (),
        datamark: bool = False,
        budget: int | None = None,
        measure: Callable[[str], int] = len,
        user_facing: bool = True,
        stable: bool = False,
        reorder: bool = False,
    ) -> None:
        for name, text in (("system", system), ("developer", developer), ("user", user)):
            if not isinstance(text, str):
                raise InvalidInput(f"{name}= takes text, not {type(text).__name__}.", "Pass a str.")
        self._system, self._developer, self._user = map(exact, (system, developer, user))
        self._datamark, self._stable = datamark, stable
        self._order = REORDERED if reorder else ORDER
        self._history = read_history(history)
        offered = {MEMORY: items_from(memory, "memory", stable=stable), TOOLS: items_from(tools, "tools")}
        self._items = {
            title: [item for item in items if not (user_facing and item.internal)] for title, items in offered.items()
        }
        self._left_out = dict.fromkeys((USER, MEMORY, TOOLS), 0)
        if budget is not None:
            self._fit(budget, measure)
        if stable:  # only now, since the caller's order says what to keep
            self._items[MEMORY].sort(key=stable_order)

    @property
    def untrusted(self) -> bool:
        """Whether it shows an untrusted entry or turn, or memory or tool output that nobody vouched for."""
        return bool(self._label)

    @property
    def _label(self) -> bool | str:
        labels = [item.untrusted for items in self._items.values() for item in items]
        labels += [message.untrusted for message in self._history]
        return next((label for label in labels if isinstance(label, str)), any(labels))

    @property
    def dropped(self) -> int:
        """How many items and earlier turns the size budget left out."""
        return sum(self._left_out.values())

    @property
    def layout_hash(self) -> str:
        """SHA-256 of the headings, their order and the rendering options, but of no content."""
        layout = [*map(heading, self._order), *self._notices(), CLOSING, f"stable={self._stable}"]
        return hashlib.sha256("\n".join(layout).encode()).hexdigest()

    def text(self) -> str:
        """The whole prompt as one text."""
        sections = {
            SYSTEM: self._rules(),
            USER: self._user_section(self._history),
            MEMORY: self._listing(MEMORY, self._numbered(MEMORY)),
            TOOLS: self._listing(TOOLS, self._numbered(TOOLS)),
        }
        return "\n\n".join([*(sections[title] for title in self._order), CLOSING])

    def messages(self) -> list[Any]:
        """Chat messages in OpenAI's form, with the rules in the system role."""
        return _chat.openai_messages(self._rules(), self._conversation())

    def anthropic(self) -> dict[str, Any]:
        """Anthropic's `system` and `messages`: `client.messages.create(**prompt.anthropic(), ...)`."""
        return {"system": self._rules(), "messages": _chat.anthropic_messages(self._conversation())}

    @staticmethod
    def parse(text: str) -> ParsedPrompt:
        """The inverse of `text()`: every text exactly as it was given."""
        return parse(text)

    def _notices(self) -> list[str]:
        return [MEMORY_NOTICE, DATAMARK_NOTICE] if self._datamark else [MEMORY_NOTICE]

    def _rules(self) -> str:
        system = [quote(self._system)] if self._system else []
        developer = [label("developer"), quote(self._developer)] if self._developer else []
        return section(SYSTEM, [*system, *developer, *self._notices()])

    def _user_section(self, history: list[ChatMessage]) -> str:
        earlier = [*(message.render(self._datamark) for message in history), label("current")] if history else []
        return section(USER, [*earlier, quote(self._user)], self._left_out[USER])

    def _numbered(self, title: str) -> list[tuple[int, Excerpt]]:
        return list(enumerate(self._items[title], 1))

    def _listing(self, title: str, items: Iterable[tuple[int, Excerpt]]) -> str:
        return section(title, (item.render(number, self._datamark) for number, item in items), self._left_out[title])

    def _conversation(self) -> list[Exchange]:
        """The conversation after the rules. Results of the model's own calls follow the user's message."""
        results = self._numbered(TOOLS)
        sections = {
            USER: self._user_section([]),
            MEMORY: self._listing(MEMORY, self._numbered(MEMORY)),
            TOOLS: self._listing(TOOLS, ((number, item) for number, item in results if not item.call)),
        }
        asked = ChatMessage("user", ("\n\n".join([*(sections[title] for title in self._order[1:]), CLOSING]),))
        earlier, answers = turns_of(map(self._fenced, self._history)), []
        for number, item in results:
            if item.call:
                fenced = section(TOOLS, [item.render(number, self._datamark)])
                result = ChatMessage("tool", (fenced,), item.call.id, is_error="error" in item.source)
                answers.append((item.call, item.reply and self._fenced(item.reply), result))
        return [*earlier, Exchange.of(asked), *rounds_of(answers, earlier[-1] if earlier else None)]

    def _fenced(self, message: ChatMessage) -> ChatMessage:
        if message.role == "tool":
            return replace(message, parts=(section(TOOLS, [message.render(self._datamark)]),))
        return replace(message, parts=tuple(escape(part) if isinstance(part, str) else part for part in message.parts))

    def _fit(self, budget: int, measure: Callable[[str], int]) -> None:
        """Keep what fits: tool results, then memory in its order, then the latest exchanges."""
        if not isinstance(budget, int) or budget < 1:
            raise InvalidInput(f"budget={budget!r} is not a size.", "Pass a whole number above 0, or None.")
        if measure(self.text()) <= budget:
            return
        offered, history = self._items, self._history
        self._items, self._history = {MEMORY: [], TOOLS: []}, []
        self._left_out = {USER: len(history), MEMORY: len(offered[MEMORY]), TOOLS: len(offered[TOOLS])}
        room = budget - measure(self.text())
        if room < 0:
            raise InvalidInput(
                f"The rules and the user's message alone take {budget - room}, over the budget of {budget}.",
                "Shorten them or raise budget=.",
            )
        for title in (TOOLS, MEMORY):
            kept = self._items[title]
            for item in offered[title]:
                size = measure("\n" + item.render(len(kept) + 1, self._datamark))
                if size <= room:
                    room -= size
                    kept.append(item)
                    self._left_out[title] -= 1
        room -= measure("\n" + label("current"))
        for exchange in reversed(exchanges(history)):
            room -= sum(measure("\n" + message.render(self._datamark)) for message in exchange)
            if room < 0:
                break
            self._history[:0] = exchange
            self._left_out[USER] -= len(exchange)
