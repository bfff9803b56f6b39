"""All that a client can read of a store. A dump holds what the release that made it read, for later ones to match.

Left out: times, which loading moves; effects' ids, which depend on the prefix; and the wording of reasons.
"""

import json

ENTRY = "mem_rev mem_hash seal agent_id step_id dedupe_key timestamp payload reason trust internal"
RUN = "run_id role state steps landed blocked dead branches branches_ended"
STEP = "run_id step_id role state branch failures crashes branches branches_ended"
EFFECT = "tool state key arguments result runs decided_by reason duplicate mismatch"
INCIDENT = "kind agent_id mem_ns step_id"
QUEUE = "role queued waiting running delayed blocked dead unreadable"


def lines(values, names):
    """A line for each, in no order of their own."""
    return sorted(json.dumps([getattr(value, name) for name in names.split()]) for value in values)


def effect_lines(effects):
    """An effect's lease has lapsed by the time it is loaded."""
    return lines(
        (each.model_copy(update={"state": "unknown"}) if each.state == "running" else each for each in effects), EFFECT
    )


def read_task(fence, task_id):
    found = {
        "entries": lines((each for name in fence.namespaces(task_id) for each in fence.history(task_id, name)), ENTRY),
        "runs": lines(fence.runs(task_id), RUN),
        "steps": lines(fence.steps(task_id), STEP),
        "effects": effect_lines(each for each in fence.effects(task_id) if each.key is None),
        "incidents": lines(fence.incidents(task_id), INCIDENT),
    }
    return {kind: values for kind, values in found.items() if values}


def read_store(fence):
    return {
        "tasks": {task_id: read_task(fence, task_id) for task_id in sorted(fence.tasks())},
        "open effects": effect_lines(fence.effects()),
        "queues": lines(fence.queues(), QUEUE),
    }
