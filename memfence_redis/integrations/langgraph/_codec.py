"""LangGraph's values as JSON: whatever the saver's serializer makes of them, in base64."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

from ._log import Record, Saved
from ._transcript_types import _TranscriptRef, require_known_types


class Codec(NamedTuple):
    serde: SerializerProtocol

    def dump(self, value: Any) -> str:
        kind, data = self.serde.dumps_typed(value)
        return f"{kind}:{b2a_base64(data, newline=False).decode()}"

    def load(self, cell: str | Record) -> Any:
        if isinstance(cell, dict):
            require_known_types()
            return _TranscriptRef(cell["transcript"], cell["head"])
        kind, _, data = cell.rpartition(":")
        return self.serde.loads_typed((kind, a2b_base64(data)))

    def batch(self, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str) -> Record:
        return {"task": task_id, "path": task_path, "writes": [[name, self.dump(value)] for name, value in writes]}

    def pending(self, saved: Saved, channels: set[str] | None = None) -> list[PendingWrite]:
        """A task's first result stands, while its latest error, interrupt or resume replaces the one before."""
        kept: dict[tuple[str, int], tuple[str, str, str]] = {}
        for batch in saved.batches:
            for position, (name, cell) in enumerate(batch["writes"]):
                index = WRITES_IDX_MAP.get(name, position)
                if index < 0 or (batch["task"], index) not in kept:
                    kept[batch["task"], index] = batch["path"], name, cell
        ordered = sorted(kept.items(), key=lambda item: writes_sort_key(item[1][0], *item[0]))
        return [
            (task, name, self.load(cell))
            for (task, _), (_, name, cell) in ordered
            if channels is None or name in channels
        ]
