"""A memo, an effect or a wait that the handler has asked for, and which of them some code is running inside."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, Literal

from .claim import Blocked

Kind = Literal["memo", "effect", "wait"]
innermost: ContextVar["Underway | None"] = ContextVar("innermost", default=None)


class Underway:
    def __init__(
        self, owner: object, kind: Kind, asked: int, parent: "Underway | None", handling: BaseException | None
    ) -> None:
        self.owner, self.kind, self.asked, self.parent = owner, kind, asked, parent
        self.handling = handling  # if it was asked for in an `except` or a `finally`
        self.number = 0  # of its journal entry, once it has one
        self.may_wait, self.has_acted = kind != "effect", False
        self.strand: object = None
        self.opened = self.held_inside = 0
        self.is_cancelled = False
        self.cut_by: BaseException | None = None  # what last unwound a call that was held inside it
        self.older_threads: set[object] | None = None  # in a plain handler: any other was started inside it
        # While it is held: see order.py.
        self.state: str | None = None
        self.rank: tuple[Any, ...] | None = None
        self.unless: Callable[[], bool] | None = None
        self.blocked: Blocked | None = None
        self.bell: Future[None] | None = None

    @property
    def inside(self) -> int:
        return self.parent.number if self.parent else 0

    @property
    def is_going(self) -> bool:
        """Whether it will end by itself, since neither it nor anything inside it is held."""
        return self.opened > 0 and not self.held_inside

    @property
    def is_given_up(self) -> bool:
        """A task hears that it is cancelled only at the loop's next turn, when the handler may have asked again."""
        is_told = self.opened and isinstance(self.strand, asyncio.Task) and self.strand.cancelling()
        return self.is_cancelled or bool(is_told)

    @property
    def is_in_a_tool(self) -> bool:
        return any(each.opened and each.kind == "effect" for each in self.and_outer())

    def and_outer(self) -> Iterator["Underway"]:
        yield self
        if self.parent:
            yield from self.parent.and_outer()

    def ring(self) -> None:
        if self.bell and not self.bell.done():
            self.bell.set_result(None)
