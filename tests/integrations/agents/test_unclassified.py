"""An agent that uses a feature of a later release is refused, and one that does not goes on working."""

import dataclasses

import agents
import pydantic_ai.capabilities
import pytest
from agent_kits import OpenAIAgents, PydanticAI, Script, app_of, each_kit
from pydantic_ai.capabilities import AbstractCapability

from memfence_redis._util.dependencies import private
from memfence_redis.testing import run_to_end


@pytest.fixture
def run(client):
    return client.submit("a", "Hi", task_id="t")


@pytest.fixture
def script():
    return Script([["Done."]])


def assert_refused(run, app, script, feature):
    reason = run_to_end(app, run).reason
    assert f"does not know {feature} of" in reason
    assert "Leave it out" in reason
    assert script.shown == []


@each_kit
def test_a_keyword(kit, run, script):
    assert_refused(run, app_of(kit, kit.agent(script), autopilot=True), script, "the keyword autopilot=")


def as_in_a_later_release(value, **values):
    fields = [("autopilot", list, dataclasses.field(default_factory=list))]
    later = dataclasses.make_dataclass(type(value).__name__, fields, bases=(type(value),), kw_only=True)
    later.__module__, value.__class__ = "agents.later", later
    vars(value).update({"autopilot": [], **values})
    return value


@pytest.mark.parametrize("kind", ["Agent", "FunctionTool", "Handoff", "RunConfig"])
def test_a_field_of_the_sdks(run, script, kind):
    kit = OpenAIAgents()
    inner = kit.agent(script, lambda: None, name="inner")
    handoff, config = agents.handoff(inner), agents.RunConfig()
    holders = {"Agent": inner, "FunctionTool": inner.tools[0], "Handoff": handoff, "RunConfig": config}
    as_in_a_later_release(holders[kind], autopilot=["on"])
    app = app_of(kit, kit.agent(script, handoffs=[handoff]), run_config=config)
    assert_refused(run, app, script, f"{kind}.autopilot")


def test_not_one_that_is_unset_or_is_the_users_own(run, script):
    kit = OpenAIAgents()
    later = type(as_in_a_later_release(kit.agent(script)))
    own = dataclasses.make_dataclass("Own", [("team", str, "")], bases=(later,), kw_only=True)
    assert run_to_end(app_of(kit, own("agent", model=kit.model(script), team="billing")), run).state == "done"


def test_a_capability_of_pydantic_ais(run, script, monkeypatch):
    kit, later = (
        PydanticAI(),
        type("Autopilot", (AbstractCapability,), {"__module__": "pydantic_ai.capabilities.later"}),
    )
    monkeypatch.setattr(pydantic_ai.capabilities, "__all__", [*pydantic_ai.capabilities.__all__, "Autopilot"])
    assert_refused(run, app_of(kit, kit.agent(script), capabilities=[later()]), script, "the capability Autopilot")


@pytest.mark.parametrize("part", ["_dispatch", "_registry"])
def test_hooks_that_can_no_longer_be_reached(run, script, monkeypatch, part):
    def without(holder, name, distribution):
        return private(object() if name == part else holder, name, distribution)

    monkeypatch.setattr("memfence_redis.integrations.pydantic_ai._hooks.private", without)
    kit, hooks = PydanticAI(), pydantic_ai.capabilities.Hooks()
    assert part in run_to_end(app_of(kit, kit.agent(script, capabilities=[hooks])), run).reason
    assert script.shown == []


def test_a_hook_of_pydantic_ais(run, script, monkeypatch):
    class Own(AbstractCapability):
        async def before_takeoff(self, ctx): ...

    kit = PydanticAI()
    monkeypatch.setattr(AbstractCapability, "before_takeoff", Own.before_takeoff, raising=False)
    assert_refused(run, app_of(kit, kit.agent(script, capabilities=[Own()])), script, "the hook before_takeoff")
