"""The names under which a turn stores its calls, and by which a later turn finds them."""

from hashlib import sha256

OPENING = "agent asked "
REFUSED, RESULTS = " refused", " results"  # after the name of a reply
NO_TOOL = " function"  # after the name of a call of an output function or a handoff
NO_RESULT = "The call was carried out, but its result is not known."

_LONGEST_CALL_ID = 64  # some providers pack signatures into theirs


def call_name(turn: str, replies: int, call_id: str) -> str:
    """Some providers give the same ids in each reply."""
    return f"{turn} reply {replies} call {short(call_id)}"


def short(call_id: str) -> str:
    return call_id if len(call_id) <= _LONGEST_CALL_ID and call_id.isprintable() else digest(call_id)


def digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
