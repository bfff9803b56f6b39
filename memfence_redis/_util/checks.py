"""The rules for ids, names and durations."""

import math
import re
import reprlib
from typing import Any, TypeVar

from ..errors import InvalidInput

Choice = TypeVar("Choice", bound=str)
_NAME = re.compile(r"[\w.\-]+")
_NAMESPACE = re.compile(r"[^\s/#\x00-\x1f\x7f-\x9f]+(/[^\s/#\x00-\x1f\x7f-\x9f]+)*(?P<branch>/#\d+)?")
_CENTURY = 100 * 365 * 86400  # Lua keeps 14 digits of a time in milliseconds

brief = reprlib.Repr()
brief.maxstring = brief.maxother = 60


def exact(value: Any) -> Any:
    """A subclass of str as the plain text that it holds, since an enum's str() and format() give its member's name."""
    return str.__str__(value) if isinstance(value, str) else value


def identifier(value: Any, what: str, limit: int = 512) -> str:
    """Any text that is not empty."""
    if type(value) is not str:
        if not isinstance(value, str):
            raise InvalidInput(f"{what} must be text, not {brief.repr(value)}.", "Pass a str.")
        return identifier(exact(value), what, limit)
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{what} {brief.repr(value)} holds a lone surrogate.", "Pass valid text.") from None
    if not size:
        raise InvalidInput(f"{what} is empty.", "Pass at least one character.")
    if size > limit:
        raise InvalidInput(
            f"{what} {brief.repr(value)} is {size:,} bytes, over the limit of {limit:,}.",
            "Shorten it or pass its hash.",
        )
    return value


def name(value: Any, what: str, limit: int = 512) -> str:
    """A role's or a tool's name."""
    if not _NAME.fullmatch(text := identifier(value, what, limit)):
        raise InvalidInput(f"{what} {brief.repr(value)} is not a valid name.", "Use letters, digits, '_', '.' and '-'.")
    return text


def namespace(value: Any, limit: int = 512, *, writing: bool = False) -> str:
    match = _NAMESPACE.fullmatch(text := identifier(value, "mem_ns", limit))
    if not match or (writing and match["branch"]):
        raise InvalidInput(
            f"mem_ns {brief.repr(value)} is not a namespace you can {'write' if writing else 'read'}.",
            "Join words with '/', as in 'plan' or 'tool/mail': no spaces or empty parts; '#' is for branches.",
        )
    return text


def seconds(value: Any, what: str, *, zero: bool = False) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= _CENTURY and (value or zero):
        return value
    least = "0 or more" if zero else "more than 0"
    raise InvalidInput(f"{what} is {brief.repr(value)}.", f"Pass a number of seconds: {least}, up to 100 years.")


def milliseconds(value: Any, what: str, *, zero: bool = False) -> int:
    return math.ceil(seconds(value, what, zero=zero) * 1000)


def delay(value: Any) -> int | None:
    """In milliseconds, or None for no delay."""
    return None if value is None else milliseconds(value, "delay", zero=True) or None


def count(value: Any, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 10**13:
        raise InvalidInput(f"{what} is {brief.repr(value)}.", f"Pass a whole number from {least} to 10**13 - 1.")
    return value


def one_of(value: Any, what: str, *choices: Choice) -> Choice:
    if (text := exact(value)) not in choices:
        raise InvalidInput(f"{what} is {brief.repr(value)}.", f"Pass one of: {', '.join(choices)}.")
    return choices[choices.index(text)]


def names(values: Any, what: str) -> tuple[Any, ...]:
    """A list of names, where one name alone is not taken for a list of letters."""
    try:
        return tuple(map(exact, (values,) if isinstance(values, str) else values))
    except TypeError:
        raise InvalidInput(f"{what} is {brief.repr(values)}.", "Pass a list.") from None
