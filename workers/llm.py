"""Calls an OpenAI-compatible endpoint, and turns its failures into what a step should do next.

The endpoint and its key come from the worker's environment alone. If a step's input could name the
endpoint, anyone who can submit a run could have the key sent to themselves.
"""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from memfence_redis import NoRetry, RetryLater

_RATE_LIMIT_PAUSE = 5.0  # seconds, when the endpoint does not say
# Providers also answer 429 to what no waiting can mend, and tell it apart only in their own words.
_TOO_LARGE = re.compile(r"request too large", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credit)|exceeded_current_quota|limit:? 0(?!\.?\d)", re.IGNORECASE
)


class Function(BaseModel):
    name: str = Field(min_length=1)
    arguments: str


class ToolCall(BaseModel):
    id: str = Field(min_length=1)
    function: Function
    extra_content: Any = None  # Gemini's thought signature


class Message(BaseModel):
    """The last three fields mean nothing here, but their providers want them back."""

    content: str | None = None
    refusal: str | None = Field(default=None, exclude=True)
    tool_calls: list[ToolCall] | None = None
    extra_content: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None

    @model_validator(mode="after")
    def _say_its_refusal(self) -> Self:
        self.content = self.content or self.refusal or self.content
        self.refusal = None  # it is not stored, and a memo must come back as it went in
        return self


class _Choice(BaseModel):
    message: Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class ModelUnavailable(Exception):
    """A failure that may pass, so the step is retried with backoff."""


class BadRequest(NoRetry):
    """The endpoint refused the request as it stands."""


def default_model() -> str | None:
    return os.environ.get("MEMFENCE_LLM_MODEL") or None


async def chat(model: str | None, messages: list[Any], **options: Any) -> Message:
    """The model's next message."""
    async with _completions(model) as (completions, _):
        reply = await completions.with_raw_response.create(model=model, messages=messages, **options)
        choice = _Completion.model_validate_json(reply.content).choices[0]
        _require_whole(choice.finish_reason)
        return choice.message


async def stream(model: str | None, messages: list[Any], say: Callable[[str], None], **options: Any) -> Message:
    """The model's next message, whose text also goes to `say` as it comes."""
    message: dict[str, Any] = {"content": ""}
    calls: list[dict[str, Any]] = []
    finished = False
    async with _completions(model) as (completions, extend_deadline):
        async for chunk in await completions.create(model=model, messages=messages, stream=True, **options):
            for choice in chunk.choices or []:
                _require_whole(choice.finish_reason)
                finished = finished or bool(choice.finish_reason)
                delta = choice.delta.model_dump(exclude_none=True, warnings=False) if choice.delta else {}
                if any(piece for name, piece in delta.items() if name != "role"):
                    extend_deadline()
                if text := delta.get("content") or delta.get("refusal"):
                    say(text)
                for part in delta.pop("tool_calls", ()):
                    _add_call_part(calls, part)
                _extend(message, delta)
        if not finished:
            raise ModelUnavailable("The model's reply broke off. Check that the endpoint can stream.")
        return Message.model_validate({**message, "tool_calls": calls})


def _require_whole(finish_reason: str | None) -> None:
    if finish_reason == "length":
        raise BadRequest("The model's reply was cut off at its limit of tokens.", "Raise that, or shorten the prompt.")
    if finish_reason == "content_filter":
        raise BadRequest("The endpoint's content filter cut the model's reply off.", "Reword the request.")


def _add_call_part(calls: list[dict[str, Any]], part: dict[str, Any]) -> None:
    """An index names a part's call. Some endpoints give all calls the same one, so a new id starts a call too."""
    index, call_id = part.pop("index", 0), part.pop("id", "")
    call = next((call for call in reversed(calls) if call["index"] == index), None)
    if not call or (call_id and call["id"] not in ("", call_id)):
        calls.append(call := {"index": index, "id": "", "function": {"name": "", "arguments": ""}})
    call["id"] = call_id or call["id"]
    _extend(call["function"], part.pop("function", {}))
    _extend(call, part)


def _extend(whole: dict[str, Any], part: dict[str, Any]) -> None:
    """Texts and lists arrive in pieces, and anything else in one."""
    for name, piece in part.items():
        if piece is not None:
            whole[name] = whole[name] + piece if name in whole and isinstance(piece, str | list) else piece


@contextlib.asynccontextmanager
async def _completions(model: str | None) -> AsyncIterator[tuple[Any, Callable[[], None]]]:
    """The client, and a way to start the time-out again. No error quotes the reply, which may repeat the key."""
    url, timeout = os.environ.get("MEMFENCE_LLM_URL"), float(os.environ.get("MEMFENCE_LLM_TIMEOUT") or 120)
    if not url or not model:
        raise NoRetry("No model is set up.", "Set MEMFENCE_LLM_URL and MEMFENCE_LLM_MODEL for the worker.")
    try:
        import openai
    except ImportError:
        raise NoRetry("The openai package is not installed.", "Install memfence's `llm` extra.") from None

    key = os.environ.get("OPENAI_API_KEY", "").strip() or "none"  # local servers need none, but the client does
    try:
        # The client does not retry, because a step that waits in Redis holds no worker.
        # Nor does it keep the time: any byte starts its clock again, and a stalled endpoint may send keep-alives.
        client = openai.AsyncOpenAI(base_url=url, api_key=key, timeout=None, max_retries=0)
        async with client, asyncio.timeout(timeout) as deadline:
            yield client.chat.completions, lambda: deadline.reschedule(asyncio.get_running_loop().time() + timeout)
    except ValidationError:
        raise ModelUnavailable("The endpoint's reply is not a chat completion. Check its URL.") from None
    except TimeoutError:
        raise ModelUnavailable(f"The model did not reply within {timeout:g} s (MEMFENCE_LLM_TIMEOUT).") from None
    except openai.APIConnectionError:
        raise ModelUnavailable("Cannot reach the model's endpoint. Check its URL, and that it is up.") from None
    except openai.APIStatusError as error:
        raise _failure(error.status_code, str(error.body), error.response.headers) from None
    except openai.APIError:
        raise ModelUnavailable("The endpoint reported an error in the middle of its reply.") from None


def _failure(status: int, body: str, headers: Mapping[str, str]) -> Exception:
    answered = f"The model's endpoint answered HTTP {status}."
    if status == 402 or (status < 500 and _NO_CREDIT.search(body)):
        return NoRetry(answered, "The account has no credit or no quota for this model.")
    if status == 413 or (status == 429 and _TOO_LARGE.search(body)):
        return BadRequest(answered, "The request is over the account's limit. Shorten it, or have the limit raised.")
    if status in (401, 403):
        return NoRetry(answered, "Set OPENAI_API_KEY to a key that it accepts.")
    if status in (400, 422):
        return BadRequest(answered, "Check the model's name, and that its context is long enough.")
    if status < 500 and status not in (408, 409, 429):
        return NoRetry(answered, "Check the model's name and the URL, which usually ends in /v1.")
    if headers.get("x-should-retry") == "false":
        return NoRetry(answered, "It says that trying again will not help. Check the account's limits.")
    if (pause := _pause_asked(body, headers)) is not None:
        return RetryLater(max(pause, 0.1))
    return RetryLater(_RATE_LIMIT_PAUSE) if status == 429 else ModelUnavailable(answered)


def _pause_asked(body: str, headers: Mapping[str, str]) -> float | None:
    """In seconds. Retry-After holds either those or a date, and Gemini puts them in the body."""
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with contextlib.suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    found = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", body)
    return float(found[1]) if found else None
