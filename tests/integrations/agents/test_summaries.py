"""What a history processor makes of the conversation is kept, and no stored message is lost."""

import asyncio

import pytest
from agent_kits import PydanticAI, Script, app_of, approve_all, call
from pydantic_ai import ModelMessage, ModelRequest, UserPromptPart
from pydantic_ai.capabilities import ProcessHistory

from memfence_redis import App
from memfence_redis.testing import run_to_end

kit = PydanticAI()


def said(*texts):
    return [{"kind": "request", "parts": [{"part_kind": "user-prompt", "content": text}]} for text in texts]


def summarising(script, *tools):
    """It replaces all before the user's latest message with the initials of what they said."""

    def shorten(messages):
        prompts = [part.content for each in messages for part in each.parts if isinstance(part, UserPromptPart)]
        if len(prompts) < 3:
            return messages
        return [ModelRequest([UserPromptPart("+".join(each[0] for each in prompts[:-1]))]), messages[-1]]

    return kit.agent(script, *tools, capabilities=[ProcessHistory(shorten)])


def shown_next(client):
    script = Script([["Done."]])
    run_to_end(app_of(kit, kit.agent(script)), client.submit("a", "next", task_id="t"))
    prompts = [text for kind, text in script.shown[0] if kind == "user"]
    return prompts[: prompts.index("next")]


@pytest.fixture
def run(client):
    for prompt in "one", "two", "six":
        run_to_end(app_of(kit, kit.agent(Script([["Done."]]))), client.submit("a", prompt, task_id="t"))
    return client.submit("a", "ask", task_id="t")


@pytest.mark.parametrize(("last", "shown"), [(None, ["o+t+s", "ask"]), (4, ["one", "t+s", "ask"])])
def test_a_summary_replaces_only_what_it_was_made_from(client, run, last, shown):
    before = client.items("t", "chat")
    run_to_end(app_of(kit, summarising(Script([["Done."]])), last=last), run, crash="a")
    assert shown_next(client) == shown
    assert client.items("t", "chat")[: len(before)] == before
    assert len(client.items("t", "chat", model=ModelMessage)) == len(before) + 5


def test_last_counts_the_messages_that_a_summary_has_left(client, run):
    run_to_end(app_of(kit, summarising(Script([["Done."]]))), run)
    script = Script([["Done."]])
    run_to_end(app_of(kit, kit.agent(script), last=4), client.submit("a", "next", task_id="t"))
    assert script.shown == [[("user", "o+t+s"), ("user", "ask"), ("text", "Done."), ("user", "next")]]


def test_what_is_appended_meanwhile_stays(client, run):
    def pay() -> None: ...

    app = app_of(kit, summarising(Script([[call("pay")], ["Done."]]), pay), {"pay": {"policy": "ask"}})
    run_to_end(app, run)
    client.append("t", "chat", said("meanwhile"), agent_id="a")
    approve_all(client)
    run_to_end(app, run)
    assert shown_next(client) == ["o+t+s", "meanwhile", "ask"]


@pytest.mark.parametrize(
    ("together", "shown"),
    [(False, ["o+a", "buy"]), (True, ["ask", "buy", "o+t+s", "o+t+s"])],
    ids=["in turn", "at once"],
)
def test_two_agents_of_a_step_may_each_make_one(client, run, together, shown):
    app, both_have_read = App(), asyncio.Barrier(1 + together)

    @app.role("a", writes="chat")
    async def a(step):
        agent = summarising(Script([["Done."]], between_pieces=both_have_read.wait))
        turns = [kit.run_agent(step, agent, prompt) for prompt in ("ask", "buy")]
        await asyncio.gather(*turns) if together else [await turn for turn in turns]

    run_to_end(app, run)
    assert sorted(shown_next(client)) == sorted(shown)
