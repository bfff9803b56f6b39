"""`memfence questions` and `memfence signal`: what steps ask, and answering them."""

from enum import StrEnum
from typing import Annotated, cast, get_args

import typer

from .._operator import attention, search, values, waiting
from .._operator.findings import PLACEHOLDER, answer_command
from .._operator.listings import Paging
from ..errors import InvalidInput
from ..models import Trust
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Limit, Page, Prefix, TaskId, Url

TrustChoice = StrEnum("TrustChoice", get_args(Trust))  # type: ignore[misc]


def register(app: typer.Typer) -> None:
    common.add(app, "Decide", questions, "questions", "questions --json")
    common.add(
        app,
        "Decide",
        signal,
        "signal chat:ada order A7",
        """signal chat:ada address '{"zip": "04109"}' --reply-to 9f2c41d07be35a68-3""",
    )


def questions(
    limit: Limit = 20,
    page: Page = 1,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """List the open questions of all tasks, each with the command that answers it."""
    with common.connect(url, prefix) as fence:
        items, more = attention.items(fence, Paging(limit, page), ["question"])
    found = [(item.about.task_id or "", item.wait) for item in items if item.wait]
    if as_json:
        common.print_json([{"task_id": task_id, **wait._asdict()} for task_id, wait in found])
    elif not found:
        output.no_rows("No open questions.", page)
    for task_id, wait in () if as_json else found:
        limit_text = f", times out {output.ago(wait.until)}" if wait.until else ""
        output.say(output.text(task_id, "bold"), f"  {wait.role}, in step {wait.step_id}{limit_text}")
        output.say("  ", values.to_judge(wait.question))
        output.say("  ", output.text(answer_command(task_id, wait.name, wait.question_id), "cyan"))
    output.next_page(more, page)


def signal(
    task_id: TaskId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that the step waits for.")],
    given: Annotated[
        str | None, typer.Argument(metavar="[VALUE]", help="JSON, or else text: 7 is a number, and 007 is text.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="Sending again under it does nothing.")] = None,
    reply_to: Annotated[str | None, typer.Option(metavar="EVENT", help="Only for the wait that asked this.")] = None,
    trust: Annotated[TrustChoice | None, typer.Option(help="Say untrusted if the value is outside content.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Send it even if the task or the name looks wrong.")] = False,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Give a value to a step that waits for it, or keep it for the next one that does."""
    if given == PLACEHOLDER:  # a suggested command was pasted as it stood, and a signal cannot be taken back
        tip = f"""Put your answer in its place. To send that very word, write '"{PLACEHOLDER}"'."""
        raise InvalidInput(f"{PLACEHOLDER} only stands for your answer, so nothing was sent.", tip)
    value = None if given is None else waiting.value_of(given, "VALUE")
    label = cast(Trust, trust.value if trust else "trusted")
    with common.connect(url, prefix) as fence:
        task_id = task_id if force else search.task_meant(fence, task_id)
        if reply_to or waiting.asks_a_question(fence, task_id, name):
            waiting.require_an_answer(given)
        sent = waiting.send(fence, task_id, name, value, key=key, trust=label, reply_to=reply_to, force=force)
        said = waiting.story_of(sent, name, value)
        output.outcome(as_json, {"task_id": task_id, "name": name, **sent._asdict()}, said)
        if sent.outcome == "kept" and (awaited := waiting.awaited_names(fence, task_id)):
            output.note(f"The task waits for: {values.clipped(', '.join(awaited), 200)}.")
