"""Every key name. `lua/README.md` says what each holds."""

from binascii import crc32
from functools import cache
from itertools import count
from typing import Literal, NamedTuple

from .._redis.requests import SLOTS, Watch, slot_of

TASK_KEYS = ("memory", "data", "work", "records")
ROLE_KEYS = ("permits", "pace", "waiters", "passed")
OWNED_KEYS = (
    *TASK_KEYS,
    "left",
    *ROLE_KEYS,
)  # whose names end in a task's id or a role's name, which a group's may follow
# The order in which a script is given the keys that it declares.
_SHARED_KEYS = ("due", "tasks", "runs", "open", "counts", "changes", "ready", "lines", "unreadable", "workers")
KEY_ORDER = (
    *OWNED_KEYS,
    *_SHARED_KEYS,
    "stops",
    "attention",
    "labels",
    "notices",
    "schedules",
    "archiving",
    "lapses",
    "receipt",
    "delivery",
)


@cache
def tags(partitions: int) -> tuple[str, ...]:
    """For each of equal ranges of slots, the smallest number that hashes to near its middle."""
    found: dict[int, str] = {}
    for tag in map(str, count()):
        index, offset = divmod(slot_of(tag) * partitions, SLOTS)
        if abs(offset - SLOTS // 2) <= SLOTS // 16:
            found.setdefault(index, tag)
            if len(found) == partitions:
                break
    return tuple(found[index] for index in range(partitions))


def manifest(prefix: str) -> str:
    return f"{prefix}:manifest"


def acl_rule(prefix: str) -> str:
    """All that a user of this prefix needs."""
    extras = "+eval +evalsha +time +ping +select +wait +role +info +cluster|slots +cluster|nodes +client|setname"
    return f"~{prefix}:* +@read +@write -@dangerous {extras}"


class Partition(NamedTuple):
    """Keys that share a hash tag, so that one script can touch them all."""

    stem: str
    slot: int

    @property
    def tag(self) -> str:
        return self.stem.rpartition("{")[2].removesuffix("}:")

    def key(self, name: str) -> str:
        return self.stem + name

    def task_key(self, name: str, task_id: str) -> str:
        return f"{self.stem}{name}:{task_id}"

    def queue(self, role: str) -> str:
        return f"{self.stem}queue:{role}"

    @property
    def receipts(self) -> str:
        return f"{self.stem}receipts"

    def delivery(self, run_id: str) -> str:
        return f"{self.stem}delivery:{run_id}"

    def effect(self, key: str) -> str:
        return f"{self.stem}effect:{key}"

    @property
    def unreadable(self) -> str:
        return f"{self.stem}unreadable"

    @property
    def scratch(self) -> str:
        """A key that is never written, for trying commands on."""
        return f"{self.stem}doctor"

    @property
    def confirmation(self) -> str:
        """A scratch key, written so that WAIT has something to confirm."""
        return f"{self.stem}receipt:wait"


class Layout:
    def __init__(self, prefix: str, partitions: int) -> None:
        self.partitions = tuple(Partition(f"{prefix}:{{{tag}}}:", slot_of(tag)) for tag in tags(partitions))
        self._hints = {
            name: tuple((each.key(name), each.slot) for each in self.partitions) for name in ("changes", "stops")
        }

    def watch(self, stream: Literal["changes", "stops"], task_id: str, topic: str) -> Watch:
        return Watch(self._hints[stream], self.partition_of(task_id).key(stream), topic.encode())

    def partition_of(self, name: str) -> Partition:
        return self.partitions[crc32(name.encode()) % len(self.partitions)]

    def tagged(self, tag: str) -> Partition:
        return self.partitions[tags(len(self.partitions)).index(tag)]


def entry_field(mem_ns: str, mem_rev: int) -> str:
    return f"{mem_rev}:{mem_ns}"


def entry_named_by(field: str) -> tuple[str, int]:
    mem_rev, _, mem_ns = field.partition(":")
    return mem_ns, int(mem_rev)
