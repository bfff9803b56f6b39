"""Writing a whole task where nobody sees it, and then putting it in its place at once. See lua/lib/drafts.lua."""

import contextlib
import os

from .._redis.requests import Call, Op
from .._store.keys import TASK_KEYS
from .._store.store import Store
from ..errors import InvalidInput, MemFenceError, Unavailable
from . import waking
from .retention import after_any_delete
from .scripts import DRAFT, PUBLISH, PublishArgs

_PAGE, _PAGE_BYTES = 500, 2**20


class Draft:
    def __init__(self, store: Store, task_id: str) -> None:
        self.store, self.task_id, token = store, task_id, os.urandom(16).hex()
        self.keys = [f"draft:{name}:{token}" for name in TASK_KEYS]
        self._hashes, self._words, self._size, self._is_new = list[int](), list[bytes](), 0, True

    def put(self, hash: str, field: str | bytes, value: bytes | None) -> Op[None]:
        if value is not None:
            self._hashes.append(TASK_KEYS.index(hash) + 1)
            self._words += field.encode() if isinstance(field, str) else field, value
            self._size += len(value)
        if len(self._hashes) >= _PAGE or self._size >= _PAGE_BYTES:
            yield from self._flush()

    def _flush(self) -> Op[None]:
        reply = yield from DRAFT(
            self.store,
            self.task_id,
            {"beside": self.keys, "fields": self._hashes, "words": self._words, "first": self._is_new},
        )
        self._hashes, self._words, self._size, self._is_new = [], [], 0, False
        if reply["outcome"] == "lapsed":
            raise _lapsed()

    def publish(self, writing: Op[PublishArgs]) -> Op[None]:
        """`writing` fills it. Whatever goes wrong, nothing is left."""
        try:
            args = yield from writing
            yield from self._flush()
            reply = yield from after_any_delete(PUBLISH, self.store, self.task_id, args)
            if reply["outcome"] == "exists":
                raise in_use(self.task_id)
            if reply["outcome"] == "lapsed":
                raise _lapsed()
        except Exception:
            yield from self._discard()
            raise
        if reply["outcome"] == "duplicate":
            yield from self._discard()
        yield from waking.act_on_named_timers(self.store, reply)

    def _discard(self) -> Op[None]:
        if not self._is_new and self.store.layout:
            partition = self.store.layout.partition_of(self.task_id)
            with contextlib.suppress(MemFenceError):  # it lapses anyway
                yield Call(partition.slot, ("UNLINK", *map(partition.key, self.keys)), patience=1)
                yield Call(partition.slot, ("ZREM", partition.key("lapses"), *self.keys), patience=1)


def in_use(task_id: str) -> InvalidInput:
    return InvalidInput(
        f"There is already a task {task_id!r}, and nothing of it was overwritten.",
        "Use another id or another prefix, or delete that task first.",
    )


def _lapsed() -> Unavailable:
    return Unavailable("The copy was paused for so long that Redis dropped it.", "Nothing was made. Try again.")
