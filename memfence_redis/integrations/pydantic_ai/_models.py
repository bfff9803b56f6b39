"""A model that emits its text as it comes. It runs inside the reply's memo, which owns the events."""

import contextlib
import copy
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

from pydantic_ai import (
    ModelConnectionError,
    ModelMessage,
    ModelResponse,
    ModelResponsePart,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    ToolCallPart,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from memfence_redis._util.dependencies import private

from .._agents.replies import BROKE_OFF, CallIds, streams_alike
from .._agents.turn import Turn

_LAST_WORDS = {"finish_reason", "refusal"}
_ABOUT_ERRORS = {"exception_handlers", "unsupported_setting"}  # which a FallbackModel heeds in a stream too


class Emitting(WrapperModel):
    def __init__(self, wrapped: Model, turn: Turn) -> None:
        super().__init__(wrapped)
        self._turn, self._emit = turn, turn.emit

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        await self._turn.journal.retract_here()  # what the model before this one has said
        if type(self.wrapped) is FallbackModel and not _judges_replies(self.wrapped):
            chain = copy.copy(self.wrapped)  # whose own stream would not fall back once it has begun
            chain.models = [Emitting(model, self._turn) for model in chain.models]
            return await chain.request(messages, model_settings, model_request_parameters)
        if _can_stream(self.wrapped):
            async with self.request_stream(messages, model_settings, model_request_parameters) as stream:
                pass
            return stream.get()
        response = await super().request(messages, model_settings, model_request_parameters)
        for part in response.parts:
            self._emit(part.content if isinstance(part, TextPart) else "")
        return response

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """Its stream has been read to the end: the kit wants only the whole reply."""
        chat_streams = _chat_streams()  # first, so that a refusal costs no request
        async with super().request_stream(messages, model_settings, model_request_parameters, run_context) as stream:
            async for event in stream:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    self._emit(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    self._emit(event.delta.content_delta)
            if _broke_off(stream.get(), isinstance(stream, chat_streams)):
                raise ModelConnectionError(self.model_name, BROKE_OFF, phase="read")
            yield stream


def with_unique_call_ids(parts: Iterable[ModelResponsePart]) -> Iterator[ModelResponsePart]:
    ids = CallIds()
    for part in parts:
        if not isinstance(part, ToolCallPart):
            yield part
        elif call_id := ids.unique(part.tool_call_id, part.tool_name, part.args):
            yield replace(part, tool_call_id=call_id)


def _chat_streams() -> tuple[type, ...]:
    """The class of a Chat Completions stream, if there can be one: openai may not be installed."""
    module = sys.modules.get("pydantic_ai.models.openai")
    return (private(module, "OpenAIStreamedResponse", "pydantic-ai-slim"),) if module else ()


def _broke_off(response: ModelResponse, is_chat_stream: bool) -> bool:
    """A connection that is closed in good order raises nothing."""
    if is_chat_stream:
        # It makes up a reason to finish, since some servers give none. Their last word is the usage.
        return not (response.usage.output_tokens or (response.provider_details or {}).keys() & _LAST_WORDS)
    return response.state == "incomplete"


def _judges_replies(model: FallbackModel) -> bool:
    """It accepts any reply that is streamed. Its rules are private, so what is not known here counts as yes."""
    rules = getattr(model, "_predicates", None)
    return not is_dataclass(rules) or any(
        getattr(rules, field.name) for field in fields(rules) if field.name not in _ABOUT_ERRORS
    )


def _can_stream(model: Model) -> bool:
    if isinstance(model, FallbackModel) and (_judges_replies(model) or not all(map(_can_stream, model.models))):
        return False
    if isinstance(model, FunctionModel) and model.stream_function is None:
        return False
    if isinstance(model, WrapperModel) and not _can_stream(model.wrapped):
        return False
    return streams_alike(model, "request", "request_stream")
