"""The page about one task."""

from functools import partial

from ..._operator import events, schedules, search, waiting
from ..._operator.asking import ask
from ..._operator.findings import Finding, can_retry
from ..._operator.listings import Paging
from ..._operator.report import Report, report
from ..._runs.listing import run_status
from ..._store import reads
from ...client import MemFence
from . import shapes
from .fields import PAGE, Fields, Reply
from .timeline import timeline

_PAGE_OF_EVENTS = 50


def task(fence: MemFence, fields: Fields) -> Reply:
    """Each list that `pages` names is one page, and `pages` says which."""
    task_id, runs_needed = search.task_meant(fence, fields.text("task")), Paging(PAGE, fields.number("runs", 0) + 1)
    version = fence.task_version(task_id)  # first, so that it is no newer than what is shown
    found = report(fence, task_id, runs_needed.rows_needed, 3 * fields.number("depth", 20, 1, 1280))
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
        "runs": fields.page_of("runs", found.runs, lambda run: dict(run) | {"has_steps": run.run_id in with_steps})
        | {"total": found.run_count},
        "waits": fields.page_of("waits", found.waits, partial(shapes.wait, task_id)),
        "signals": signals,
    }
    rows = {name: page.pop("rows") for name, page in pages.items()}
    shown = {event.get("id") for track in drawn["tracks"] for event in track["events"]}
    shown |= {row["effect_id"] for row in rows["findings"]}
    acted_on = {row["run_id"] for row in (*rows["findings"], *rows["steps"])}
    schedule = schedules.behind(fence, task_id)
    return {
        **drawn,
        **rows,
        "pages": pages,
        "task_id": task_id,
        "version": version,
        "versions": {run.run_id: run.version for run in found.runs if run.run_id in acted_on},
        "state": found.state,
        "heading": found.heading,
        "effects": {effect.id: shapes.effect(fence, effect) for effect in found.effects if effect.id in shown},
        "events": told,
        "schedule": schedule and schedule.fields(),
        "totals": {
            "runs": found.run_count,
            "steps": len(found.steps),
            "namespaces": len(found.namespaces),
            "business_effects": found.business_effects,
            "in_doubt": sum(effect.state == "unknown" and not effect.key for effect in found.effects),
        },
    }


def _events(fence: MemFence, found: Report, fields: Fields) -> Reply | None:
    """Those of the run that was chosen; or else of the current one, if it has said anything."""
    if not found.runs:
        return None
    chosen = ask(fence, reads.run, found.task_id, fields.text("events_of")) if fields.text("events_of") else None
    run = run_status(found.task_id, fields.text("events_of"), chosen) if chosen else events.current_run(found.runs)
    told = events.lasting(fence, run)
    page = fields.page_of("events", events.lines(told.events), shapes.line, _PAGE_OF_EVENTS)
    return page | {"run_id": run.run_id, "expired": told.expired} if chosen or told.has_said_anything else None
