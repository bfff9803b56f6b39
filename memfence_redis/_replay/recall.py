"""A step's way to a model: a prompt from the memory its role may read, and measures of how far that has drifted."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

from .._redis.requests import Abandoned, Invoke, Op
from .._util import checks
from ..errors import GuardTripped, InvalidInput
from ..models import Entry
from ..prompt import Prompt
from ..prompt._values import listed
from .claim import Rules
from .running import RunningStep

if TYPE_CHECKING:
    from ..diagnostics import Drift, Embed, Thresholds


class PromptOptions(TypedDict, total=False):
    developer: str
    history: Iterable[Any]
    datamark: bool
    budget: int | None
    measure: Callable[[str], int]
    user_facing: bool
    stable: bool
    reorder: bool


def prompt(
    step: RunningStep,
    system: str,
    user: str,
    memory: Iterable[str | Entry] | None,
    notes: Iterable[Any],
    tools: Iterable[Any],
    clamp: bool,
    options: PromptOptions,
) -> Op[Prompt]:
    rules, recalled = step.claim.rules, []
    for source in listed((rules.reads or ()) if memory is None else memory, "memory"):
        source = checks.exact(source)
        entry = source if isinstance(source, Entry) else (yield from step.reads.read(_name(rules, source)))
        recalled.append((yield from step.reads.unfold(entry)))
    recalled, tools = [*recalled, *listed(notes, "notes")], listed(tools, "tools")
    for item in (*recalled, *tools):
        if isinstance(item, Entry):
            step.reads.require_allowed(item.mem_ns)
    if clamp:
        options["stable"] = True
    built = Prompt(system=system, user=user, memory=recalled, tools=tools, **options)
    step.taint.add(built._label)
    if clamp:
        reply = yield from step.journal.checkpoints.pin(layout=built.layout_hash)
        if reply["layout"] != built.layout_hash:
            raise GuardTripped(
                f"Variance clamp: this prompt's layout is not the one that {rules.name} first used in the task.",
                "Keep datamark= and reorder= the same throughout a task, or try the new layout in a new task.",
                guard="variance_clamp",
            )
    return built


def _name(rules: Rules, source: Any) -> str:
    """Text taken for a name would read an empty namespace, and vanish from the prompt without a word."""
    tip = "Pass texts and JSON values as notes=. For a namespace with a space in its name, pass what read() returns."
    if not isinstance(source, str):
        raise InvalidInput(f"memory= takes namespace names and entries, not {type(source).__name__}.", tip)
    if source.split() != [source] and source not in (rules.reads or ()):
        raise InvalidInput("memory= was given a text that does not look like a namespace's name.", tip)
    return source


def drift(
    step: RunningStep,
    question: str,
    retrieved: str | Iterable[str],
    anchor: str | None,
    embed: Embed | None,
    thresholds: Thresholds | None,
    gate: bool,
) -> Op[Drift]:
    from ..diagnostics import lambda_trend, measure_drift

    measure = partial(measure_drift, question, retrieved, anchor, embed=embed, thresholds=thresholds)
    try:
        found: Drift = (yield Invoke(measure, inline=embed is None)).result()
    except Abandoned as abandoned:  # an embedding that runs on does no harm
        raise abandoned.cause from None
    if found.worst is not None:
        step.drift.append(found.worst)
        trend = lambda_trend(step.drift)
        step.measures |= {
            "ΔS_question": found.to_question,
            "ΔS_anchor": found.to_anchor,
            "λ_state": trend and trend.value,
        }
    if gate:
        found.enforce()
    return found
