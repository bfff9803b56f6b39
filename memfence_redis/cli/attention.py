"""`memfence attention`, `pause` and `resume`: what waits for a person, and making a role wait."""

import re
import shlex
from enum import StrEnum
from itertools import takewhile
from typing import Annotated, cast, get_args

import typer

from .._operator import attention as needing
from .._operator import causes, pauses
from .._operator.asking import ask
from .._operator.conflicts import conflicting_calls
from .._operator.findings import Finding, about_effect, answer_command, command, counted
from .._operator.listings import Paging
from .._operator.values import clipped
from ..client import MemFence
from ..models import AttentionKind
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Limit, Page, Prefix, Url

KindChoice = StrEnum("KindChoice", get_args(AttentionKind))  # type: ignore[misc]
Role = Annotated[str, typer.Argument(metavar="ROLE", help="The role's name.")]


def register(app: typer.Typer) -> None:
    common.add(app, "Decide", attention, "attention", "attention --kind dead_letter --json")
    common.add(app, "Decide", pause, "pause filer")
    common.add(app, "Decide", resume, "resume filer")


def attention(
    kind: Annotated[KindChoice | None, typer.Option(help="Only these. Dead letters then come one by one.")] = None,
    limit: Limit = 20,
    page: Page = 1,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Count and list all that needs a person, newest first, with dead letters grouped by role and cause."""
    paging, is_grouped = Paging(limit, page), not (kind or as_json)
    kinds = [cast(AttentionKind, kind.value)] if kind else [*needing.NOUNS]
    with common.connect(url, prefix) as fence:
        needs = needing.needs(fence, fence.queues())
        found, more = needing.items(fence, paging, [one for one in kinds if one != "dead_letter" or not is_grouped])
        groups, more_groups = paging.take(causes.causes(fence) if is_grouped else ())
        findings = [] if as_json else [*map(_about_cause, groups), *(_about_item(fence, item) for item in found)]
    if as_json:
        common.print_json({**needs._asdict(), "items": [item.about for item in found]})
    else:
        counts = [counted(count, needing.NOUNS[name]) for name, count in needs.counts.items() if count]
        output.say(output.text(", ".join(counts) + "." if counts else "Nothing needs a decision.", "bold"))
        for finding in findings:
            output.finding(finding)
        output.held_up(needs)
    output.next_page(more or more_groups, page)


def _about_cause(cause: causes.Cause) -> Finding:
    text = f"{counted(len(cause.letters), 'dead letter')} of {cause.role}: {cause.text}"
    # What only stands for the error's text, or is printed as an escape, would not match when it is pasted.
    error = "".join(takewhile(str.isprintable, re.split("…|<encrypted>", cause.text)[0])).rstrip()
    chosen = shlex.join(["--all", "--role", cause.role, *([f"--error={error}"] if error else [])])
    commands = command("show", cause.letters[0].task_id), f"memfence retry {chosen}", f"memfence cancel {chosen}"
    return Finding("dead", True, text, commands)


def _about_item(fence: MemFence, item: needing.Item) -> Finding:
    about, effect, wait = item
    if effect and (finding := about_effect(effect, ask(fence, conflicting_calls, effect))):
        return finding
    task_id = about.task_id or ""
    advice = answer_command(task_id, wait.name, wait.question_id) if wait else command("show", task_id)
    return Finding(about.kind, True, f"In task {task_id}: {clipped(about.summary, 400)}", (advice,))


def pause(
    role: Role,
    force: Annotated[bool, typer.Option("--force", help="Even a role that has not been seen yet.")] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Let no step of a role begin until it is resumed. Those that are running finish."""
    with common.connect(url, prefix) as fence:
        changed, said = pauses.set_paused(fence, role, True, force=force)
    output.outcome(as_json, {"role": role, "paused": True, "changed": changed}, said)


def resume(role: Role, url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: AsJson = False) -> None:
    """Let a paused role's steps begin again."""
    with common.connect(url, prefix) as fence:
        changed, said = pauses.set_paused(fence, role, False)
    output.outcome(as_json, {"role": role, "paused": False, "changed": changed}, said)
