"""Timers' names, as in lua/lib/timers.lua, and the sorted set in which they wait."""

import re
from typing import NamedTuple, Self

from .._redis.requests import Call, Op
from .addresses import Address
from .keys import Partition


class Timer(NamedTuple):
    """What to wake: `kind:id:role:task`. A step's is also its message on its queue."""

    kind: str
    id: str
    role: str
    task_id: str

    @classmethod
    def parse(cls, name: str) -> Self:
        """Raises ValueError if it has another form."""
        kind, id, role, task_id = name.split(":", 3)
        return cls(kind, id, role, task_id)

    def withdrawal(self) -> tuple[Address, str]:
        """For the kind "withdraw": the effect, and the step that asked for it."""
        key, in_task, step_id = re.split(r"([.@])", self.id)
        return Address(key, self.task_id if in_task == "@" else None), waiter(self.task_id, int(step_id), self.role)

    @property
    def role_and_group(self) -> str:
        """For the kind "rest": what the group's permits are kept under."""
        return f"{self.role}:{self.task_id}"


def rest(partition: Partition, role: str, group: str) -> Timer:
    """The timer of a group that rests in that partition."""
    return Timer("rest", partition.tag, role, group)


def waiter(task_id: str, step_id: int, role: str) -> str:
    """How an effect's record names a step: as its timer, without the padding."""
    return f"step:{step_id}:{role}:{task_id}"


def next_due(partition: Partition, after: int | None = None) -> Op[float | None]:
    """When the partition's first timer is due, or its first after that time."""
    start = "-inf" if after is None else f"({after}"
    command = "ZRANGE", partition.key("due"), start, "+inf", "BYSCORE", "LIMIT", 0, 1, "WITHSCORES"
    first = yield Call(partition.slot, command)
    return float(first[1]) if first else None


def due(partition: Partition, now: float, skip: int, count: int) -> Op[list[bytes]]:
    command = "ZRANGE", partition.key("due"), "-inf", now, "BYSCORE", "LIMIT", skip, count
    return list((yield Call(partition.slot, command)))


def postpone(partition: Partition, name: bytes, until: int) -> Op[None]:
    yield Call(partition.slot, ("ZADD", partition.key("due"), "XX", "GT", until, name))


def remove(partition: Partition, timer: Timer) -> Op[None]:
    yield Call(partition.slot, ("ZREM", partition.key("due"), ":".join(timer)))
