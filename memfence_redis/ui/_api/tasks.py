"""The page about one task."""

from ..._operator import search
from ..._operator.findings import Finding, can_retry
from ..._operator.report import report
from ...client import MemFence
from . import shapes
from .fields import Fields, Reply
from .timeline import timeline


def task(fence: MemFence, fields: Fields) -> Reply:
    found = report(fence, search.task_meant(fence, fields.text("task")))
    drawn = timeline(fence, found, fields)  # first, since it may find damage
    effects = {effect.id: effect for effect in found.effects}
    with_steps = {step.run_id for step in found.steps}

    def finding(one: Finding) -> Reply:
        return one._asdict() | {"effect": one.effect_id and shapes.effect(fence, effects[one.effect_id])}

    return drawn | {
        "task_id": found.task_id,
        "state": found.state,
        "namespaces": len(found.namespaces),
        "heading": found.heading,
        "findings": fields.page_of("findings", found.findings, finding),
        "steps": fields.page_of("steps", sorted(found.steps, key=lambda step: not can_retry(step)), shapes.step),
        "runs": fields.page_of("runs", found.runs, lambda run: dict(run) | {"has_steps": run.run_id in with_steps}),
    }
