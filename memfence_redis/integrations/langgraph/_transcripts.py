"""LangGraph's TranscriptChannel: a checkpoint stores only the messages it adds after the first `base`.

Its cell names the revisions of the `earlier` cells, newest first, so that a reader fetches many at a time.
"""

from typing import Any

from memfence_redis import InvalidInput

from ._codec import Codec
from ._drive import Rule
from ._log import Log, Record
from ._transcript_types import _TranscriptRef, _TranscriptWrite, require_known_types

_EARLIER_NAMED = 32


def locate(log: Log, ref: _TranscriptRef, likely: dict[str, int]) -> Rule[tuple[str, int, Record]]:
    """The channel, revision and cell of a transcript that reaches `ref`. Only a copied checkpoint's needs a search."""
    below = log.head.mem_rev + 1
    candidates = [likely]
    while True:
        for homes in candidates:
            for name, cell in (yield from log.cells(homes)).items():
                if isinstance(cell, dict) and cell["transcript"] == ref.transcript_id and cell["head"] >= ref.head:
                    return name, homes[name], cell
        if not below:
            raise InvalidInput(
                f"Thread {log.place.thread_id!r} has no transcript {ref.transcript_id!r} of {ref.head} messages.",
                "Use copy_thread() to move checkpoints that hold transcripts.",
            )
        page, below = yield from log.page(below)
        candidates = [saved.homes() for saved in page]


def cell_for(
    codec: Codec, log: Log, name: str, value: _TranscriptWrite | _TranscriptRef, home: int | None
) -> Rule[Record]:
    require_known_types()
    write = value if isinstance(value, _TranscriptWrite) else _TranscriptWrite(value[0], value.head, value.head)
    added = [[entry.message_id, codec.dump(entry.value)] for entry in write.entries]
    cell = {"transcript": write.transcript_id, "head": write.head, "base": write.base, "added": added, "earlier": []}
    if not write.base:
        return cell
    source = _TranscriptRef(write.parent_transcript_id or write.transcript_id, write.base)
    channel, rev, earlier = yield from locate(log, source, {name: home} if home else {})
    if channel != name:
        return cell | {"base": 0, "added": (yield from messages(log, channel, earlier))[: write.base] + added}
    return cell | {"earlier": [rev, *earlier["earlier"]][:_EARLIER_NAMED]}


def messages(log: Log, name: str, cell: Record) -> Rule[list[Any]]:
    """All of a cell's messages, as [id, stored value]."""
    parts, needed = [cell["added"]], cell["base"]
    while needed:
        revisions = cell["earlier"]
        records = yield from log.records(revisions)
        for cell in (records[rev]["values"][name] for rev in revisions):
            if cell["base"] < needed:
                parts.append(cell["added"][: needed - cell["base"]])
                needed = cell["base"]
    return [message for part in reversed(parts) for message in part]
