"""A journal for a step that 0.1 has run. That kept none, so its calls are found by their effects' records."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .. import records
from ..addresses import StepId, address_in_step
from ..records import ANYWHERE, JournalEntry

_REFUSED_CALLS = 100  # 0.1 counted a call that it refused, which leaves a gap in the numbers


def missing_entries(
    prefix: str, step_id: StepId, step: dict[str, Any], effects: dict[str, Any], journal: list[JournalEntry]
) -> Iterator[JournalEntry]:
    """`effects` are the step's own, by key. `journal` has what 0.2 has noted, if the two took turns at the step."""
    for name in sorted(step.get("memos", {}).keys() - {entry.get("memo") for entry in journal}):
        yield {"memo": name, "inside": ANYWHERE}

    counts = {
        address_in_step(prefix, step_id, tool, count).key: count
        for tool, calls in Counter(effect["tool"] for effect in effects.values()).items()
        for count in range(1, calls + _REFUSED_CALLS)
    }
    noted, caught = Counter((entry.get("key"), "failure" in entry) for entry in journal), _caught(step)
    # A call under a business key shows only if it raised, and then only its effect's key is known.
    for key in sorted(effects.keys() | caught.keys(), key=lambda key: (counts.get(key, 0), key)):
        effect, failures = effects.get(key), caught.get(key, [])
        entry: JournalEntry = {"key": key, "tool": "", "args": "", "inside": ANYWHERE}
        if effect:
            entry |= {"tool": effect["tool"], "args": effect["args"]}
        if key in counts:
            entry["count"] = counts[key]
        for failure in failures[noted[key, True] :]:
            yield {**entry, "failure": failure}
        if effect and not noted[key, False] and not (failures and _only_raised(effect)):
            yield entry


def _caught(step: dict[str, Any]) -> dict[str, list[str]]:
    """The tools' exceptions that its handler caught, by their effects' keys."""
    found: dict[str, list[str]] = {}
    for key, (module, name, message, parts) in json.loads(step.get("caught") or "[]"):
        failure = records.failure_text({"module": module, "name": name, "message": message, "parts": parts})
        found.setdefault(key, []).append(failure)
    return found


def _only_raised(effect: dict[str, Any]) -> bool:
    return bool(effect["state"] == "failed" or (effect["state"] == "unknown" and "idempotent" in effect))
