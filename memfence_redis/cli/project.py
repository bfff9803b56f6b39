"""Commands about an app's code, which need no Redis: `init` and `policy`."""

import contextlib
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from .._operator.policy import policy_note
from ..errors import MemFenceError
from . import common, output
from .common import DEFAULT_PREFIX, AppTarget, AsJson, UnusedPrefix, UnusedUrl

_EXAMPLE_APP = "workers.pipeline:app"
_VERDICTS = {
    "may": ("may call", "green"),
    "depends": ("by arguments", "cyan"),
    "must_ask": ("must ask", "yellow"),
    "never": ("must never", "red"),
}
_LIMITS = {
    "attempts": "{:,} attempts",
    "timeout": "{:g} s each",
    "rate": "{:g} a second",
    "concurrency": "{:,} at once",
    "group_rate": "{:g} a second for each group",
    "group_concurrency": "{:,} at once for each group",
    "shared": "shares the limit {}",
    "max_chain": "{:,} revisions between bridges",
    "echo_guard": "echo guard",
}


def register(app: typer.Typer) -> None:
    common.add(app, "Run", init, "init my-agents")
    common.add(app, "Look", policy, "policy agents:app", "policy agents:app --json")


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    url: UnusedUrl = None,
    prefix: UnusedPrefix = DEFAULT_PREFIX,
    as_json: AsJson = False,
) -> None:
    """Copy the example workers into DIR/workers, as a starting point."""
    target = folder / "workers"
    try:
        if target.exists():
            raise MemFenceError(f"{target} already exists.", "Nothing was copied. Choose another folder.")
        source = import_module("memfence_redis.workers").__path__[0]
        left_out = shutil.ignore_patterns("__pycache__", "demo")  # the demo uses private modules
        # Contents only: an installed package's files may be read-only.
        shutil.copytree(source, target, ignore=left_out, copy_function=shutil.copyfile)
    except OSError as error:
        raise MemFenceError(f"Cannot write {target}: {error.strerror or error}.", "Choose another folder.") from None
    files = sorted(str(path) for path in target.rglob("*") if path.is_file())
    output.outcome(as_json, {"files": files, "app": _EXAMPLE_APP}, f"Copied {len(files)} files to {target}. Next:")
    if not as_json:
        for line in (
            f"cd {shlex.quote(str(folder))}",
            f"memfence policy {_EXAMPLE_APP}",
            f"memfence worker {_EXAMPLE_APP}",
        ):
            output.say("  ", output.text(line, "cyan"))


def policy(
    target: AppTarget, url: UnusedUrl = None, prefix: UnusedPrefix = DEFAULT_PREFIX, as_json: AsJson = False
) -> None:
    """Print, from the code, what each role may do, must ask about and must never do."""
    with contextlib.redirect_stdout(sys.stderr):  # what the module prints is no part of the note
        note = policy_note(common.import_app(target))
    if as_json:
        return common.print_json(note)
    for role in note["roles"]:
        _print_role(role)
    if note["tools"]:
        output.table(
            ("tool", "time-out", "returns", "when in doubt"),
            (
                (tool["name"], f"{tool['timeout']:g} s" if tool["timeout"] else "none", tool["returns"], _doubt(tool))
                for tool in note["tools"]
            ),
        )
        output.say()
    output.say(output.text("These are the tools that exist once the app is imported.", "dim"))
    return output.say(output.text("A plain function run as an effect has the default rules.", "dim"))


def _print_role(role: dict[str, Any]) -> None:
    def line(label: str, value: str, style: str = "dim") -> None:
        output.say(output.text(f"  {label:<14}", style), value)

    output.say(output.text(role["name"], "bold"))
    shared = f" (with {', '.join(role['shared_with'])})" if role["shared_with"] else ""
    line("writes", (role["writes"] or "nothing") + shared)
    line("reads", "every namespace" if role["reads"] is None else ", ".join(role["reads"]) or "no other namespace")
    limits = role["limits"] | {"shared": " and ".join(role["limits"]["shared"])}
    line("limits", ", ".join(_LIMITS[name].format(value) for name, value in limits.items() if value))
    for verdict, (label, colour) in _VERDICTS.items():
        for call in role[verdict]:
            line(label, call["tool"] + (f": {call['when']}" if call["when"] else ""), colour)
    output.say()


def _doubt(tool: dict[str, Any]) -> str:
    return (
        "runs again" if tool["idempotent"] else "its reconciler is asked" if tool["reconciles"] else "a person decides"
    )
