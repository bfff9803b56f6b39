"""A support agent: a long conversation, a tool-calling loop, refunds that a person approves, and lasting memory.

Each message is a run on the conversation's task, so it gets an answer of its own, in the order sent:

    fence.submit("support", {"user": "ada", "text": "..."}, task_id="chat:ada", key=message_id).result()

The chat/ folder puts this agent in a browser, where it also streams and asks questions.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from memfence_redis import App, Denied, InvalidInput, Step, ToolResult
from memfence_redis.prompt import EchoFilter

from . import llm, shop, turns

MOST_ROUNDS = 6
TURNS_KEPT = 40  # older ones stay in the namespace's history
INTERRUPTED_KEPT = 4000  # characters: a message that was too long for the model must not fail the next one too
FACTS_KEPT = 100
RULES = """You are a shop's support agent. Look up the customer's orders before you refund one.
Remember what will matter in later conversations. Be brief, and claim only what a tool's result shows."""
GIVING_UP = "Sorry, I could not finish that. Please ask again, or ask for a person."

app = App()


class Incoming(BaseModel):
    """A customer's message."""

    user: str = Field(min_length=1)
    text: str


class ListOrders(BaseModel):
    """List the customer's orders, with prices and refunds in cents."""


class Refund(BaseModel):
    """Refund all or part of an order. A person approves it first."""

    order_id: str
    cents: int = Field(gt=0)


class Remember(BaseModel):
    """Keep a fact about the customer for all their conversations."""

    fact: str = Field(min_length=1, max_length=500)


# None has a field for the customer: the code says whose orders these are, never the model.
ARGUMENTS: dict[str, type[BaseModel]] = {"list_orders": ListOrders, "refund": Refund, "remember": Remember}


def describe(name: str, form: type[BaseModel]) -> dict[str, Any]:
    function = {"name": name, "description": form.__doc__, "parameters": form.model_json_schema()}
    return {"type": "function", "function": function}


TOOLS = [describe(name, form) for name, form in ARGUMENTS.items()]


@app.role("support", writes="chat", reads=["profile"])
async def support(step: Step[Incoming]) -> str:
    user, text = step.input.user, step.input.text
    chat = step.head.payload or {"user": user, "turns": []}
    if chat["user"] != user:
        raise InvalidInput("This conversation is another user's.", "Give each user a task_id of their own.")
    history = list(chat["turns"])
    for past in await step.interrupted():  # cancelled or failed, perhaps after a refund
        with suppress(ValidationError):
            if (earlier := Incoming.model_validate(past.input)).user == user:
                history += [turns.said("user", earlier.text[:INTERRUPTED_KEPT]), *turns.of_interrupted(past)]
    history, results = await asyncio.to_thread(turns.settled, turns.latest(history, TURNS_KEPT)), list[ToolResult]()
    answer = await converse(step, user, text, history, results)
    history += [turns.said("user", text), *turns.of_reply(results, answer)]
    step.write({"user": user, "turns": turns.latest(history, TURNS_KEPT)})
    return answer


@app.role("profile", writes="profile", reads=[])
async def profile(step: Step[str]) -> None:
    """Runs on the user's own task, whose lane takes the facts from all their conversations one at a time."""
    facts = [fact for fact in step.head.payload or [] if fact != step.input]
    step.write([*facts, step.input][-FACTS_KEPT:])


async def converse(step: Step, user: str, text: str, history: list[Any], results: list[ToolResult]) -> str:
    """Adds each tool's result to `results`. After an approval this runs again, and its memos and effects replay."""
    known = await step.read("profile", task_id=f"user:{user}")
    for number in range(MOST_ROUNDS):
        prompt = await step.prompt(system=RULES, user=text, memory=[known], history=history, tools=results)
        ask = partial(llm.chat, llm.default_model(), prompt.messages(), tools=TOOLS)
        reply = await step.memo(f"round {number}", ask, model=llm.Message)
        if not reply.tool_calls:
            return EchoFilter.clean(reply.content or "").strip() or GIVING_UP
        for call in reply.tool_calls:
            results.append(replace(await use_tool(step, user, call), reply=reply))
    return GIVING_UP


async def use_tool(step: Step, user: str, call: llm.ToolCall) -> ToolResult:
    """A mistake or a refusal goes back to the model. Waiting for approval does not: it suspends the step."""
    name = call.function.name
    result = partial(ToolResult, name=name, call_id=call.id)
    if name not in ARGUMENTS:
        return result(f"There is no such tool. There are: {', '.join(ARGUMENTS)}.", is_error=True)
    try:
        arguments = ARGUMENTS[name].model_validate_json(call.function.arguments or "{}").model_dump()
    except ValidationError as error:
        return result({"bad arguments": [[flaw["loc"], flaw["msg"]] for flaw in error.errors()]}, is_error=True)
    if name == "remember":
        step.submit(profile, arguments["fact"], task_id=f"user:{user}")
        return result("Remembered.", arguments=arguments)
    try:
        outcome = await step.effect(shop.refund if name == "refund" else shop.list_orders, {**arguments, "user": user})
    except Denied as denied:  # its message names the operator, which is no business of the model's
        outcome = {"refused": denied.reason or "It was not approved."}
    except shop.Refused as refusal:
        outcome = {"refused": refusal.args[0]}
    return result(outcome, arguments=arguments)
