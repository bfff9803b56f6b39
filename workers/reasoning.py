"""What the planner and the solver ask of a model. Code checks every reply before any of it is kept."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from memfence_redis import Entry, Prompt, Step
from memfence_redis.prompt import EchoFilter

from . import llm
from .search import MOST_QUERIES, NO_ANSWER, Citation, plain_text

T = TypeVar("T")
TRIES = 2

PLANNER_RULES = """Write up to three short keyword searches that would find the answer to the user's question.
Reply with JSON only: {"queries": ["...", "..."]}"""
SOLVER_RULES = """Answer the user's question from the evidence in retrieved memory, and from nothing else.
Cite first: give the snippet_id of each passage that holds the answer. Then explain it in one or two sentences.
If no passage holds the answer, cite none.
Reply with JSON only: {"citations": ["snippet_id"], "explanation": "..."}"""

_MARKER = re.compile(r"(?<!\w)\[(\d{1,3}|[0-9a-f]{12})\]")


class Unusable(Exception):
    """The model's reply was refused. The message says why, and never quotes it."""


class Plan(BaseModel):
    queries: list[str]


class Solution(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    citations: list[str]
    explanation: str


async def plan(step: Step, question: str, model: str, seed: int, reorder: bool) -> list[str]:
    """The question itself always comes first, so a poor plan cannot lose what a plain search finds."""
    prompt = await step.prompt(system=PLANNER_RULES, user=question, memory=[], reorder=reorder)
    fields = {"queries": {"type": "array", "items": {"type": "string"}, "maxItems": 3}}
    queries = await _ask(step, prompt, model, seed, fields, _queries)
    return list(dict.fromkeys([question, *queries]))[:MOST_QUERIES]


async def solve(step: Step, question: str, retrieved: Entry, model: str, seed: int, reorder: bool) -> dict[str, Any]:
    """The model's answer, with only the evidence that it cited."""
    shown = {cited["snippet_id"]: cited for cited in retrieved.payload["evidence"]}
    # Paths and scores would cost tokens, and tell the provider about your disk.
    passages = [{"snippet_id": name, "text": plain_text(cited)} for name, cited in shown.items()]
    memory = retrieved.model_copy(update={"payload": {"evidence": passages}})
    prompt = await step.prompt(system=SOLVER_RULES, user=question, memory=[memory], reorder=reorder)
    fields = {
        "citations": {"type": "array", "items": {"type": "string", "enum": list(shown)}, "maxItems": 3},
        "explanation": {"type": "string"},
    }
    return await _ask(step, prompt, model, seed, fields, partial(_answer, shown))


def _queries(reply: str) -> list[str]:
    return [query for raw in Plan.model_validate_json(reply).queries if (query := EchoFilter.clean(raw).strip())]


def _answer(shown: dict[str, Citation], reply: str) -> dict[str, Any]:
    solution = Solution.model_validate_json(reply)
    explanation = " ".join(EchoFilter.clean(solution.explanation).split())
    markers = _MARKER.findall(explanation)
    cited = list(dict.fromkeys([*solution.citations, *(marker for marker in markers if len(marker) == 12)]))
    if not shown.keys() >= set(cited) or any(len(marker) < 12 and int(marker) > len(cited) for marker in markers):
        raise Unusable("it cited a passage that it was not shown")
    if not cited:
        return {"summary": NO_ANSWER, "evidence": []}
    if not explanation:
        raise Unusable("it gave no explanation")
    numbers = {name: f"[{number}]" for number, name in enumerate(cited, 1)}
    explanation = _MARKER.sub(lambda marker: numbers.get(marker[1], marker[0]), explanation)
    return {"summary": f"{''.join(numbers.values())} {explanation}", "evidence": [shown[name] for name in cited]}


async def _ask(step: Step, prompt: Prompt, model: str, seed: int, fields: Any, check: Callable[[str], T]) -> T:
    """Each reply is a memo, so a step that runs again pays for none of them twice."""
    messages = prompt.messages()
    for number in range(TRIES):
        reply = await step.memo(f"reply {number}", partial(_complete, model, messages, seed, fields))
        try:
            return check(reply[reply.find("{") : reply.rfind("}") + 1])  # models like to wrap JSON in prose
        except ValidationError:
            flaw = "it was not the JSON that was asked for"
        except Unusable as error:
            flaw = str(error)
        rules, *rest = prompt.messages()
        messages = [{**rules, "content": f"{rules['content']}\nYour last reply was refused: {flaw}."}, *rest]
    raise Unusable(f"The model's reply was refused {TRIES} times: {flaw}.")


async def _complete(model: str, messages: list[Any], seed: int, fields: dict[str, Any]) -> str:
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    form = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}
    try:
        message = await llm.chat(model, messages, response_format=form, seed=seed, temperature=0, max_tokens=400)
    except llm.BadRequest:  # not every endpoint takes these options
        message = await llm.chat(model, messages)
    return message.content or ""
