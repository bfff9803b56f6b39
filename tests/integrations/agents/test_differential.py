"""Two turns of each feature, by the framework alone and under run_agent, against an endpoint on loopback.

The requests, what the tools and hooks did, the output, the usage and the conversation must be equal.
"""

import asyncio
import contextlib
import contextvars
import dataclasses
import itertools
import ssl

import agents
import features_of_openai_agents
import features_of_pydantic_ai
import httpx2
import pydantic_ai
import pytest
from agent_kits import OpenAIAgents, PydanticAI, approve_all, states
from agent_wire import Endpoint
from features_of_both import Shop
from harness import lasting
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from memfence_redis import App, NoRetry, Step
from memfence_redis.integrations._agents import summaries
from memfence_redis.testing import run_to_end
from memfence_redis.testing._faults import Crashed

PROMPTS = "Hi", "And now?"
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the certificates takes longer than a turn


class WithPydanticAI(PydanticAI):
    features = features_of_pydantic_ai.FEATURES

    def wire_model(self, wire, name, client):
        kind = OpenAIChatModel if wire == "chat" else OpenAIResponsesModel
        return kind(name, provider=OpenAIProvider(openai_client=client))

    async def alone(self, agent, prompt, history, **keywords):
        result = await agent.run(prompt, message_history=list(history), **keywords)
        history[:] = result.all_messages()
        return result

    def facts(self, result):
        return {"output": repr(result.output), "usage": dataclasses.asdict(result.usage)}

    def history(self, items):
        adapter = pydantic_ai.ModelMessagesTypeAdapter
        items = items if isinstance(items[0], dict) else adapter.dump_python(items, mode="json", by_alias=True)

        def said(part):
            return {
                name: part.get(name) for name in ("part_kind", "content", "tool_name", "args", "outcome", "metadata")
            }

        joined = itertools.groupby(summaries.applied(items), key=lambda item: item["kind"])  # as each run does
        return [
            (kind, sorted((said(part) for each in group for part in each["parts"]), key=repr)) for kind, group in joined
        ]


class WithOpenAIAgents(OpenAIAgents):
    features = features_of_openai_agents.FEATURES

    def wire_model(self, wire, name, client):
        return (agents.OpenAIChatCompletionsModel if wire == "chat" else agents.OpenAIResponsesModel)(name, client)

    async def alone(self, agent, prompt, history, **keywords):
        async with contextlib.AsyncExitStack() as stack:
            session = stack.enter_context(contextlib.closing(agents.SQLiteSession("t")))
            for server in agent.mcp_servers:
                await stack.enter_async_context(server)
            await session.add_items(history)
            result = await agents.Runner.run(agent, prompt, session=session, **keywords)
            history[:] = await session.get_items()
        return result

    def facts(self, result):
        return {
            "output": repr(result.final_output),
            "usage": repr(result.context_wrapper.usage),
            "last agent": result.last_agent.name,
            "replies": [(each.response_id, each.request_id, each.raw_usage) for each in result.raw_responses],
            "verdicts": [repr(each.output) for each in result.input_guardrail_results],
        }

    def history(self, items):
        return items


KITS = {"pydantic_ai": WithPydanticAI(), "openai_agents": WithOpenAIAgents()}


def cases():
    """A quick feature runs once by default. Every other case is for the wide run."""
    for framework, kit in KITS.items():
        for at, (name, feature) in enumerate(kit.features.items()):
            for wire in feature.wires:
                for trouble in "nothing", "no stream", "approvals", "crashes":
                    usual = feature.wires[at % len(feature.wires)], feature.quick
                    marks = () if (wire, trouble) == usual else pytest.mark.wide
                    yield pytest.param(
                        kit, feature, wire, trouble, id=f"{framework}-{name}-{wire}-{trouble}", marks=marks
                    )


@pytest.fixture(scope="module")
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


class Crashes:
    """Each attempt loses its worker as soon as it has stored something new, and so there is a crash at every point.

    A crash inside a tool or a hook rightly leaves a doubt, so it waits for those, unless they only run an agent.
    """

    def __init__(self, monkeypatch):
        self.count, self._running, self._seen = 0, [], set()
        self._around = contextvars.ContextVar("around", default=())
        for method in "memo", "effect":
            monkeypatch.setattr(Step, method, self._followed_by_a_crash(getattr(Step, method)))

    def _followed_by_a_crash(self, method):
        def call(step, what, *args, **options):
            name, pending = (step.step_id, options.get("id", what)), method(step, what, *args, **options)
            self._running.append(name)
            return finish(step, name, pending, getattr(what, "idempotent", False))

        async def finish(step, name, pending, is_an_agent):
            outer = self._around.set((*self._around.get(), name) if is_an_agent else self._around.get())
            try:
                result = await pending
            finally:
                self._around.reset(outer)
                self._running.remove(name)
            if name not in self._seen and set(self._running) <= set(self._around.get()):
                self._seen.add(name)
                self.count += 1
                raise step._claim.interrupt(Crashed())
            return result

        return call


def flat(value, path=""):
    """So that a failure shows where two values differ."""
    if not (isinstance(value, dict | list | tuple) and value):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for name, part in parts for place, leaf in flat(part, f"{path}/{name}").items()}


@pytest.mark.parametrize(("kit", "feature", "wire", "trouble"), list(cases()))
@pytest.mark.usefixtures("impatient")
def test_an_agent_does_what_it_does_alone(kit, feature, wire, trouble, endpoint, client, monkeypatch):
    monkeypatch.setattr("pydantic_ai.models.ALLOW_MODEL_REQUESTS", True)

    async def turn(run, done):
        http = httpx2.AsyncClient(verify=NO_TLS, trust_env=False)
        async with AsyncOpenAI(base_url=endpoint.url, api_key="none", max_retries=0, http_client=http) as openai:
            built = feature.build(Shop(lambda name="m": kit.wire_model(wire, name, openai), done))
            agent, keywords = built if isinstance(built, tuple) else (built, {})
            facts = kit.facts(await run(agent, **keywords))
        return facts | {"context": repr(keywords.get("deps") or keywords.get("context"))}

    endpoint.load(feature.replies)
    history, expected_done = [], []
    expected = [
        asyncio.run(turn(lambda agent, said=said, **rest: kit.alone(agent, said, history, **rest), expected_done))
        for said in PROMPTS
    ]
    expected_requests = endpoint.requests

    app, done, facts, runs = App(), [], {}, []
    options = dict(feature.tool_options)
    if trouble == "approvals":
        options = {"*": {"policy": "ask"}} | {name: each and each | {"policy": "ask"} for name, each in options.items()}

    @app.role("a", writes="chat", attempts=500 if trouble == "crashes" else 1, backoff=0)
    async def a(step):
        def run(agent, **rest):
            return kit.run_agent(step, agent, step.input, tool_options=options, stream=trouble != "no stream", **rest)

        try:
            facts[step.input] = await turn(run, done)
        except Exception as error:
            raise NoRetry(repr(error)) from error

    endpoint.load(feature.replies)
    crashes = Crashes(monkeypatch) if trouble == "crashes" else None
    for said in PROMPTS:
        runs.append(client.submit("a", said, task_id="t"))
        while (status := run_to_end(app, runs[-1])).state == "blocked" and "pending" in dict(
            map(reversed, states(client))
        ):
            approve_all(client)
        assert status.state == "done", status.reason

    assert flat(endpoint.requests) == flat(expected_requests)
    assert sorted(done) == sorted(expected_done)
    assert flat(list(facts.values())) == flat(expected)
    assert flat(kit.history(client.items("t", "chat"))) == flat(kit.history(history))
    assert not crashes or crashes.count > len(PROMPTS)
    if feature.text and trouble != "no stream":
        assert "".join(lasting(runs[0].events())) == feature.text
