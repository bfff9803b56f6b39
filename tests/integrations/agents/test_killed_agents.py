"""kill -9 at each point of an agent's loop: before each call to Redis, between pieces of text, and inside tools."""

import asyncio
import gc
import itertools
import os
import signal

import pytest
from agent_kits import Script, call, each_kit
from harness import lasting

from memfence_redis import App, MemFence, Worker, current_step
from memfence_redis._redis.aio import Async

REPLIES = [
    ["Let me ", "see.", call("charge", order="A"), call("charge", order="B")],
    ["Charged.", call("ship", order="A"), call("ship", order="B")],
    ["Both have ", "shipped."],
]


class World:
    """What outlasts a process: a file for each task, with the model calls that were paid for and the tools' deeds."""

    def __init__(self, kit, folder):
        self.kit, self.folder, self.points_left = kit, folder, None

    def point(self):
        if self.points_left is not None:
            self.points_left -= 1
            if self.points_left < 0:
                os.kill(os.getpid(), signal.SIGKILL)

    def note(self, deed):
        with (self.folder / current_step().task_id).open("a") as file:
            print(deed, file=file)

    def deeds(self, task_id):
        return (self.folder / task_id).read_text().splitlines()

    def tool(self, name):
        async def act(order: str) -> str:
            self.point()
            self.note(f"{name} {order}")
            self.point()
            return f"{name} {order}: done"

        act.__name__ = name
        return act

    def options(self, task_id, name):
        def reconcile(effect_key, arguments):
            deed = f"{name} {arguments['order']}"
            return deed in self.deeds(task_id) and f"{deed}: done"

        return {"reconcile": reconcile, "settle": 0}

    def app(self, roles, fatal_point=None):
        async def between_pieces():
            await asyncio.sleep(0.015 if fatal_point is not None else 0)  # for the piece to be sent
            self.point()

        def paid(reply):
            return lambda conversation: self.note("paid") or reply

        async def handler(step):
            if self.points_left is None:
                self.points_left = fatal_point
            script = Script(list(map(paid, REPLIES)), between_pieces=between_pieces)
            agent = self.kit.agent(script, self.tool("charge"), self.tool("ship"))
            options = {name: self.options(step.task_id, name) for name in ("charge", "ship")}
            return self.kit.output(await self.kit.run_agent(step, agent, "Hi", tool_options=options))

        app = App()
        for role in roles:
            app.role(role, writes="chat")(handler)
        return app

    def is_killed_at(self, point, client, run):
        """In a fork, which has the frameworks imported already."""
        if pid := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert status in (0, -signal.SIGKILL)
            return status != 0
        try:
            gc.disable()  # a collection would copy all of the parent's memory
            send = Async.call
            Async.call = lambda driver, call: self.point() or send(driver, call)
            fence = MemFence.from_url(client.url, prefix=client.prefix)
            with Worker(self.app([run.task_id], point), fence, lease=2):
                fence.run(run.task_id, run.run_id).result(30)
                os._exit(0)
        finally:
            os._exit(1)


@each_kit
@pytest.mark.parametrize("stride", [3, pytest.param(1, marks=pytest.mark.wide)])
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_killed_agent_ends_as_an_uninterrupted_one(kit, client, tmp_path, stride):
    world, runs = World(kit, tmp_path), []

    def ending(run):
        return (
            run.result(60),
            sorted(deed for deed in world.deeds(run.task_id) if deed != "paid"),
            sorted((effect.tool, effect.state) for effect in client.effects(run.task_id)),
            kit.conversation(client.items(run.task_id, "chat")),
            lasting(run.events()),
        )

    with Worker(world.app(["whole"]), client):
        expected = ending(client.submit("whole", task_id="whole"))
    assert expected[:2] == ("Both have shipped.", ["charge A", "charge B", "ship A", "ship B"])
    assert expected[4] == ["Let me ", "see.", "Charged.", "Both have ", "shipped."]

    for point in itertools.count(0, stride):
        runs.append(client.submit(f"killed{point}", task_id=f"killed{point}"))
        if not world.is_killed_at(point, client, runs[-1]):
            break
    assert len(runs) > 25 // stride
    with Worker(world.app([run.task_id for run in runs]), client):
        for run in runs:
            assert ending(run) == expected, run.task_id
    assert {world.deeds(run.task_id).count("paid") for run in runs} == {3, 4}  # only a reply that was cut off is lost
