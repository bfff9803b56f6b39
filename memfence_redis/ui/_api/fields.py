"""A request's fields, and the page of a list that they ask for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ..._operator.listings import Listing, Paging
from ...errors import InvalidInput

T = TypeVar("T")
Reply = dict[str, Any]
PAGE = 15


class Fields:
    """A query string's or a form's fields, all of them text, and who sent it. Without a `user`, it is whoever
    started the server."""

    def __init__(self, fields: Mapping[str, Any], user: str | None) -> None:
        self._fields, self.user = fields, user

    def text(self, name: str) -> str:
        value = self._fields.get(name, "")
        if not isinstance(value, str):
            raise InvalidInput(f"{name} is not text.", "Send every field as a string.")
        return value

    def required(self, name: str) -> str:
        if not (value := self.text(name)):
            raise InvalidInput(f"{name} is missing.", "Reload the page.")
        return value

    def number(self, name: str, default: int, least: int = 0, most: int = 10**12) -> int:
        digits = self.text(name) or str(default)
        if not (digits.isdecimal() and len(digits) < 15 and least <= int(digits) <= most):
            raise InvalidInput(f"{name} is {digits[:20]!r}.", f"Give a whole number from {least} to {most:,}.")
        return int(digits)

    def page(
        self,
        name: str,
        fetch: Callable[[Paging], Listing[T]],
        shape: Callable[[T], Any] | None = None,
        size: int = PAGE,
    ) -> Reply:
        """The page that the field asks for, counted from 0. If that has emptied, the first: the list has not."""
        number = self.number(name, 0)
        rows, more = fetch(Paging(size, number + 1))
        if number and not rows:
            number, (rows, more) = 0, fetch(Paging(size))
        return {
            "rows": [*map(shape, rows)] if shape else rows,
            "more": more,
            "page": number,
            "first": number * size + 1,
        }

    def page_of(self, name: str, rows: Sequence[T], shape: Callable[[T], Any] | None = None, size: int = PAGE) -> Reply:
        return self.page(name, lambda paging: paging.take(rows), shape, size) | {"total": len(rows)}
