"""Commands that write or check memory: `write`, `verify`, `rebuild` and `prune`."""

import sys
from collections import Counter
from typing import Annotated

import typer

from .._operator import integrity
from .._operator.findings import CHECK_SECRET, command, counted
from .._operator.integrity import OTHER_SECRET, verdict_of
from .._operator.lookups import require_namespace
from .._util.text import json_values
from ..errors import InvalidInput, MemFenceError
from ..models import Verification
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Namespace, Prefix, TaskId, Url

_WRITE_TIP = "Give one envelope, an array of them, or one on each line. Nothing was written."


def register(app: typer.Typer) -> None:
    common.add(app, "Run", write, "write envelope.json", "write - < envelopes.jsonl")
    common.add(app, "Maintain", verify, "verify user:42", "verify user:42 --heads kept.json", "verify --all --json")
    common.add(app, "Maintain", rebuild, "rebuild user:42 plan")
    common.add(app, "Maintain", prune, "prune user:42 chat --keep 100")


def write(
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="JSON or JSON Lines; - is standard input.")] = "-",
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: Annotated[bool, typer.Option("--json", help="The replies are JSON in any case.")] = False,
) -> None:
    """Commit envelopes in order, and print one JSON reply for each. Exits 1 if any was refused."""
    if file == "-" and sys.stdin.isatty():
        output.note("Reading envelopes from the terminal. Ctrl-D ends them.")
    text, name = common.read_input(file)
    values = [value for _, value in json_values(text, name, _WRITE_TIP)]
    envelopes = [one for value in values for one in (value if isinstance(value, list) else [value])]
    if not envelopes:
        raise InvalidInput(f"{name} holds no envelope.", _WRITE_TIP)
    for number, envelope in enumerate(envelopes, 1):
        if not isinstance(envelope, dict):
            raise InvalidInput(f"{name}: item {number} is not a JSON object.", _WRITE_TIP)
    refused = 0
    with common.connect(url, prefix) as fence:
        for number, envelope in enumerate(envelopes, 1):
            try:
                reply = fence.apply(envelope)
            except MemFenceError:
                if len(envelopes) > 1:
                    output.note(f"memfence: Stopped at envelope {number} of {len(envelopes)}.")
                raise
            refused += not reply["ok"]
            common.print_json(reply)
    raise typer.Exit(1 if refused else 0)


def verify(
    task_ids: Annotated[list[str] | None, typer.Argument(metavar="[TASK]...", help="The tasks' ids.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every task in the store.")] = False,
    heads: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Saved output of `show --json` or `log --json`, to detect a rollback."),
    ] = None,
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Walk a task's chains and say what was changed, lost or forged. Exits 1 if anything was."""
    if everything == bool(task_ids):
        raise InvalidInput("Say what to verify.", "Name tasks, or give --all.")
    saved = {} if heads is None else integrity.saved_heads(*common.read_input(heads), task_ids or ())
    verdicts: Counter[str] = Counter()
    with common.connect(url, prefix) as fence:
        for found in integrity.verify(fence, task_ids, saved) if task_ids else integrity.verify_all(fence, saved):
            verdicts[verdict_of(found)] += 1
            if as_json:
                common.print_json(found)
            elif task_ids or not found.ok:
                _print_verification(found)
    if everything and not as_json:
        others = f", {verdicts[OTHER_SECRET]:,} {OTHER_SECRET}" if verdicts[OTHER_SECRET] else ""
        output.say(f"Verified {counted(verdicts.total(), 'task')}: {verdicts['damaged']:,} damaged{others}.")
    raise typer.Exit(0 if verdicts.total() == verdicts["intact"] else 1)


def _print_verification(found: Verification) -> None:
    if verdict_of(found) == OTHER_SECRET:
        output.say(f"Task {found.task_id} is ", output.text(OTHER_SECRET, "bold yellow"), f". {CHECK_SECRET}")
        return
    verdict = output.text(verdict_of(found), "green" if found.ok else "bold red")
    walked = f"{counted(found.entries, 'revision')} in {counted(found.namespaces, 'namespace')}"
    output.say(f"Task {found.task_id} is ", verdict, f": {walked}.")
    if found.problems:
        output.table(("namespace", "rev", "kind", "what"), (tuple(dict(one).values()) for one in found.problems))
    for mem_ns in integrity.rebuildable(found):
        output.say("To restore the head from its log: ", output.text(command("rebuild", found.task_id, mem_ns), "cyan"))


def rebuild(
    task_id: TaskId, mem_ns: Namespace, url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: AsJson = False
) -> None:
    """Restore a head that disagrees with its log, if the log verifies."""
    with common.connect(url, prefix) as fence:
        head, lost = integrity.rebuild(fence, task_id, mem_ns)
    said, given_up = f"The head of {mem_ns} is revision {head.mem_rev}, as in its log.", None
    if lost:
        first, last = lost[0], lost[-1]
        given_up = {"from": first, "to": last}
        which = f"revision {first}" if first == last else f"revisions {first} to {last}"
        said += f" Gave up {which}, which the log no longer holds."
    output.outcome(as_json, dict(head) | {"given_up": given_up}, said)


def prune(
    task_id: TaskId,
    mem_ns: Namespace,
    keep: Annotated[int, typer.Option(min=1, help="How many of the last revisions stay.")],
    url: Url = None,
    prefix: Prefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Remove a namespace's old revisions, leaving the rest verifiable."""
    with common.connect(url, prefix) as fence:
        require_namespace(fence, task_id, mem_ns)
        removed = fence.prune(task_id, mem_ns, keep=keep)
    said = f"Removed {counted(removed, 'revision')} of {mem_ns}."
    output.outcome(as_json, {"task_id": task_id, "mem_ns": mem_ns, "removed": removed}, said)
