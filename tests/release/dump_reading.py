"""All that a client can read of a store. A dump holds what the release that made it read, for later ones to match.

Left out: times, which loading moves; effects' ids, which depend on the prefix; and the wording of reasons.
"""

import json

ENTRY = "mem_rev mem_hash seal agent_id step_id dedupe_key timestamp payload reason trust internal"
RUN = "run_id role state steps landed blocked dead branches branches_ended"
STEP = "run_id step_id role state branch failures crashes branches branches_ended"
EFFECT = "tool state key arguments result runs decided_by reason duplicate mismatch"
CALL = "number kind name state arguments result error inside child"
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


def read_store_3(fence):
    """Also what 0.3 has added."""
    found = read_store(fence)
    for task_id, task in found["tasks"].items():
        runs = list(fence.runs(task_id))
        steps = [step for run in runs for step in fence.run(task_id, run.run_id).history()]
        task["labels"] = lines(runs, "run_id group tags forked_from")
        task["history"] = lines(steps, "run_id step_id role state input result branch parent errors trust")
        task["calls"] = lines((call for step in steps for call in step.calls), CALL)
    return found | {
        "attention": lines(fence.attention(), "kind task_id run_id step_id id name"),
        "roles": lines(fence.queues(), "role parked paused writes"),
    }
