"""Pydantic AI's own suite for durable engines, against run_agent and a real store."""

import asyncio
import uuid

import agent_kits
import pytest
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from memfence_redis import App, NoRetry, Step
from memfence_redis.integrations.pydantic_ai._durability import Durability
from memfence_redis.testing import run_to_end


class LeftToRunAgent(AbstractCapability):
    """The suite puts the engine on the agent that it builds. run_agent brings its own to each run instead."""

    engine_spec = Durability.engine_spec


class Engine:
    """A step's journal goes when it lands, so a run is kept as a dead letter, and a recovery is a retry of that.

    To recover from the first k units, the agent is run again in a new step that is stopped once it has them.
    """

    name = "memfence"

    def __init__(self, client, monkeypatch):
        self.client, self.agents, self.app = client, {}, App()
        self.app.role("a", attempts=1)(self.handle)
        for method in "memo", "effect":
            monkeypatch.setattr(Step, method, self.recorded(getattr(Step, method)))

    def durability(self):
        return LeftToRunAgent()

    def recorded(self, method):
        async def unit(step, what, *args, **options):
            name = options.get("id", what)
            if len(self.attempt.units) == self.stop_after:
                raise NoRetry("Stopped.")
            try:
                result = await method(step, what, *args, **options)
            except Exception:
                self.attempt.failed.append(name)
                raise
            self.attempt.units.append(name)
            return result

        return unit

    async def handle(self, step):
        try:
            result = await agent_kits.PydanticAI.run_agent(step, self.agents[step.task_id], step.input)
            self.attempt.output = result.output
        except Exception as error:
            self.attempt.output = error
        raise NoRetry("Kept.")

    async def attempted(self, run, stop_after=None):
        self.attempt, self.stop_after = EngineRun(run.task_id, ""), stop_after
        await asyncio.to_thread(run_to_end, self.app, run)
        return self.attempt

    async def run(self, agent, prompt, stop_after=None):
        task_id = uuid.uuid4().hex
        self.agents[task_id], self.prompt = agent, prompt
        self.latest = self.client.submit("a", prompt, task_id=task_id)
        return await self.attempted(self.latest, stop_after)

    async def recover(self, run, *, after=None):
        if after is not None:
            assert len((await self.run(self.agents[run.id], self.prompt, after)).units) == after
        self.latest.retry()
        return await self.attempted(self.latest)


class TestMemFence(DurableEngineSuite):
    @pytest.fixture
    def engine(self, client, monkeypatch):
        return Engine(client, monkeypatch)
