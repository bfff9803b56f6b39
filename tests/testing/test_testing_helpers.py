"""memfence_redis.testing, as a user's tests would use it."""

import asyncio
import subprocess
import sys

import pytest

from memfence_redis import App, AsyncMemFence, InvalidInput, tool
from memfence_redis.testing import run_to_end


def shop(kind, handled, charged, **options):
    app = App()

    @tool(name="charge", **options)
    def charge(amount):
        charged.append(amount)

    @tool(name="charge", **options)
    async def charge_later(amount):
        await asyncio.sleep(0)
        charged.append(amount)

    def plain(step):
        handled.append(step.step_id)
        step.effect(charge, {"amount": 5})
        step.write("paid")

    async def awaited(step):
        handled.append(step.step_id)
        await step.effect(charge_later, {"amount": 5})
        step.write("paid")

    app.role("till", writes="order")(plain if kind == "plain" else awaited)
    return app


@pytest.mark.parametrize("kind", ["plain", "async"])
@pytest.mark.parametrize(
    ("faults", "deliveries", "takeovers"),
    [
        ({}, 1, 0),
        ({"redeliver": "till"}, 2, 0),
        ({"crash": ["till"]}, 2, 1),
        ({"crash": "till", "redeliver": "till"}, 3, 1),
    ],
)
def test_the_handler_runs_again_and_its_effect_does_not(client, kind, faults, deliveries, takeovers):
    handled, charged = [], []
    status = run_to_end(shop(kind, handled, charged), client.submit("till", task_id="t"), **faults)
    assert (status.state, len(handled), charged, client.head("t", "order").mem_rev) == ("done", deliveries, [5], 1)
    assert [incident.kind for incident in client.incidents("t")] == ["takeover"] * takeovers


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_crash_in_a_tool_leaves_it_unknown_until_it_is_resolved(client, kind):
    charged = []
    app, run = shop(kind, [], charged), client.submit("till")
    assert run_to_end(app, run, crash_in="charge").state == "blocked"
    (effect,) = client.effects()
    assert effect.state == "unknown"
    client.resolve(effect.id, applied=True)
    assert (run_to_end(app, run).state, charged) == ("done", [5])


def test_an_idempotent_tool_runs_again_after_a_crash(client):
    charged = []
    status = run_to_end(shop("plain", [], charged, idempotent=True), client.submit("till"), crash_in="charge")
    assert (status.state, charged) == ("done", [5, 5])


async def test_it_takes_an_asyncio_clients_run(client):
    async with AsyncMemFence.from_url(client.url, prefix=client.prefix) as fence:
        assert run_to_end(shop("async", [], []), await fence.submit("till")).state == "done"


def test_a_test_cannot_pass_by_mistake(client):
    app = shop("plain", [], [])
    with pytest.raises(InvalidInput, match="no role 'tll'"):
        run_to_end(app, client.submit("till"), crash="tll")
    with pytest.raises(AssertionError, match="never struck: crash_in=refund"):
        run_to_end(app, client.submit("till"), crash_in="refund")
    with pytest.raises(AssertionError, match="still going"):
        run_to_end(app, client.submit("nobody"), timeout=0.01)


def test_the_fixture_gives_each_test_an_empty_store(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["memfence_redis.testing.fixtures"]')
    (tmp_path / "test_mine.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('turn', [1, 2])\n"
        "def test_write(fence, turn):\n"
        "    assert fence.commit(fence.head('t', 'notes'), turn, agent_id='me').mem_rev == 1\n"
        "def test_nothing(fence): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:asyncio"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (ran.returncode, "3 passed" in ran.stdout) == (0, True), ran.stdout
