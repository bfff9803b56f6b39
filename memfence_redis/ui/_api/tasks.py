"""The page about one task."""

from functools import partial

from ..._operator import deletion, events, schedules, search, waiting
from ..._operator.findings import Finding, can_retry
from ..._operator.listings import Listing, Paging
from ..._operator.report import Report, report
from ...client import MemFence
from ...models import Event
from . import shapes
from .fields import Fields, Reply
from .timeline import timeline

_PAGE_OF_EVENTS = 200


def task(fence: MemFence, fields: Fields) -> Reply:
    """Each list that `pages` names is one page, and `pages` says which."""
    found = report(fence, search.task_meant(fence, fields.text("task")))
    task_id = found.task_id
    # These come before the findings, since they may add damage to them.
    drawn = timeline(fence, found, fields)
    told = found.unless_damaged(partial(_events, fence, found, fields), None)
    kept = partial(fields.page, "signals", partial(waiting.kept_signals, fence, task_id=task_id), shapes.signal)
    signals = found.unless_damaged(kept, fields.page_of("signals", []))
    with_steps = {step.run_id for step in found.steps}
    waits = {(wait.step_id, wait.number): wait for wait in found.waits}

    def finding(one: Finding) -> Reply:
        return one._asdict() | {"wait": one.wait and shapes.wait(task_id, waits[one.wait])}

    pages = {
        "findings": fields.page_of("findings", found.findings, finding),
        "steps": fields.page_of("steps", sorted(found.steps, key=lambda step: not can_retry(step)), shapes.step),
        "runs": fields.page_of("runs", found.runs, lambda run: dict(run) | {"has_steps": run.run_id in with_steps}),
        "waits": fields.page_of("waits", found.waits, partial(shapes.wait, task_id)),
        "signals": signals,
    }
    rows = {name: page.pop("rows") for name, page in pages.items()}
    shown = {event.get("id") for track in drawn["tracks"] for event in track["events"]}
    shown |= {row["effect_id"] for row in rows["findings"]}
    schedule = schedules.behind(fence, task_id)
    return {
        **drawn,
        **rows,
        "pages": pages,
        "task_id": task_id,
        "state": found.state,
        "heading": found.heading,
        "effects": {effect.id: shapes.effect(fence, effect) for effect in found.effects if effect.id in shown},
        "events": told,
        "schedule": schedule and schedule.fields(),
        "totals": {
            "runs": len(found.runs),
            "steps": len(found.steps),
            "namespaces": len(found.namespaces),
            "business_effects": deletion.business_effects(fence, task_id),
            "in_doubt": sum(effect.state == "unknown" and not effect.key for effect in found.effects),
        },
    }


def _events(fence: MemFence, found: Report, fields: Fields) -> Reply | None:
    """Those of the `run` that was chosen; or else of the current one, if it has said anything."""
    if not found.runs:
        return None
    chosen = next((run.run_id for run in found.runs if run.run_id == fields.text("run")), None)
    run_id, told = chosen or events.current_run(found.runs).run_id, list[events.Told]()

    def read(paging: Paging) -> Listing[Event]:
        told.append(events.lasting(fence, paging, found.task_id, run_id))
        return told[-1].page

    page = fields.page("events", read, shapes.event, _PAGE_OF_EVENTS)
    is_wanted = chosen or page["page"] or events.has_said_anything(told[-1])
    return page | {"run_id": run_id, "expired": told[-1].expired} if is_wanted else None
