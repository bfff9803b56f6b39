"""Walking a hash, a sorted set or a server's keys, a page a call, so that no call takes Redis long."""

import re
from collections.abc import Sequence

from .._redis.requests import Call, Op, Page, all_pages


def scan(
    slot: int, command: Sequence[str], match: str = "*", count: int = 500, cursor: bytes = b"0"
) -> Op[Page[bytes]]:
    """`command` is SCAN, or HSCAN or ZSCAN with its key. A page may be empty, or repeat an earlier name."""
    cursor, words = yield Call(slot, (*command, cursor, "MATCH", match, "COUNT", count))
    return words, None if cursor == b"0" else scan(slot, command, match, count, cursor)


def scan_pairs(slot: int, command: Sequence[str], match: str = "*", count: int = 500) -> Op[dict[str, bytes]]:
    """All the matching fields of a hash with their values, or members of a sorted set with their scores."""
    words = yield from all_pages(scan(slot, command, match, count))
    return {name.decode(errors="replace"): value for name, value in zip(words[::2], words[1::2], strict=True)}


def literally(text: str) -> str:
    """A pattern that matches only that text."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", text)
