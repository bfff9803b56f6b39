"""Stands in for a model, so that the chat runs without one. It knows refunds, "never mind" and the shop's policy."""

import asyncio
import json
import os
import re
from collections.abc import Callable
from typing import Any

from memfence_redis import ToolResult

from .. import llm

PAUSE = 0.06  # seconds for each word
POLICY = (
    "You can return anything within thirty days, whether it is broken or you simply do not like it. "
    "A colleague approves the refund, and the money goes back the way it came. To try it, say that you want a refund."
)
LEAVING_IT = "All right, I will leave it there."
WITHDRAWS = re.compile(
    r"never ?mind|forget it|cancel (that|this|it|the refund|my refund)"
    r"|(\bno|\bnot|n['’]t|\bdont|no longer)( want| need)?( a| the| my| any| that)? refund"
)
ASKS_ABOUT_IT = re.compile(r"policy|^\W*(what|how|when|why|do you|does|did|is|are|was|has)\b")


async def stream(text: str, history: list[Any], results: list[ToolResult], say: Callable[[str], None]) -> llm.Message:
    reply = decide(text.lower(), history, {result.name: result.content for result in results})
    if reply.content == POLICY:
        # A real model words a second try differently. Equal words would not be taken back, only continued.
        reply.content = f"Worker {os.getpid()} here. {POLICY}"
    for word in re.findall(r"\S+\s*", reply.content or ""):
        say(word)
        await asyncio.sleep(PAUSE)
    return reply


def decide(text: str, history: list[Any], seen: dict[Any, Any]) -> llm.Message:
    """`seen` has the last result of each tool."""
    answer = seen.get("ask", "").lower()
    if WITHDRAWS.search(answer or text):
        return llm.Message(content=too_late(history) or LEAVING_IT)
    if "refund" not in text or ASKS_ABOUT_IT.search(text):
        return llm.Message(content=POLICY)
    if outcome := seen.get("refund"):
        if "refused" in outcome:
            return llm.Message(content=f"Sorry, I cannot refund that. {outcome['refused']}")
        return llm.Message(content=f"Done. I have refunded ${outcome['refunded'] / 100:.2f}.")
    if "list_orders" not in seen:
        return call("Let me look at your orders.", "list_orders")
    orders = [order for order in seen["list_orders"] if order["refunded"] < order["cents"]]
    if not orders:
        return llm.Message(content="You have no order left to refund.")
    words = set(re.findall(r"\w+", answer or text))
    named = [order for order in orders if words & {order["item"].lower(), order["id"].lower()}]
    if len(named) == 1:
        left = named[0]["cents"] - named[0]["refunded"]
        return call("I will ask a colleague to approve that.", "refund", order_id=named[0]["id"], cents=left)
    if "ask" in seen:
        return llm.Message(content="Sorry, I cannot tell which of your orders that is.")
    return call(None, "ask", question=f"Which order is it: the {' or the '.join(order['item'] for order in orders)}?")


def too_late(history: list[Any]) -> str | None:
    """What to say if the last thing that a tool did was to pay."""
    last: Any = next((json.loads(turn["content"]) for turn in reversed(history) if turn["role"] == "tool"), {})
    if isinstance(last, dict) and "refunded" in last:
        return f"The refund of ${last['refunded'] / 100:.2f} has already been paid."
    return None


def call(content: str | None, name: str, **arguments: Any) -> llm.Message:
    function = llm.Function(name=name, arguments=json.dumps(arguments))
    return llm.Message(content=content, tool_calls=[llm.ToolCall(id=f"call-{name}", function=function)])
