"""One record's change, and storing it."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import orjson

from ..._redis.requests import Op
from ...errors import Damaged
from ..addresses import Address
from ..script import Script
from ..store import Store

Place = tuple[Literal["memory", "data", "work", "records"], str]  # a hash and a field
_FIELDS_A_CALL = 200
# What a record of no known shape raises. It is left as it is, for `memfence show` to report.
UNREADABLE = (Damaged, LookupError, TypeError, ValueError, AttributeError)


class RewriteArgs(TypedDict):
    expected: list[Place]
    fields: list[Place]
    tallies: list[str]  # the partition's counts that rise by one
    values: list[bytes]


class RewriteReply(TypedDict):
    outcome: Literal["written", "changed"]


REWRITE = Script("migration/rewrite", RewriteArgs, RewriteReply)


@dataclass
class Change:
    expected: dict[Place, bytes]
    writes: dict[Place, bytes] = field(default_factory=dict)
    tallies: list[str] = field(default_factory=list)

    def put(self, place: Place, value: Any) -> None:
        self.writes[place] = orjson.dumps(value)

    def store(self, store: Store, target: str | Address) -> Op[bool]:
        """Returns whether the expected fields were still the same.

        A large one takes several calls. Its records go last, and nothing reads the other fields until they have.
        """
        places = sorted(self.writes, key=lambda place: place not in self.expected)
        for start in reversed(range(0, len(places), _FIELDS_A_CALL)):
            some = places[start : start + _FIELDS_A_CALL]
            args: RewriteArgs = {
                "expected": list(self.expected),
                "fields": some,
                "tallies": [] if start else self.tallies,
                "values": [*self.expected.values(), *(self.writes[place] for place in some)],
            }
            if (yield from REWRITE(store, target, args))["outcome"] == "changed":
                return False
        return True
