"""A conversation in each framework. Each turn looks an order up, and the second then asks to refund it."""

import json
from dataclasses import dataclass, field

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from dump_app import happen
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from memfence_redis import App
from memfence_redis.integrations import openai_agents
from memfence_redis.integrations import pydantic_ai as pydantic_adapter

ROLES = "pydantic_ai", "openai_agents"
OPTIONS = {"refund": {"policy": "ask"}}
# What the model does once it has seen that many tools' results: a tool to call, or a text.
SCRIPT = {("first", 0): "look", ("first", 1): "Found.", ("second", 1): "look", ("second", 2): "refund"}


@dataclass
class Notes:
    task: str
    turn: str
    seen: list[str] = field(default_factory=list)


def reply(notes, results):
    happen(notes.task, f"{notes.turn}:model:{results}")
    return SCRIPT.get((notes.turn, results), "Refunded.")


def act(notes, name):
    notes.seen.append(name)
    return happen(notes.task, f"{notes.turn}:{name}")


async def with_pydantic_ai(step):
    notes = Notes(step.task_id, step.input)

    async def model(messages, info):
        results = sum(part.part_kind == "tool-return" for message in messages for part in message.parts)
        said = reply(notes, results)
        yield said if said.endswith(".") else {0: DeltaToolCall(said, "{}", tool_call_id=f"call_{results}")}

    def look(context: pydantic_ai.RunContext[Notes]) -> str:
        return act(context.deps, "look")

    def refund(context: pydantic_ai.RunContext[Notes]) -> str:
        return act(context.deps, "refund")

    agent = pydantic_ai.Agent(FunctionModel(stream_function=model), deps_type=Notes, tools=[look, refund])
    result = await pydantic_adapter.run_agent(step, agent, step.input, deps=notes, tool_options=OPTIONS)
    return [result.output, *notes.seen]


async def with_openai_agents(step):
    notes = Notes(step.task_id, step.input)

    def model(request):
        results = json.dumps(request.input).count("function_call_output")
        said = reply(notes, results)
        return [assistant_message(said) if said.endswith(".") else function_call(said, {}, call_id=f"call_{results}")]

    def look(context: agents.RunContextWrapper[Notes]) -> str:
        return act(context.context, "look")

    def refund(context: agents.RunContextWrapper[Notes]) -> str:
        return act(context.context, "refund")

    tools = [agents.function_tool(look), agents.function_tool(refund)]
    agent = agents.Agent("support", model=ScriptedModel([ModelStep.respond(model)] * 3), tools=tools)
    options = {"run_config": agents.RunConfig(tracing_disabled=True), "tool_options": OPTIONS}
    result = await openai_agents.run_agent(step, agent, step.input, context=notes, **options)
    return [result.final_output, *notes.seen]


def build_app():
    app = App()
    app.role("pydantic_ai", writes="chat")(with_pydantic_ai)
    app.role("openai_agents", writes="chat")(with_openai_agents)
    return app
