"""A task with some of everything. Each value that a user gives holds the word in MARKER."""

import contextlib

from harness import eventually, unwrapped

from memfence_redis import App, Denied, Worker, tool

MARKER = "Lovelace"
paid = []
pay = tool(lambda to: paid.append(to) or f"paid {MARKER}", name="pay")
app = App()


def declined(to):
    raise KeyError(f"no {to}")


@app.role("start", writes="notes", backoff=0, echo_guard=True)
def start(step):
    step.emit(f"event {MARKER}")
    step.memo("m", lambda: f"memo {MARKER} é\u2028{2**70}")
    if step.attempt == 1:
        raise ValueError(f"error {MARKER}")
    step.effect(pay, {"to": MARKER}), step.effect(pay, {"to": MARKER}, key="invoice")
    with contextlib.suppress(KeyError):
        step.effect(tool(declined, harmless=KeyError), {"to": MARKER})
    with contextlib.suppress(Denied):
        step.effect(tool(lambda to: None, name="mail", policy="ask"), {"to": MARKER})
    answer = step.wait("answer", question=f"question {MARKER}")
    step.write({"z": answer, "a": 2**70}, reason=f"reason {MARKER}")
    step.fan_out("branch", [MARKER, f"bad {MARKER}"], join="join", on_failure="partial")


@app.role("branch", writes="part", attempts=1)
def branch(step):
    if step.input.startswith("bad") and not step.read("mended", root=True).mem_rev:
        raise ValueError(step.input)
    step.append([step.input])
    return step.call("child", step.input)


app.role("child")(lambda step: f"child {step.input}")
app.role("join")(lambda step: [branch.result or branch.error for branch in step.branches])
RESULT = [f"child {MARKER}", f"ValueError: bad {MARKER}"]


def fill(fence, task_id="t", look=lambda: None):
    """`look` is called while its first step waits for an approval, and for an answer."""
    paid.clear()
    fence.append(task_id, "log", [MARKER], agent_id="x", key="once")
    fence.signal(task_id, "unused", MARKER)
    with Worker(app, unwrapped(fence)):
        run = fence.submit("start", {"who": MARKER}, task_id=task_id, key="first")
        assert run.wait(30).state == "blocked"
        look()
        [request] = [effect for effect in fence.effects(task_id) if effect.state == "pending"]
        assert request.arguments == {"to": MARKER}
        fence.deny(request.id, reason=f"denial {MARKER}")
        question = next(event for event in run.events(timeout=30) if event.kind == "question")
        assert question.data["question"] == f"question {MARKER}"
        eventually(lambda: fence.steps(task_id)[0].state == "parked")
        look()
        fence.signal(task_id, "answer", f"signal {MARKER}", reply_to=question.id)
        assert run.result(30) == RESULT
    return run


def all_of(fence, task_id="t"):
    """What a user can read of it. The ids of effects under business keys depend on the prefix."""
    runs = [fence.run(task_id, status.run_id) for status in fence.runs(task_id)]
    steps = [step.model_dump() for run in runs for step in run.history()]
    for call in (call for step in steps for call in step["calls"]):
        del call["effect"]
    return {
        "memory": {name: list(fence.history(task_id, name)) for name in fence.namespaces(task_id)},
        "keys": fence.find(task_id, "log", ["once"]),
        "runs": [(run.status(), run.result(), list(run.events())) for run in runs],
        "history": steps,
        "steps": fence.steps(task_id),
        "effects": sorted(fence.effects(task_id), key=lambda effect: effect.id),
    }
