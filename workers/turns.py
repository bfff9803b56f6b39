"""What a conversation keeps of each reply, as chat messages: the questions asked, the tools that ran, and the answer.

A reply that was cancelled or failed wrote nothing, though its refund may be paid. Its turns come from its history.
"""

import json
from typing import Any

from memfence_redis import PastStep, ToolResult

from . import shop

Turn = dict[str, Any]

INTERRUPTED = "(This reply was interrupted.)"
NOT_DONE = {"refused": "This was not done."}
IN_DOUBT = {"unknown": "This was started, and may have happened. Look at the orders before you try it again."}


def of_reply(results: list[ToolResult], answer: str) -> list[Turn]:
    turns: list[Turn] = []
    for result in results:
        if result.is_error:  # a mistake of the model's, which did nothing
            continue
        if result.name == "ask":
            turns += [said("assistant", result.arguments["question"]), said("user", result.content)]
        else:
            function = {"name": result.name, "arguments": json.dumps(result.arguments)}
            call = {"id": result.call_id, "type": "function", "function": function}
            turns.append({"role": "assistant", "tool_calls": [call]})
            turns.append({"role": "tool", "tool_call_id": result.call_id, "content": json.dumps(result.content)})
    return [*turns, said("assistant", answer)]


def of_interrupted(past: PastStep) -> list[Turn]:
    results = []
    for number, call in enumerate(past.calls):
        if call.kind == "signal" and call.state == "done":
            results.append(ToolResult(call.result, name="ask", arguments={"question": call.arguments}))
        elif call.kind == "effect":
            doubt = {**IN_DOUBT, "key": (call.effect or "").partition("-")[0]}  # an effect's id begins with its key
            outcome = {"done": call.result, "unknown": doubt}.get(call.state, NOT_DONE)
            arguments = {name: value for name, value in (call.arguments or {}).items() if name != "user"}
            results.append(ToolResult(outcome, call.name, f"call-{past.step_id}-{number}", arguments))
    return of_reply(results, INTERRUPTED)


def settled(turns: list[Turn]) -> list[Turn]:
    """A refund that was in doubt when its reply was written down may have been paid since. The shop knows."""

    def as_it_is_now(turn: Turn) -> Turn:
        result = json.loads(turn["content"]) if turn["role"] == "tool" else None
        paid = isinstance(result, dict) and "key" in result and shop.refund_under(result["key"])
        return {**turn, "content": json.dumps(paid)} if paid else turn

    return list(map(as_it_is_now, turns))


def said(role: str, text: str) -> Turn:
    return {"role": role, "content": text}


def latest(turns: list[Turn], most: int) -> list[Turn]:
    """They start at a user's message, so that no result is parted from its call."""
    starts = [place for place, turn in enumerate(turns) if turn["role"] == "user"] or [0]
    return turns[next((start for start in starts if len(turns) - start <= most), starts[-1]) :]
