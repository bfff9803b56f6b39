"""Which questions are asked, and what the example pipeline is given with them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import InvalidInput
from .. import Question


def evenly_spread(questions: Sequence[Question], limit: int | None) -> list[Question]:
    """At most `limit` of them, from the whole file, since neighbours tend to share a subject."""
    count = min(limit or len(questions), len(questions))
    return [questions[index * len(questions) // count] for index in range(count)]


def example_fields(questions: Sequence[Question], file: Path, docs: Path | None) -> dict[str, Any]:
    """What the example's input needs besides a question. Raises if it would have nothing to search."""
    if docs is None and not any(question.context for question in questions):
        raise InvalidInput(f"The questions in {file} have no context to search.", "Name a folder with --docs.")
    return {"gate": False}  # a gate would hide the very drift that is being measured
