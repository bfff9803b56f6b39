"""The records of formats 1 and 2 were flat. These give them the parts that records.py describes."""

from typing import Any

Record = dict[str, Any]
_OF_A_BRANCH = "branch", "part", "child", "tolerant"


def part(old: Record, *same: str, **renamed: str) -> Record:
    """Those of the fields that it has. `renamed` gives the old name for each new one."""
    names = {name: name for name in same} | renamed
    return {new: old[name] for new, name in names.items() if old.get(name) is not None and old[name] is not False}


def in_branch(old: Record) -> Record:
    """A step or a join."""
    new = {name: value for name, value in old.items() if name not in _OF_A_BRANCH}
    if old.get("branch"):
        new["branch"] = part(old, "child", "tolerant", id="branch") | ({"awaited": True} if old.get("part") else {})
    return new


def step(old: Record) -> Record:
    kept = "id", "run", "role", "created", "listed", "branch", "carry", "outbox", "span", "after", "causes"
    new = part(in_branch(old), *kept, "previous", "next", "state", "till")
    new["attempts"] = part(old, "failures", "crashes", "suspensions", "worker", "error")
    new["replay"] = part(old, "start_hash", "pins", "untrusted", "journal", "waits", "event", "request")
    if old.get("waits") and "listed" in old:
        new["replay"]["children"] = old["listed"]  # no later than its first one
    of_states = {
        "queued": part(old, "message", "line", "place"),
        "running": part(old, "claim", "ns", "alone", most_attempts="attempts"),
        "parked": part(old, "for_children"),
        "blocked": part(old, "effect", "rerun", "reconciling"),
        "dead": part(old, "tolerated"),
    }
    if any(words in old.get("error", "") for words in (" needs approval.", "Nobody knows whether")) and "effect" in old:
        of_states["blocked"]["explained"] = True  # only its error said so
    if "wants" in old:
        of_states["paused"] = part(old, lock="wants")
    return new | part(of_states, old["state"])
