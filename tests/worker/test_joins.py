import asyncio

import pytest
from harness import eventually, unwrapped

from memfence_redis import App, InvalidInput, NoRetry, Worker


def fan_app(on_failure="fail", broken=()):
    """A branch's input is how many follow-ups it has."""
    app, joins = App(), []
    app.role("fan")(
        lambda step: step.fan_out("branch", step.input, join="join", join_input="hi", on_failure=on_failure)
    )

    @app.role("branch", writes="work")
    async def branch(step):
        if step.input in broken:
            raise NoRetry("broken")
        step.write([*(step.head.payload or []), step.input])
        if step.input:
            step.send("branch", step.input - 1)
        return "not the run's result"

    @app.role("join", writes="work")
    async def join(step):
        joins.append([(b.input, b.state, b.entry and b.entry.payload) for b in step.branches])
        if entries := [b.entry for b in step.branches if b.entry]:
            step.bridge(entries, step.input)
        return len(step.branches)

    return app, joins


@pytest.mark.parametrize("inputs", [[2, 0, 1], []])
def test_a_join_fires_once_after_whole_branches(fence, inputs):
    app, joins = fan_app()
    with Worker(app, unwrapped(fence)), Worker(app, unwrapped(fence)):
        run = fence.submit("fan", inputs)
        assert run.result(30) == len(inputs)
    assert joins == [[(n, "done", list(range(n, -1, -1))) for n in inputs]]
    assert len(fence.head(run.task_id, "work").parents) == len(inputs) and fence.verify(run.task_id).ok


def test_a_branch_delivered_twice_arrives_once(fence, backend):
    app, joins = fan_app()
    with Worker(app, unwrapped(fence), roles=["fan"]):
        run = fence.submit("fan", [1, 0, 0], task_id="t")
        eventually(lambda: run.status().branches == 3)
    assert [(s.branches, s.branches_ended) for s in fence.steps("t") if s.state == "joining"] == [(3, 0)]
    queue = backend.key(fence, "queue", "t").removesuffix("t") + "branch"
    for _, message in backend.raw.xrange(queue):
        backend.raw.xadd(queue, message)

    with Worker(app, unwrapped(fence)):
        assert run.result(30) == 3
    assert joins == [[(1, "done", [1, 0]), (0, "done", [0]), (0, "done", [0])]]


def test_a_partial_join_goes_on_and_a_redrive_does_not_fire_it_again(fence):
    broken = {1}
    app, joins = fan_app("partial", broken)
    with Worker(app, unwrapped(fence)):
        run = fence.submit("fan", [0, 2, 1])
        assert run.result(30) == 3
        broken.clear()
        assert run.retry() == 2 and run.result(30) == 3
    assert joins == [[(0, "done", [0]), (2, "failed", [2]), (1, "failed", None)]]
    assert fence.steps(run.task_id) == []


def test_a_failed_branch_fails_the_run_until_it_is_redriven(fence):
    broken = {1}
    app, joins = fan_app("fail", broken)
    with Worker(app, unwrapped(fence)):
        run = fence.submit("fan", [0, 1])
        assert run.wait(30).state == "failed" and joins == []
        broken.clear()
        assert run.retry() == 1 and run.result(30) == 2
    assert len(joins) == 1


def test_joins_nest_and_an_inner_failure_reaches_the_outer_branch(fence):
    app, _ = fan_app("fail", broken={5})
    app.role("outer")(lambda step: step.fan_out("fan", step.input, join="outer_join", on_failure="partial"))
    app.role("outer_join")(lambda step: [[b.state, b.entry and len(b.entry.parents)] for b in step.branches])

    with Worker(app, unwrapped(fence)):
        assert fence.submit("outer", [[0, 1], [0, 5], []]).result(30) == [["done", 2], ["failed", None], ["done", None]]


def test_a_fan_out_needs_no_join(fence):
    app, _ = fan_app()
    app.role("loose")(lambda step: step.fan_out("branch", [1, 1]))
    with Worker(app, unwrapped(fence)):
        run = fence.submit("loose")
        assert run.result(30) is None and run.status().landed == 5


def test_ten_thousand_branches(real_backend, client):
    app, joins = fan_app()

    @app.role("too_wide")
    async def too_wide(step):
        await asyncio.sleep(0)
        with pytest.raises(InvalidInput, match="10,000"):
            step.fan_out("branch", range(10_001))

    with Worker(app, client, concurrency=128):
        client.submit("too_wide").result(30)
        run = client.submit("fan", [0] * 10_000)
        assert run.result(110) == 10_000
    assert len(joins) == 1 and len(client.head(run.task_id, "work").parents) == 10_000


@pytest.mark.parametrize(("inputs", "untrusted"), [([0], False), ([2], True)])
def test_a_failed_branchs_error_is_untrusted(client, inputs, untrusted):
    app, _ = fan_app(broken={1})
    app.role("outer")(lambda step: step.fan_out("branch", step.input, join="look", on_failure="partial"))
    app.role("look")(lambda step: bool(step.branches) and step.untrusted)
    with Worker(app, client):
        assert client.submit("outer", inputs).result(30) is untrusted
