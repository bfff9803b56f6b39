"""Pydantic AI's messages, for the shared code."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Any

from pydantic_ai import ModelMessage, ModelMessagesTypeAdapter, ModelRequest, TextPart, ToolCallPart, UserPromptPart

from .._agents import summaries
from .._agents.cut_short import NOT_ENDED
from .._agents.messages import Answer, Item, Part
from ._models import with_unique_call_ids

_CUT_SHORT = {"memfence_cut_short": True}  # the metadata of such a turn's first message


def dumped(messages: Sequence[ModelMessage]) -> list[Item]:
    return list(ModelMessagesTypeAdapter.dump_python(list(messages), mode="json", by_alias=True))


class Messages:
    def is_own(self, item: Item) -> bool:
        return isinstance(parts := item.get("parts"), list) and all(isinstance(part, dict) for part in parts)

    def parts(self, item: Item) -> list[Item]:
        return list(item["parts"])

    def with_parts(self, item: Item, parts: list[Item]) -> Item:
        return {**item, "parts": parts}

    def describe(self, part: Item) -> Part:
        match part.get("part_kind"):
            case "user-prompt":
                return Part("prompt", content=part.get("content"))
            case "tool-call":
                return Part("call", part.get("tool_call_id", ""), [part.get("tool_name"), part.get("args")])
            case "tool-return" | "retry-prompt" if part.get("tool_name"):
                return Part("result", part.get("tool_call_id", ""), part.get("content"))
        return Part("other")

    def with_call_id(self, part: Item, call_id: str) -> Item:
        return {**part, "tool_call_id": call_id, **({"id": None} if "id" in part else {})}

    def with_content(self, result: Item, words: str) -> Item:
        return {**result, "content": words}

    def prompt(self, prompt: Any) -> list[Item]:
        return [] if prompt is None else dumped([ModelRequest([UserPromptPart(prompt)], metadata=_CUT_SHORT)])

    def texts(self, reply: Item) -> Iterator[tuple[Item, str]]:
        return ((part, "content") for part in _response_in(reply)["parts"] if part["part_kind"] == "text")

    def usage(self, reply: Item) -> Item:
        return dict(_response_in(reply)["usage"])

    def exchange(self, reply: Item, answer: Callable[[str], Answer], with_text: bool) -> list[Item]:
        (response,) = ModelMessagesTypeAdapter.validate_python([_response_in(reply)])
        said: Any = response.parts
        parts: Any = [part for part in with_unique_call_ids(said) if with_text or not isinstance(part, TextPart)]
        results = [_result(part, answer(part.tool_call_id)) for part in parts if isinstance(part, ToolCallPart)]
        request = ModelMessagesTypeAdapter.validate_python([{"kind": "request", "parts": results}] if results else [])
        return dumped([replace(response, parts=parts), *request])


def _response_in(reply: Item) -> Item:
    """That of a stream may come with its timing."""
    return reply.get("response", reply)  # type: ignore[no-any-return]


def _result(call: ToolCallPart, answer: Answer) -> Item:
    content, outcome = answer.words, "success"
    match answer.outcome:
        case {"kind": "tool_return", "result": {"kind": "tool-return", "return_value": content}} | {"result": content}:
            pass
        case {"kind": "approval_required" | "call_deferred"}:
            content = NOT_ENDED
        case {"message": content} | {"errors": content}:
            outcome = "failed"
    part = {"part_kind": "tool-return", "tool_name": call.tool_name, "tool_call_id": call.tool_call_id}
    return answer.shown or {**part, "content": content, "outcome": outcome}


def lacks_its_system_prompt(earlier: list[Item]) -> bool:
    """It is in a conversation's first message, unless that turn was cut short."""
    return bool(earlier) and earlier[0].get("metadata") == _CUT_SHORT


def to_append(
    stored: list[Item], shown: list[Item], after: list[Item], run_id: str, was_reinjected: bool
) -> list[Item]:
    """The turn's messages, and before them what a history processor or a compaction has made of the earlier ones."""
    if was_reinjected and shown and after and _without_system_prompt(after[0]) == shown[0]:
        after = [shown[0], *after[1:]]
    if after[: len(shown)] == shown:
        return after[len(shown) :]
    # Each run joins requests that are neighbours, so that needs no record.
    count = sum(len(each["parts"]) for each in shown)
    start = sum(total <= count for total in accumulate(len(each["parts"]) for each in after))
    if _joined(after[:start]) == _joined(shown):
        return after[start:]
    start = len(after)
    while start and after[start - 1].get("run_id") == run_id and after[start - 1] not in shown:
        start -= 1
    edits = summaries.edits_between(stored, shown, after[:start])
    return [*dumped([ModelRequest([], metadata=edits)] if edits else []), *after[start:]]


def _joined(messages: list[Item]) -> list[list[str]]:
    neighbours = groupby(messages, key=lambda message: message["kind"])
    return [sorted(json.dumps(part) for each in group for part in each["parts"]) for _, group in neighbours]


def _without_system_prompt(message: Item) -> Item:
    return {**message, "parts": [part for part in message["parts"] if part["part_kind"] != "system-prompt"]}
