"""The support agent's loop for a live conversation: it streams what it says, and can ask a question and wait.

A conversation is a task with two lists. The server appends each message to `sent`, so that it is kept even if its run
is cancelled. A run that finishes appends its turns to `replies`, after those of any that were cancelled or failed.
"""

import asyncio
import os
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from memfence_redis import App, Step, ToolResult
from memfence_redis.prompt import EchoFilter

from .. import llm, support, turns
from . import scripted

MESSAGES_KEPT = 20  # how many the model and the page are shown
UNFINISHED = [turns.said("assistant", turns.INTERRUPTED)]

app = App()
app.role("profile", writes="profile", reads=[])(support.profile)


class Ask(BaseModel):
    """Ask the customer a question, and wait for their answer."""

    question: str = Field(min_length=1)


TOOLS = [*support.TOOLS, support.describe("ask", Ask)]


@app.role("chat", writes="replies", reads=["sent", "profile"])
async def chat(step: Step[support.Incoming]) -> str:
    """After an answer, an approval or a crash, this runs again from the top. Memos, waits and effects replay."""
    user, text = step.input.user, step.input.text
    interrupted = [{"run": past.run_id, "turns": turns.of_interrupted(past)} for past in await step.interrupted()]
    history = await step.memo("history", partial(recall, step, interrupted))
    known = await step.read("profile", task_id=f"user:{user}")
    results: list[ToolResult] = []
    answer = ""
    for number in range(support.MOST_ROUNDS):
        prompt = await step.prompt(system=support.RULES, user=text, memory=[known], history=history, tools=results)
        compute = partial(speak, step, number, prompt.messages(), history, results)
        reply = await step.memo(f"round {number}", compute, model=llm.Message)
        if not reply.tool_calls:
            answer = EchoFilter.clean(reply.content or "").strip()
            break
        for call in reply.tool_calls:
            asks = call.function.name == "ask"
            result = await (ask(step, call) if asks else support.use_tool(step, user, call))
            results.append(replace(result, reply=reply))
    if not answer:
        answer = support.GIVING_UP
        step.emit({"round": support.MOST_ROUNDS, "text": answer})
    step.append([*interrupted, {"run": step.run_id, "turns": turns.of_reply(results, answer)}])
    return answer


async def recall(step: Step, interrupted: list[Any]) -> list[turns.Turn]:
    """The earlier turns, with the messages whose runs were cancelled: "never mind" means nothing without them."""
    stored = await step.items("replies", last=MESSAGES_KEPT)
    replies = {reply["run"]: reply["turns"] for reply in [*stored, *interrupted]}
    history = []
    for sent in await step.items("sent", last=MESSAGES_KEPT):
        if sent["run"] != step.run_id:
            history += [turns.said("user", sent["text"]), *replies.get(sent["run"], UNFINISHED)]
    return await asyncio.to_thread(turns.settled, history)


async def speak(
    step: Step, number: int, messages: list[Any], history: list[Any], results: list[ToolResult]
) -> llm.Message:
    """Runs in a memo, which owns the tokens: they stay if it finishes, and are retracted if a new try differs."""
    echoes = EchoFilter()

    def emit(text: str) -> None:
        if text:
            step.emit({"round": number, "text": text})

    def say(token: str) -> None:
        emit(echoes.feed(token))

    if os.environ.get("MEMFENCE_LLM_URL"):
        reply = await llm.stream(llm.default_model(), messages, say, tools=TOOLS)
    else:
        reply = await scripted.stream(step.input.text, history, results, say)
    emit(echoes.finish())
    return reply


async def ask(step: Step, call: llm.ToolCall) -> ToolResult:
    """Parks the step until the customer answers."""
    result = partial(ToolResult, name="ask", call_id=call.id)
    try:
        question = Ask.model_validate_json(call.function.arguments).question
    except ValidationError:
        return result({"bad arguments": "Give the question as text."}, is_error=True)
    answer = await step.wait("answer", question=question, model=str)
    return result(answer, arguments={"question": question})
