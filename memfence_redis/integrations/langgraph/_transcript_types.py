"""The private types through which LangGraph hands a TranscriptChannel to a saver.

Any release may move or change them. Then only graphs with such a channel stop working.
"""

from typing import TYPE_CHECKING

from memfence_redis._util.dependencies import unsupported

__all__ = ["_Transcript", "_TranscriptEntry", "_TranscriptRef", "_TranscriptWrite", "require_known_types"]

try:
    from langgraph.checkpoint.serde.types import _Transcript, _TranscriptEntry, _TranscriptRef, _TranscriptWrite
except ImportError:
    if not TYPE_CHECKING:  # no value is one of these, and LangGraph's serializer refuses the real ones
        _Transcript = _TranscriptEntry = _TranscriptRef = _TranscriptWrite = type("Missing", (), {})

_FIELDS = (
    (_Transcript, ("transcript_id", "entries", "has_later_entries")),
    (_TranscriptEntry, ("seq", "message_id", "value", "search_text")),
    (_TranscriptRef, ("transcript_id", "head")),
    (_TranscriptWrite, ("transcript_id", "base", "head", "entries", "parent_transcript_id", "fork_seq")),
)


def require_known_types() -> None:
    """A field that is new would not be stored, and one that has moved would get another's value."""
    if any(getattr(kind, "_fields", None) != fields for kind, fields in _FIELDS):
        raise unsupported("langgraph-checkpoint", "the form in which a TranscriptChannel is saved")
