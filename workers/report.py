"""The pipeline's one effect on the outside world: a report file."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from memfence_redis import tool

from .search import Citation, plain_text


def render(question: str, answer: str, evidence: Sequence[Citation]) -> str:
    """Plain text, since a Markdown viewer would obey whatever markup the documents hold."""
    parts = [f"Question: {question}", f"Answer: {answer}"]
    for number, cited in enumerate(evidence, 1):
        start, end = cited["offsets"]
        parts += [f"[{number}] {cited['source_url']}, characters {start} to {end}", plain_text(cited)]
    return "\n\n".join(" ".join(part.split()) for part in parts) + "\n"


def find_report(effect_key: str, arguments: dict[str, Any]) -> dict[str, str] | Literal[False]:
    """After a crash, the file's name tells whether it was delivered."""
    path = _path(arguments["folder"], effect_key)
    return path.exists() and _receipt(path)


# No settling delay: a caller that was only paused would put the same bytes under the same name.
# Untrusted documents shape only the report's text. The folder is the worker's own setting.
@tool(roles=["tool_report"], harmless=OSError, reconcile=find_report, settle=0, untrusted="allow")
def deliver_report(folder: str, text: str, effect_key: str) -> dict[str, str]:
    """The file appears whole or not at all."""
    path = _path(folder, effect_key)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return _receipt(path)


def _path(folder: str, effect_key: str) -> Path:
    return Path(folder).resolve() / f"report-{effect_key[:16]}.txt"


def _receipt(path: Path) -> dict[str, str]:
    return {"path": str(path), "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
