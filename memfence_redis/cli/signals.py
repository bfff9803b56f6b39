"""`memfence signal`: answers a step that waits."""

from enum import StrEnum
from typing import Annotated, Any, cast, get_args

import typer

from .._operator import values, waiting
from .._operator.findings import counted
from ..errors import InvalidInput
from ..models import Trust
from . import common, output
from .common import DEFAULT_PREFIX, DEFAULT_URL, AsJson, Prefix, TaskId, Url

TrustChoice = StrEnum("TrustChoice", get_args(Trust))  # type: ignore[misc]


def register(app: typer.Typer) -> None:
    common.add(
        app,
        "Decide",
        signal,
        "signal chat:ada order A7",
        """signal chat:ada address '{"zip": "04109"}' --reply-to 9f2c41d07be35a68-3""",
    )


def signal(
    task_id: TaskId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that the step waits for.")],
    given: Annotated[str | None, typer.Argument(metavar="[VALUE]", help="JSON, or else text.")] = None,
    key: Annotated[str | None, typer.Option(help="Sending again under it does nothing.")] = None,
    reply_to: Annotated[str | None, typer.Option(metavar="EVENT", help="Only for the wait that asked this.")] = None,
    trust: Annotated[TrustChoice | None, typer.Option(help="Say untrusted if the value is outside content.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Send it even if the task or the name looks wrong.")] = False,
    url: Url = DEFAULT_URL,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Give a value to a step that waits for it, or keep it for the next one that does."""
    value, label = None if given is None else _value_of(given), cast(Trust, trust.value if trust else "trusted")
    with common.connect(url, prefix) as fence:
        sent = waiting.send(fence, task_id, name, value, key=key, trust=label, reply_to=reply_to, force=force)
        signal = f"{name} = {values.clipped(values.compact(value), 80)}"
        behind = f", behind {counted(sent.place - 1, 'earlier one')}" if sent.place and sent.place > 1 else ""
        sentences = {
            "taken": f"A waiting step took {signal}.",
            "kept": f"No step waits for {name} now. Kept {signal} for a later wait{behind}.",
            "duplicate": f"A signal {name} was already sent under this key. This one was dropped.",
        }
        output.outcome(as_json, {"task_id": task_id, "name": name, **sent._asdict()}, sentences[sent.outcome])
        if sent.outcome == "kept" and (awaited := waiting.awaited_names(fence, task_id)):
            output.note(f"The task waits for: {values.clipped(', '.join(awaited), 200)}.")


def _value_of(text: str) -> Any:
    """What starts like an object, an array or a string must be JSON: broken JSON is never sent as text."""
    try:
        value = values.parse(text, "VALUE")
        values.compact(value)  # Python's parser takes NaN, which is no JSON
    except InvalidInput:
        if text.lstrip().startswith(("{", "[", '"')):
            raise
        return text
    return value
