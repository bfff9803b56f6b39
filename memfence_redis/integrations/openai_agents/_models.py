"""A model whose replies are memos."""

import contextlib
import copy
import dataclasses
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from itertools import takewhile
from typing import Any, cast

from agents import (
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Usage,
)
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import Response, ResponseCompletedEvent, ResponseOutputItemDoneEvent, ResponseUsage

from memfence_redis import InvalidInput

from .._agents.replies import BROKE_OFF, CallIds, streams_alike
from .._agents.turn import Turn
from ._usage import USAGE, count

_COUNTS = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")
_FIELDS = [field.name for field in dataclasses.fields(ModelResponse) if not field.name.startswith("_")]
# From version 0.30, a model can say that the run is to go on after a message, or to pause.
_DECISIONS: list[str] = [name for name in ("end_turn", "checkpoint_reason") if name in _FIELDS]


class MemoisedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider, turn: Turn) -> None:
        self._provider, self._turn = provider, turn

    def get_model(self, model_name: str | None) -> Model:
        return Memoised(self._provider.get_model(model_name), self._turn)

    async def aclose(self) -> None:
        await self._provider.aclose()


class Memoised(Model):
    def __init__(self, model: Model, turn: Turn) -> None:
        self._model, self._turn = model, turn
        # The runner asks a model for more than replies, such as its default settings. Those answers stay its own.
        for name in vars(Model).keys() - vars(Memoised).keys():
            if not name.startswith("__"):
                setattr(self, name, getattr(model, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    def _reports_dispatch(self, **_: Any) -> bool:
        """A replay sends nothing, so the runner must count the turn itself."""
        return False

    async def get_response(self, system_instructions: str | None, input: Any, *args: Any, **rest: Any) -> ModelResponse:
        async def ask() -> dict[str, Any]:
            reply = await self._ask(system_instructions, input, *args, **rest)
            if any(item.get("type") == "configuration_update" for item in reply.to_input_items()):
                raise InvalidInput(
                    "The model's reply has a configuration_update, which the SDK cannot be given again on a replay.",
                    "Turn persistent reasoning off for this agent.",
                )
            output = [item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in reply.output]
            output = list(_with_unique_call_ids(output, input))
            fields = {name: getattr(reply, name) for name in _FIELDS}
            return {**fields, "output": output, "usage": USAGE.dump_python(reply.usage, mode="json")}

        await self._turn.note_results(_last_results(input))
        stored = await self._turn.reply(ask)
        for call in reversed(stored["output"]):
            if call.get("type") == "function_call":
                self._turn.call_ids[call["name"]] = call["call_id"]
        if any(_is_from_a_hosted_tool(item) for item in stored["output"]):
            self._turn.step.distrust("a tool at the model's provider")
        reply = ModelResponse([], USAGE.validate_python(stored.pop("usage")), None)
        # As lenient as the client that first read it: servers leave out fields that the types require.
        stored["output"] = Response.construct(output=stored["output"]).output
        for name in stored.keys() & _FIELDS:
            setattr(reply, name, stored[name])
        count(self._turn, reply.usage)
        return reply

    async def stream_response(self, *args: Any, **rest: Any) -> AsyncIterator[Any]:
        """For an agent that is used as a tool with `on_stream`. It gets whole items."""
        reply = await self.get_response(*args, **rest)
        for at, item in enumerate(reply.output):
            yield ResponseOutputItemDoneEvent.construct(
                type="response.output_item.done", item=item, output_index=at, sequence_number=at
            )
        usage = ResponseUsage.construct(**{name: getattr(reply.usage, name) for name in _COUNTS})
        response = Response.construct(id=reply.response_id, output=reply.output, usage=usage)
        end = ResponseCompletedEvent(type="response.completed", response=response, sequence_number=len(reply.output))
        yield _with_decisions(end, {name: getattr(reply, name) for name in _DECISIONS})

    async def _ask(
        self, instructions: str | None, input: Any, model_settings: ModelSettings, *args: Any, **rest: Any
    ) -> ModelResponse:
        if self._turn.emits and streams_alike(self._model, "get_response", "stream_response") and _can_read_decisions():
            counted = copy.copy(model_settings)
            counted.include_usage = model_settings.include_usage is not False  # as a plain request's usage would be
            with contextlib.suppress(NotImplementedError):  # the model cannot stream
                return await self._read(_stream(self._model, instructions, input, counted, *args, **rest))
        reply = await self._model.get_response(instructions, input, model_settings, *args, **rest)
        self._emit_whole(reply)
        return reply

    async def _read(self, events: Any) -> ModelResponse:
        end, items, has_emitted = None, [], False
        try:
            async for event in events:
                if event.type == "response.output_text.delta" and event.delta:
                    self._turn.emit(event.delta)
                    has_emitted = True
                elif event.type == "response.output_item.done":
                    items.append(event.item)
                elif event.type == "response.completed" or _decisions_in(event).get("checkpoint_reason"):
                    end = event
                elif event.type in ("response.failed", "response.incomplete", "response.error", "error"):
                    failed = getattr(event, "response", None)
                    why = failed.error or failed.incomplete_details if failed else event
                    raise ModelBehaviorError(f"The model's stream ended with {event.type}: {why}")
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()
        if end is None:
            raise ModelBehaviorError(BROKE_OFF)
        response = end.response
        counts = {name: getattr(response.usage, name) for name in _COUNTS} if response.usage else {}
        usage = Usage(requests=1, **{name: each for name, each in counts.items() if each is not None})
        reply = ModelResponse(
            [], usage, None if response.id == FAKE_RESPONSES_ID else response.id, **_decisions_in(end)
        )
        reply.request_id = getattr(response, "_request_id", None)
        reply.raw_usage = getattr(response, "_agents_sdk_raw_usage", None)
        reply.output = response.output or items
        if not has_emitted:
            self._emit_whole(reply)
        return reply

    def _emit_whole(self, reply: ModelResponse) -> None:
        for item in reply.output if self._turn.emits else ():
            for part in item.content if item.type == "message" else ():
                if part.type == "output_text" and part.text:
                    self._turn.emit(part.text)


def _last_results(input: Any) -> dict[str, Any]:
    items = (item for item in reversed(input) if isinstance(item, dict))
    since = takewhile(lambda item: item.get("type") != "function_call", items)
    return {item["call_id"]: item for item in since if item.get("type") == "function_call_output"}


def _with_decisions(event: Any, decisions: dict[str, Any]) -> Any:
    return cast(Any, Model).with_turn_decision(event, **decisions) if decisions else event


def _decisions_in(event: Any) -> dict[str, Any]:
    """The SDK has a public way to put them on an event, and none to read them."""
    return {name: getattr(getattr(event, "_agents_control", None), name, None) for name in _DECISIONS}


def _can_read_decisions() -> bool:
    sample = {name: name for name in _DECISIONS}
    return _decisions_in(_with_decisions(ResponseCompletedEvent.construct(), sample)) == sample


def _stream(model: Model, *args: Any, **rest: Any) -> AsyncIterator[Any]:
    is_chat = type(model).stream_response is OpenAIChatCompletionsModel.stream_response
    return _noticing_a_cut(model, *args, **rest) if is_chat else model.stream_response(*args, **rest)


async def _noticing_a_cut(model: Model, *args: Any, **rest: Any) -> AsyncIterator[Any]:
    """The SDK takes any end of a Chat Completions stream for the end of the reply, unless the server is OpenAI's.

    Only a private method sees the chunks. If they no longer pass through it, the model counts as unable to stream.
    """
    twin: Any = copy.copy(model)
    is_watched = False
    if not (fetch := getattr(model, "_fetch_response", None)):
        raise NotImplementedError

    async def fetch_response(*args: Any, **rest: Any) -> Any:
        nonlocal is_watched
        match fetched := await fetch(*args, **rest):
            case response, AsyncIterable() as chunks:
                is_watched = True
                return response, _Chunks(chunks)
        return fetched

    twin._fetch_response = fetch_response
    async with contextlib.aclosing(twin.stream_response(*args, **rest)) as events:
        async for event in events:
            if not is_watched:
                raise NotImplementedError
            yield event


class _Chunks:
    def __init__(self, chunks: Any) -> None:
        self._chunks = chunks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chunks, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        has_finished = False  # some servers give no reason to finish. Their last word is the usage.
        async for chunk in self._chunks:
            has_finished |= bool(chunk.usage) or any(choice.finish_reason for choice in chunk.choices or ())
            yield chunk
        if not has_finished:
            raise ModelBehaviorError(BROKE_OFF)


def _with_unique_call_ids(output: list[dict[str, Any]], input: Any) -> Iterator[dict[str, Any]]:
    ids = CallIds(item.get("call_id") for item in input if isinstance(item, dict))
    for item in output:
        if item.get("type") != "function_call":
            yield item
        elif call_id := ids.unique(item.get("call_id") or "", *map(item.get, ("namespace", "name", "arguments"))):
            yield {**item, "call_id": call_id}


def _is_from_a_hosted_tool(item: dict[str, Any]) -> bool:
    return str(item.get("type")).endswith("_call") and item["type"] not in ("function_call", "tool_search_call")
