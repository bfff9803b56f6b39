"""What the shared code must know of a framework's messages. All of them are in their JSON form."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

Item: TypeAlias = dict[str, Any]


class Part(NamedTuple):
    kind: Literal["prompt", "call", "result", "other"]
    call_id: str = ""
    content: Any = None


class Answer(NamedTuple):
    """To a call: the part that the model was shown, or else what the tool's runner stored, or else some words."""

    shown: Item | None = None
    outcome: Item | None = None
    words: Any = None


class Messages(Protocol):
    def is_own(self, item: Item) -> bool: ...

    def parts(self, item: Item) -> list[Item]: ...

    def with_parts(self, item: Item, parts: list[Item]) -> Item: ...

    def describe(self, part: Item) -> Part: ...

    def with_call_id(self, part: Item, call_id: str) -> Item: ...

    def with_content(self, result: Item, words: str) -> Item: ...

    def prompt(self, prompt: Any) -> list[Item]:
        """The items with which a turn begins."""

    def texts(self, reply: Item) -> Iterable[tuple[Item, str]]:
        """Where a reply has its text: each dict, and the key."""

    def usage(self, reply: Item) -> Item:
        """A reply's counts, with input_tokens and output_tokens among them."""

    def exchange(self, reply: Item, answer: Callable[[str], Answer], with_text: bool) -> list[Item]:
        """The items for a reply, and for the answers to its calls."""


def described(messages: Messages, *items: Item) -> list[Part]:
    return [messages.describe(part) for item in items for part in messages.parts(item)]


def kinds_in(messages: Messages, item: Item) -> set[str]:
    return {part.kind for part in described(messages, item)}
