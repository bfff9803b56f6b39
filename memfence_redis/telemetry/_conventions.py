"""What OpenTelemetry's semantic conventions call these things. A step is a message, and its role the destination."""

from typing import Any

# The newest conventions have the second name, and most backends still look for the first.
_SYSTEM = {"messaging.system": "memfence", "messaging.system.name": "memfence"}
_FAILED_STEP = ("retry", "dead", "lost", "over_budget")
_REFUSED_SIGNAL = {"full": "QueueFull", "unasked": "InvalidInput"}


def processing(role: str) -> dict[str, str]:
    operation = {"messaging.operation.name": "step", "messaging.operation.type": "process"}
    return _SYSTEM | operation | {"messaging.destination.name": role}


def signalling() -> dict[str, str]:
    return _SYSTEM | {"messaging.operation.name": "signal", "messaging.operation.type": "send"}


def error_type(event: str, fields: dict[str, Any]) -> str | None:
    """For a step or a signal that failed: the exception's class, or the outcome if nothing was raised."""
    if event == "signal":
        return _REFUSED_SIGNAL.get(fields["outcome"])
    return fields.get("error", fields["outcome"]) if fields["outcome"] in _FAILED_STEP else None
