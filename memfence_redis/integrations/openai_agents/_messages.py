"""The SDK's items, for the shared code."""

from collections.abc import Callable, Iterator
from typing import Any

from agents import ItemHelpers, ModelResponse, Usage
from openai.types.responses import Response, ResponseFunctionToolCall

from .._agents.messages import Answer, Item, Part
from .._agents.names import NO_RESULT


class Messages:
    def is_own(self, item: Item) -> bool:
        return bool(item.keys() & {"role", "type"})

    def parts(self, item: Item) -> list[Item]:
        return [item]

    def with_parts(self, item: Item, parts: list[Item]) -> Item:
        return parts[0]

    def describe(self, part: Item) -> Part:
        if part.get("role") == "user":
            return Part("prompt", content=part.get("content"))
        if part.get("type") == "function_call":
            return Part("call", part.get("call_id", ""), [part.get("name"), part.get("arguments")])
        if str(part.get("type")).endswith("_output"):
            return Part("result", part.get("call_id", ""), part.get("output"))
        return Part("other")

    def with_call_id(self, part: Item, call_id: str) -> Item:
        return {name: value for name, value in part.items() if name != "id"} | {"call_id": call_id}

    def with_content(self, result: Item, words: str) -> Item:
        return {**result, "output": words}

    def prompt(self, prompt: Any) -> list[Item]:
        return [dict(item) for item in ItemHelpers.input_to_new_input_list(prompt)]

    def texts(self, reply: Item) -> Iterator[tuple[Item, str]]:
        parts = (
            part for item in reply["output"] if item.get("type") == "message" for part in item.get("content") or ()
        )
        return ((part, "text") for part in parts if "text" in part)

    def usage(self, reply: Item) -> Item:
        return dict(reply["usage"])

    def exchange(self, reply: Item, answer: Callable[[str], Answer], with_text: bool) -> list[Item]:
        response = ModelResponse([], Usage(), None)
        response.output = Response.construct(output=reply["output"]).output
        items: list[Any] = [item for item in response.to_input_items() if with_text or item.get("type") != "message"]
        if len(items) < len(response.output):  # a provider may refuse reasoning, or an id, without what came with it
            items = [self.with_call_id(item, item["call_id"]) for item in items if item["type"] == "function_call"]
        calls = [item for item in items if item.get("type") == "function_call"]
        return [*items, *(_result(call, answer(call["call_id"])) for call in calls)]


def _result(call: Item, answer: Answer) -> Item:
    output = answer.words
    if answer.outcome is not None:
        output = next(
            (answer.outcome[name] for name in ("json", "model", "typed") if name in answer.outcome), NO_RESULT
        )
    return answer.shown or dict(ItemHelpers.tool_call_output_item(ResponseFunctionToolCall.construct(**call), output))
