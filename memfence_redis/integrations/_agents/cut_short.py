"""The messages of a turn that did not end, made from its step's memos and effects."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memfence_redis._store.addresses import Address

from . import stored
from .messages import Answer, Item, Messages, described
from .names import NO_RESULT, NO_TOOL, OPENING, REFUSED, RESULTS, call_name

_CUT = "The turn was cut short"
_NOT_RUN = f"{_CUT}, and this call was not carried out."
NOT_ENDED = f"{_CUT} before this call had ended."
_IN_DOUBT = f"{_CUT}, and it is not known whether this call took effect. Do not make it again unless the user says so."
_SINCE = "This is no new call. It is the earlier one, of which more is known now."
# What names an effect in those two, so that a later turn can look it up.
_DOUBT, _KNOWN = (re.compile(rf"\[{word} ([0-9a-f]{{32}})\]") for word in ("doubt", "settled"))


class Call(NamedTuple):
    """As a PastCall has it."""

    kind: str
    name: str
    id: str | None = None
    arguments: Any = None
    result: Any = None
    error: str | None = None
    state: str = "done"
    number: int | None = None
    inside: int | None = None
    effect: str | None = None


def turns_of(calls: Sequence[Any], said: list[Item], messages: Messages) -> Iterator[list[Item]]:
    """One for each call of run_agent that had the conversation. `said` is the user's message, by the step's input."""
    openings: dict[str, Item] = {}  # a turn whose prompt has changed on a replay has several
    for call in calls:
        if call.kind == "memo" and call.name.startswith(OPENING) and call.result and call.inside is None:
            opening = stored.opening(call.result)
            openings.setdefault(opening["name"], opening)
    for opening in openings.values():
        if "is_from_0_2" in opening:  # which did not keep the prompt
            opening, said = {**opening, "prompt": said, "is_judged": True}, []
        if "prompt" in opening:
            yield rebuilt(opening, calls, messages)
    if not openings:
        yield said


def rebuilt(opening: Item, calls: Sequence[Any], messages: Messages) -> list[Item]:
    name, items = opening["name"], list(opening["prompt"])
    memos = {call.name: call.result for call in calls if call.kind == "memo" and call.result is not None}
    pattern = re.compile(rf"{re.escape(name)} reply #(\d+)(/\d+)?")
    replies = {int(found[1]): found[0] for found in filter(None, map(pattern.fullmatch, memos))}
    # A reply that a hook or a validator has looked at may have been changed or refused.
    checked = {
        found[0] for memo in memos if (found := pattern.match(memo)) and memo[found.end() :] not in ("", RESULTS)
    }
    effects = {
        call.id.rpartition(" #")[0].removesuffix(NO_TOOL): call
        for call in calls
        if call.kind == "effect" and call.id and call.inside is None
    }

    for number, reply in sorted(replies.items()):
        shown = stored.unpack_value(memos.get(f"{reply}{RESULTS}", {"value": {}}))

        def answer(call_id: str, number: int = number, shown: Item = shown) -> Answer:
            if call_id in shown:
                return Answer(shown=shown[call_id])
            effect = effects.get(call_name(name, number, call_id))
            return _answer(effect, calls) if effect else Answer(words=_NOT_RUN)

        with_text = not (opening["is_judged"] or reply in checked)
        exchange = messages.exchange(stored.unpack_reply(memos[reply], messages), answer, with_text)
        has_calls = any(part.kind == "call" for part in described(messages, *exchange))
        if f"{reply}{REFUSED}" not in memos and (has_calls or (with_text and number == max(replies))):
            items += exchange
    return items


def _answer(effect: Any, calls: Sequence[Any]) -> Answer:
    if effect.state == "done":
        if not (isinstance(effect.result, dict) and stored.OUTCOME in effect.result):
            return Answer(words=NO_RESULT if effect.result is None else effect.result)
        if effect.result.get("is_judged"):  # the model may see only what a guardrail or a hook makes of it
            return Answer(words=NO_RESULT)
        return Answer(outcome=stored.unpack(effect.result[stored.OUTCOME]))
    if effect.state == "denied":
        return Answer(words="The call was denied, and did not run.")
    around, inside = {effect.number}, []
    for call in calls:
        if call.inside in around and call.state != "done":
            around.add(call.number)
        if call.inside in around and (words := _in_words(call)):
            inside.append(words)
    if effect.state == "unknown":
        return Answer(words=" ".join([_IN_DOUBT + _mark(effect), *inside]))
    return Answer(words=" ".join([NOT_ENDED if inside else _NOT_RUN, *inside]))


def _in_words(call: Any) -> str | None:
    """What happened inside a tool that waits, or that runs another agent."""
    arguments, result = (json.dumps(each, ensure_ascii=False) for each in (call.arguments, call.result))
    if call.kind == "signal":
        return f"It asked {arguments}" + (f", and was answered {result}." if call.state == "done" else ".")
    if call.kind != "effect" or call.state not in ("done", "unknown"):
        return None
    if call.state != "done":
        return f"Meanwhile {call.name}({arguments}) may have taken effect.{_mark(call)}"
    return f"Meanwhile {call.name}({arguments}) ran, and gave {_result_in_words(call.result)}."


def _result_in_words(result: Any) -> str:
    if isinstance(result, dict) and stored.OUTCOME in result:
        outcome = {} if result.get("is_judged") else stored.unpack(result[stored.OUTCOME])
        result = next((outcome[key] for key in ("result", "json", "model") if key in outcome), "a result")
    return json.dumps(result, ensure_ascii=False)


def _mark(call: Any) -> str:
    return f" [doubt {Address.parse(call.effect).key}]" if call.effect else ""


def doubts_in(conversation: list[Item], messages: Messages) -> dict[str, list[Item]]:
    """The effects that it still tells of as in doubt, by their keys. Each has the items of its call and its result."""
    calls, doubts = dict[str, Item](), dict[str, list[Item]]()
    for item in conversation:
        for part in messages.parts(item):
            kind, call_id, content = messages.describe(part)
            if kind == "call":
                calls[call_id] = messages.with_parts(item, [part])
            elif kind == "result" and isinstance(content, str) and call_id in calls:
                for key in _DOUBT.findall(content) if content.startswith(_CUT) else ():
                    doubts[key] = [calls[call_id], messages.with_parts(item, [part])]
                for key in _KNOWN.findall(content) if content.startswith(_SINCE) else ():
                    doubts.pop(key, None)
    return doubts


def settled(key: str, effect: Item, exchange: list[Item], conversation: list[Item], messages: Messages) -> list[Item]:
    """That call again, with what has become of its effect. What is stored stays as it is, as do the replies to it."""
    outcome = f"ran, and gave {_result_in_words(effect['result'])}" if effect["ran"] else "did not take effect"
    words = f"{_SINCE} {effect['tool']} {outcome}. [settled {key}]"
    taken = {part.call_id: part for part in described(messages, *conversation)}
    call_id = _unused(described(messages, *exchange)[0].call_id, taken)
    call, result = (messages.with_call_id(messages.parts(item)[0], call_id) for item in exchange)
    parts = call, messages.with_content(result, words)
    return [messages.with_parts(item, [part]) for item, part in zip(exchange, parts, strict=True)]


def prompt_in(past: Any, present: Any, prompt: Any) -> Any:
    """The user's message in the input of a step whose turn never began. This step's own input shows where it is."""
    if isinstance(past, str) or (prompt == present and type(past) is type(present)):
        return past
    present = present if isinstance(present, dict) else getattr(present, "__dict__", {})
    if not isinstance(past, dict):
        return None
    found = [key for key, each in present.items() if each == prompt or (isinstance(each, str) and each in str(prompt))]
    return past.get(max(found, key=lambda key: len(str(present[key])))) if found else None


def untold(items: list[Item], conversation: list[Item], messages: Messages) -> list[Item]:
    """The part of a turn that the conversation does not have yet. A call that it shows as cut short comes again."""
    prompts, made, ended = [], dict[str, list[Any]](), list[tuple[str, Any]]()
    for kind, call_id, content in described(messages, *conversation):
        if kind == "prompt":
            prompts.append(content)
        elif kind == "call":
            made.setdefault(call_id, []).append(content)
        elif kind == "result" and call_id in made and not str(content).startswith(_CUT):
            ended.append((call_id, made[call_id][-1]))

    def is_told(item: Item) -> bool:
        parts = described(messages, item)
        return any(each.content in (prompts if each.kind == "prompt" else made.get(each.call_id, ())) for each in parts)

    told_until = max((at for at, item in enumerate(items) if is_told(item)), default=-1)
    rest, new_ids = [], dict[str, str | None]()
    for at, item in enumerate(items):
        kept = []
        for part in messages.parts(item):
            kind, call_id, content = messages.describe(part)
            if kind == "call":
                new_ids[call_id] = None if (call_id, content) in ended else _unused(call_id, made)
            if kind in ("call", "result"):
                if new_id := new_ids.get(call_id, call_id):
                    kept.append(part if new_id == call_id else messages.with_call_id(part, new_id))
            elif at > told_until:
                kept.append(part)
        if kept or not messages.parts(item):
            rest.append(messages.with_parts(item, kept))
    return rest


def _unused(call_id: str, taken: dict[str, Any]) -> str:
    while call_id in taken:
        call_id += "_2"
    return call_id
