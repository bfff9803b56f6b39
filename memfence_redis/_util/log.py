"""Structured events. They carry names, numbers and hashes; never payloads, arguments or secrets."""

import contextlib
import logging
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from ..errors import MemFenceError

listeners: list[Callable[[str, dict[str, Any]], None]] = []

_standard = logging.getLogger("memfence")


def _is_configured() -> bool:
    """structlog is slow to import, and nobody has configured it if nobody has imported it."""
    is_configured = getattr(sys.modules.get("structlog"), "is_configured", None)
    return bool(is_configured and is_configured())


@cache
def _structured() -> Any:
    return sys.modules["structlog"].get_logger("memfence")


def wanted(level: int) -> bool:
    """Whether anyone would see an event, for callers that must do work to describe it."""
    return bool(listeners) or _standard.isEnabledFor(level) or _is_configured()


def emit(level: int, event: str, **fields: Any) -> None:
    """It neither raises nor imports: a full disk, or a process out of files, must not stop what is being logged."""
    for listener in listeners:
        with contextlib.suppress(Exception):
            listener(event, fields)
    with contextlib.suppress(Exception):
        if _is_configured():
            getattr(_structured(), logging.getLevelName(level).lower())(event, **fields)
        elif _standard.isEnabledFor(level):  # unconfigured, structlog would print to standard output
            _standard.log(level, " ".join(f"{name}={value!r}" for name, value in {"event": event, **fields}.items()))


def describe(error: BaseException) -> str:
    """What may be logged of an exception. The text of one that is not ours may hold a payload or a secret."""
    return str(error) if isinstance(error, MemFenceError) else f"Unexpected {type(error).__name__}."
