"""Payloads that say who wrote them and what they were computed from, so that anyone can check them."""

import json
from typing import Any

# Values that a careless encoder changes.
AWKWARD: list[Any] = [2**53 + 1, 1.0, 0.1, True, None, [], {}, "é\u2028😀\x00"]


def following(old: Any, write_id: str, size: int, token: int = 0) -> dict[str, Any]:
    """The payload that the write of that id computes from `old`. In an unbroken chain, its count is its revision."""
    return _payload(write_id, old["count"] + 1 if old else 1, size, token)


def is_whole(payload: Any, size: int) -> bool:
    try:
        return same(payload, _payload(payload["op"], payload["count"], size, payload["token"]))
    except (LookupError, TypeError):
        return False


def same(one: Any, other: Any) -> bool:
    """Unlike ==, this tells 1 from 1.0 and from True."""
    return spelled(one) == spelled(other)


def spelled(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _payload(write_id: str, count: int, size: int, token: int) -> dict[str, Any]:
    """The field "op" holds the id of the write."""
    text = (write_id * (size // len(write_id) + 1))[:size]
    return {"op": write_id, "count": count, "token": token, "awkward": AWKWARD, "text": text}
