"""The same scripted agent in each framework, and a handler that runs it."""

import asyncio
import itertools
import json
import os
import uuid
from dataclasses import dataclass, field

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1"}

import agents
import pydantic_ai
import pydantic_ai.models
import pytest
from agents.mcp import MCPServer
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp import Client
from openai.types.responses import ResponseTextDeltaEvent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from memfence_redis import App
from memfence_redis.integrations import openai_agents
from memfence_redis.integrations import pydantic_ai as pydantic_integration

pydantic_ai.models.ALLOW_MODEL_REQUESTS = False


def call(name, **arguments):
    return name, arguments


@dataclass
class Script:
    """A model's replies to each prompt: lists of pieces of text and calls. It may also be a function that gives one."""

    replies: list
    call_id: object = lambda at: uuid.uuid4().hex
    between_pieces: object = None
    shown: list = field(default_factory=list)  # the conversation, at each call that was paid for

    def reply_to(self, conversation):
        self.shown.append(conversation)
        prompt = max(at for at, (kind, text) in enumerate(conversation) if kind == "user" and "<system>" not in text)
        kinds = [kind for kind, _ in conversation[prompt:]]
        number = sum(kind == "result" and before != "result" for before, kind in itertools.pairwise(kinds))
        reply = self.replies[number]
        reply = reply(conversation) if callable(reply) else reply
        calls = [piece for piece in reply if isinstance(piece, tuple)]
        return (
            [piece for piece in reply if isinstance(piece, str)],
            [(name, json.dumps(arguments), self.call_id(at)) for at, (name, arguments) in enumerate(calls)],
        )

    async def paced(self, pieces):
        for piece in pieces:
            yield piece
            await (self.between_pieces() if self.between_pieces else asyncio.sleep(0))

    @property
    def results(self):
        return [content for kind, content in self.shown[-1] if kind == "result"]


class PydanticAI:
    run_agent = staticmethod(pydantic_integration.run_agent)
    output = staticmethod(lambda result: result.output)
    plain_request = "request"

    def chat_model(self, client):
        return OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))

    def model(self, script, streams=True):
        def conversation(messages):
            return self.conversation(pydantic_ai.ModelMessagesTypeAdapter.dump_python(messages, mode="json"))

        async def whole(messages, info):
            texts, calls = script.reply_to(conversation(messages))
            parts = [pydantic_ai.TextPart("".join(texts))] if texts else []
            return pydantic_ai.ModelResponse([*parts, *(pydantic_ai.ToolCallPart(*each) for each in calls)])

        async def streamed(messages, info):
            texts, calls = script.reply_to(conversation(messages))
            async for text in script.paced(texts):
                yield text
            for at, (name, arguments, call_id) in enumerate(calls):
                yield {at: DeltaToolCall(name, arguments, tool_call_id=call_id)}

        return FunctionModel(whole, stream_function=streamed if streams else None)

    def agent(self, script, *tools, streams=True, mcp=None, **options):
        toolsets = [MCPToolset(mcp)] if mcp else options.pop("toolsets", None)
        return pydantic_ai.Agent(self.model(script, streams), tools=tools, toolsets=toolsets, **options)

    def tool(self, function, asks=False, **options):
        return pydantic_ai.Tool(function, requires_approval=asks, **options)

    def typed(self, kind):
        return pydantic_ai.PromptedOutput(kind)

    def conversation(self, messages):
        kinds = {"user-prompt": "user", "text": "text", "tool-return": "result", "retry-prompt": "result"}
        return [
            ("call", part["tool_name"])
            if part["part_kind"] == "tool-call"
            else (kinds.get(part["part_kind"], "system"), part["content"])
            for message in messages
            for part in message["parts"]
            if part.keys() & {"content", "args"}  # and not a note that the tools have changed
        ]


class _OpenAIModel(agents.Model):
    def __init__(self, script, streams):
        self.script, self.streams = script, streams

    def scripted(self, input):
        texts, calls = self.script.reply_to(OpenAIAgents().conversation(input))
        output = [assistant_message("".join(texts), item_id=uuid.uuid4().hex)] if texts else []
        output += [function_call(name, text, call_id=id, item_id=uuid.uuid4().hex) for name, text, id in calls]
        return texts, ScriptedModel([output], default_usage=agents.Usage(requests=1, input_tokens=3, total_tokens=3))

    async def get_response(self, system_instructions, input, *args, **rest):
        return await self.scripted(input)[1].get_response(system_instructions, input, *args, **rest)

    async def stream_response(self, system_instructions, input, *args, **rest):
        if not self.streams:
            raise NotImplementedError
        texts, model = self.scripted(input)
        async for text in self.script.paced(texts):
            yield ResponseTextDeltaEvent.construct(type="response.output_text.delta", delta=text)
        async for event in model.stream_response(system_instructions, input, *args, **rest):
            if event.type == "response.completed":
                yield event


class InProcess(MCPServer):
    """A real MCP session, with a server in this process."""

    name = "in process"

    def __init__(self, server):
        super().__init__()
        self.server = server

    async def __aenter__(self):
        self.client = await Client(self.server).__aenter__()

    async def __aexit__(self, *exception):
        await self.client.__aexit__(None, None, None)

    async def list_tools(self, run_context=None, agent=None):
        return (await self.client.list_tools()).tools

    async def call_tool(self, tool_name, arguments, meta=None):
        return await self.client.call_tool(tool_name, arguments)

    connect = cleanup = list_prompts = get_prompt = None


class OpenAIAgents:
    output = staticmethod(lambda result: result.final_output)
    plain_request = "get_response"

    def chat_model(self, client):
        return agents.OpenAIChatCompletionsModel("m", client)

    async def run_agent(self, step, agent, *args, **options):
        if not agent.mcp_servers:
            return await openai_agents.run_agent(step, agent, *args, **options)
        async with agent.mcp_servers[0]:
            return await openai_agents.run_agent(step, agent, *args, **options)

    def model(self, script, streams=True):
        return _OpenAIModel(script, streams)

    def agent(self, script, *tools, streams=True, mcp=None, name="agent", **options):
        tools = [agents.function_tool(each) if callable(each) else each for each in tools]
        servers = [InProcess(mcp)] if mcp else []
        return agents.Agent(name, model=self.model(script, streams), tools=tools, mcp_servers=servers, **options)

    def tool(self, function, asks=False, **options):
        return agents.function_tool(function, needs_approval=asks, **options)

    def typed(self, kind):
        return kind

    def conversation(self, items):
        def told(item):
            if item.get("role") == "user":
                return "user", item["content"]
            if item["type"] == "message":
                return "text", item["content"][0]["text"]
            return ("call", item["name"]) if item["type"] == "function_call" else ("result", item["output"])

        return list(map(told, items))


each_kit = pytest.mark.parametrize("kit", [PydanticAI(), OpenAIAgents()], ids=["pydantic_ai", "openai_agents"])


def app_of(kit, agent, tool_options=None, *, writes="chat", attempts=2, **options):
    app = App()

    @app.role("a", writes=writes, backoff=0, attempts=attempts)
    async def a(step):
        return kit.output(await kit.run_agent(step, agent, step.input, tool_options=tool_options, **options))

    return app


def states(client, task_id="t"):
    return sorted((effect.tool, effect.state) for effect in client.effects(task_id))


def approve_all(client):
    for effect in list(client.effects()):
        if effect.state == "pending":
            client.approve(effect.id)
