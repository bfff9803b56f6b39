"""Where a reply stands now. Events say only what has been said, and a cancelled run emits no more of them."""

from typing import Any

from memfence_redis import AsyncMemFence, AsyncRun
from memfence_redis.models import RunStatus, StepStatus


async def progress(fence: AsyncMemFence, run: AsyncRun) -> dict[str, Any]:
    """All that the page shows of a run besides its words."""
    status = await run.status()
    step = next((step for step in await fence.steps(run.task_id) if step.run_id == run.run_id), None)
    history = [past async for past in run.history()]
    step_ids = {past.step_id for past in history}
    # A cancelled run's request is withdrawn a moment later, when the page may have stopped asking.
    void = ("pending", "approved") if status.state == "cancelled" else ()
    refunds = [
        {"id": effect.id, "version": effect.version, "state": "failed" if effect.state in void else effect.state}
        | effect.arguments
        async for effect in fence.effects(run.task_id)
        if effect.tool == "refund" and effect.origin and effect.origin.step_id in step_ids
    ]
    waits = [call for past in history for call in past.calls if call.kind == "signal"]
    return {
        "ended": status.state not in ("running", "blocked"),
        "note": note_on(status, step, any(refund["state"] == "pending" for refund in refunds)),
        "answers": [wait.result for wait in waits if wait.state == "done"],
        "refunds": refunds[::-1],
        "reply": await run.result() if status.state == "done" else None,
    }


def note_on(status: RunStatus, step: StepStatus | None, needs_approval: bool) -> str:
    if status.state == "cancelled":
        return "Stopped."
    if status.state == "failed":
        return f"That failed: {status.reason}"
    if step is None or step.state == "parked" or needs_approval:
        return ""
    if step.state == "blocked":
        return status.reason or ""
    if step.state == "running":
        return "Trying again…" if step.failures else "Working…"
    if step.state == "delayed":
        return "Waiting to try again…"
    return "Waiting for a worker…"
