"""Where an effect's record lives, and the ids that are derived so that doing a thing again finds the first time."""

import os
import re
import uuid
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from .._util import checks
from ..errors import InvalidInput
from .seals import digest_of

_ID = re.compile(r"(?P<key>[0-9a-f]{32})(-(?P<args>[0-9a-f]{16}))?(@(?P<task>.+))?")


class Address(NamedTuple):
    """In the task, for an effect inside a step; in a hash of its own, for one under a business key."""

    key: str
    task_id: str | None

    def __str__(self) -> str:
        return self.public_id("")

    def public_id(self, args_hash: str) -> str:
        """Names the arguments too, so that nobody approves other ones than they were shown."""
        args = f"-{args_hash[:16]}" if args_hash else ""
        return self.key + args + ("" if self.task_id is None else f"@{quote(self.task_id, safe=':')}")

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls.parse_public(text)[0]

    @classmethod
    def parse_public(cls, text: Any) -> tuple[Self, str]:
        match = _ID.fullmatch(text.strip()) if isinstance(text, str) else None
        if not match:
            raise InvalidInput(f"{checks.brief.repr(text)} is not an effect's id.", "Copy one from `memfence effects`.")
        return cls(match["key"], match["task"] and unquote(match["task"])), match["args"] or ""


class StepId(NamedTuple):
    """Names one step for good: a task that is deleted and written again has another incarnation."""

    task_id: str
    incarnation: str
    number: int


def business_address(prefix: str, tool: str, key: str) -> Address:
    return Address(digest_of("key", prefix, tool, key)[:32], None)


def address_in_step(prefix: str, step: StepId, tool: str, call: int | str) -> Address:
    """`call` is the call's number among the step's calls of that tool, or else its `id=`."""
    which = call if isinstance(call, int) else f"id:{call}"
    return Address(digest_of("step", prefix, *step, tool, which)[:32], step.task_id)


def ids_of_run(task_id: str | None, key: str | None) -> tuple[str, str]:
    """A run's task and its id: random, or the same for each submit under that key."""
    digest = os.urandom(24).hex() if key is None else digest_of("task", key)
    task_id = task_id or str(uuid.UUID(digest[:32], version=4))
    return task_id, digest[32:48] if key is None else digest_of("run in", task_id, key)[:16]


def ids_by_role(role: str, key: str) -> tuple[str, str]:
    """As a schedule's runs have them, and the runs under a key that a migrated store may hold."""
    digest = digest_of("run", role, key)
    return str(uuid.UUID(digest[:32], version=4)), digest[32:48]


def run_id_of_outbox(step: StepId) -> str:
    return digest_of("outbox", *step)[:16]
