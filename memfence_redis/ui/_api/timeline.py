"""A task laid out as tracks: one for each namespace, with its events in the order they happened."""

from collections import defaultdict
from itertools import islice, pairwise
from typing import Any

from ..._operator import logs
from ..._operator.families import family, few_of, sort_key
from ..._operator.findings import about_effect
from ..._operator.report import INCIDENTS, Report
from ..._operator.values import gist
from ...client import MemFence
from ...errors import MemFenceError
from ...models import Entry
from .fields import Fields, Reply

_MOST_TRACKS = 200
_PAGE_OF_TRACKS = 80
_NO_NAMESPACE = ""
Event = dict[str, Any]


def timeline(fence: MemFence, task: Report, fields: Fields) -> Reply:
    """The last `depth` revisions of the namespaces that contain `match`.

    Of those, it has the last `branches` of each family; or with the field `tracks`, that page of them all.
    """
    depth, branches = fields.number("depth", 20, 1, 1280), fields.number("branches", 5, 1, 1280)
    others = _effects_and_incidents(task)
    matching = sorted((name for name in task.namespaces | others if fields.text("match") in name), key=sort_key)
    page = fields.page_of("tracks", matching, size=_PAGE_OF_TRACKS) if fields.text("tracks") else None
    names = page["rows"] if page else few_of(matching, branches, _MOST_TRACKS)
    tracks = {name: _revisions(fence, task, name, depth, set(names)) for name in names}
    for name, track in tracks.items():
        track["events"] += sorted(others[name], key=lambda event: event["at"])[-depth:]
    columns = _assign_columns(tracks)
    began: dict[str, int] = {}
    for name, track in tracks.items():
        began[family(name)] = min([began.get(family(name), columns), *(e["column"] for e in track["events"])])
    # Families in the order they began, each with its branches above the namespace that joins them.
    order = sorted(tracks, key=lambda name: (began[family(name)], family(name), name == family(name)))
    places = map(task.standing, order)
    return {
        "tracks": [
            {"mem_ns": p.mem_ns, "owners": p.owners, "locked_by": p.locked_by, **tracks[p.mem_ns]} for p in places
        ],
        "columns": columns,
        "has_earlier": task.effect_count > len(task.effects)
        or any(track["earlier"] or len(others[name]) > depth for name, track in tracks.items()),
        "hidden": len(matching) - len(names),
        "page": page,
    }


def _revisions(fence: MemFence, task: Report, name: str, depth: int, drawn: set[str]) -> dict[str, Any]:
    damage: list[MemFenceError] = []
    log = logs.newest_first(fence, task.task_id, name, depth, damage.append) if name in task.namespaces else ()
    events = [_event(found, drawn) for found in islice(log, depth)][::-1]
    for error in damage[:1]:  # its track marks the others
        task.add_damage(error)
    for earlier, later in pairwise(events):
        later["at"] = max(earlier["at"], later["at"])  # writers' clocks differ, but the chain's order is certain
    earlier_count = events[0]["mem_rev"] - 1 if len(events) == depth else 0
    return {"events": events, "earlier": earlier_count, "damaged": bool(damage)}


def _event(found: Entry | logs.Lost, drawn: set[str]) -> Event:
    if isinstance(found, logs.Lost):
        return {"kind": "lost", "at": "", "mem_rev": found.mem_rev, "text": found.error.args[0]}
    return {
        "kind": "bridge" if found.parents else "revision",
        "at": found.timestamp,
        "agent_id": found.agent_id,
        "mem_rev": found.mem_rev,
        "appended": found.appended,
        "untrusted": found.trust == "untrusted",
        "text": gist(found.payload),
        "parents": [[parent.mem_ns, parent.mem_rev] for parent in found.parents if parent.mem_ns in drawn],
    }


def _effects_and_incidents(task: Report) -> dict[str, list[Event]]:
    events: dict[str, list[Event]] = defaultdict(list)
    for effect in task.effects:
        is_own = effect.origin and effect.origin.task_id == task.task_id
        events[effect.origin.mem_ns if effect.origin and is_own else _NO_NAMESPACE].append(
            {
                "kind": "effect",
                "at": effect.changed,
                "id": effect.id,
                "tool": effect.tool,
                "erased": effect.erased,
                "state": effect.state,
                "stuck": about_effect(effect) is not None,
            }
        )
    for incident in task.incidents:
        events[incident.mem_ns or _NO_NAMESPACE].append(
            {
                "kind": "incident",
                "at": incident.timestamp,
                "agent_id": incident.agent_id,
                "step_id": incident.step_id,
                "text": INCIDENTS.get(incident.kind, incident.kind),
            }
        )
    return events


def _assign_columns(tracks: dict[str, dict[str, Any]]) -> int:
    """Each event gets the next column, except that sibling branches, which run side by side, share theirs."""
    placed = sorted(((e, name) for name, track in tracks.items() for e in track["events"]), key=lambda p: p[0]["at"])
    last: dict[str, int] = {}
    count, start, siblings = 0, 0, None
    for event, name in placed:
        if name == family(name) or family(name) != siblings:
            start, siblings = count, None if name == family(name) else family(name)
        event["column"] = last[name] = max(start, last.get(name, -1) + 1)
        count = max(count, last[name] + 1)
    return count
