"""What every command shares: its options, its client, and safe output."""

import contextlib
import json
import logging
import os
import sys
import traceback
import unicodedata
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import structlog
import typer
from pydantic import BaseModel
from typer.core import TyperCommand

from .._embedded.folder import holds_store
from .._operator.values import compact
from .._util.text import decode, read_text
from ..app import App
from ..client import MemFence
from ..errors import ConfigError, InvalidInput, MemFenceError
from ..models import RunState

DEFAULT_URL = "redis://127.0.0.1:6379/0"
DEFAULT_PREFIX = "memfence"
STORE_FOLDER = ".memfence"

Url = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="MEMFENCE_URL", help=f"The Redis to use; without one, ./{STORE_FOLDER} or {DEFAULT_URL}."
    ),
]
OptionalUrl = Annotated[
    str | None,
    typer.Option("--url", envvar="MEMFENCE_URL", help="The Redis to use; without one, a private server."),
]
Prefix = Annotated[str, typer.Option("--prefix", envvar="MEMFENCE_PREFIX", help="What every key starts with.")]
# For commands that need no Redis, so that a script can add them to any command.
UnusedUrl = Annotated[str | None, typer.Option("--url", hidden=True)]
UnusedPrefix = Annotated[str, typer.Option("--prefix", hidden=True)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AppTarget = Annotated[str, typer.Argument(metavar="MODULE:APP", help="The App, imported from the current folder.")]
TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
Namespace = Annotated[str, typer.Argument(metavar="NAMESPACE", help="One of its namespaces.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="Rows on a page.")]
Page = Annotated[int, typer.Option("--page", min=1, max=10**9, help="Which page.")]
State = StrEnum("State", get_args(RunState))  # type: ignore[misc]  # typer takes its choices from an enum
InState = Annotated[State | None, typer.Option("--state", case_sensitive=False, help="Only runs in this state.")]

_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_TYPE_WORDS = {"str": "TEXT", "int": "INTEGER", "float": "NUMBER"}


class _PlainCommand(TyperCommand):
    """Keeps Python's types and pydantic's wording, which newer typers print, out of help and errors."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        parameter: Any
        for parameter in self.get_params(ctx):
            if typers_label := getattr(parameter, "display_type_rich", None):  # without it, typer's labels stand
                parameter.display_type_rich = partial(_value_label, parameter, typers_label)
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            error.message = error.message.removeprefix("Value error, ")
            raise


def _value_label(parameter: Any, typers_label: Callable[..., str | None], *args: Any, **named: Any) -> str | None:
    if parameter.param_type_name == "argument" or parameter.is_flag:
        return None
    label = typers_label(*args, **named) or ""
    name = label.strip("<>.").removeprefix("list[").removesuffix("]").removesuffix(" range")
    return str(parameter.metavar or (name if "|" in name else _TYPE_WORDS.get(name, name.upper())))


def add(app: typer.Typer, group: str, command: Callable[..., None], *examples: str) -> None:
    """Registers a command under a heading, with examples at the end of its help."""
    epilog = "\n\n".join(["Examples:", *(f"memfence {example}" for example in examples)])
    app.command(cls=_PlainCommand, rich_help_panel=group, epilog=epilog)(command)


class MissingExtra(ConfigError):
    """Told apart for a command that can do without it."""


@contextlib.contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"This needs the {name} extra ({error}).", f'In memfence\'s checkout, run: pip install ".[{name}]"'
        ) from None


def run_state(chosen: State | None) -> RunState | None:
    return cast(RunState, chosen.value) if chosen else None


def connect(url: str | None, prefix: str, **options: Any) -> MemFence:
    """Without a URL: this folder's store, if it has one, and else the Redis on this machine.

    Secrets come from the environment only, since anyone can read a command line.
    """
    secrets = [os.environ.get("MEMFENCE_SECRET", ""), *os.environ.get("MEMFENCE_OLD_SECRETS", "").split(",")]
    secret = [value for value in secrets if value] if secrets[0] else None
    options = {"encrypt": _is_set("MEMFENCE_ENCRYPT")} | options
    if url is None and holds_store(STORE_FOLDER):
        return MemFence.embedded(STORE_FOLDER, prefix=prefix, secret=secret, **options)
    return MemFence.from_url(DEFAULT_URL if url is None else url, prefix=prefix, secret=secret, **options)


def _is_set(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    if value not in ("", "0", "false", "no", "1", "true", "yes"):
        raise InvalidInput(f"{variable} is {value[:20]!r}.", "Set it to 1 or 0.")
    return value in ("1", "true", "yes")


def plain(text: object, *, lines: bool = False) -> str:
    """The text with its control characters escaped, so that a terminal shows them.

    With `lines`, line breaks and tabs stay.
    """
    if (whole := str(text)).isprintable():
        return whole
    return "".join(
        character
        if (lines and character in "\n\t")
        or not (character in _REORDERING or unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp"))
        else ascii(character)[1:-1]
        for character in whole
    )


def print_json(value: Any) -> None:
    """One line, exact whatever the size of its integers, with no control characters in it."""
    text = compact(_dumped(value))
    safe = text if text.isprintable() else "".join(c if plain(c) == c else json.dumps(c)[1:-1] for c in text)
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{safe}\n".encode())
    sys.stdout.buffer.flush()


def _dumped(value: Any) -> Any:
    if isinstance(value, BaseModel | dict):
        return {name: _dumped(item) for name, item in dict(value).items()}
    return [_dumped(item) for item in value] if isinstance(value, list | tuple) else value


def read_input(path: str) -> tuple[str, str]:
    """A file's text and its name for messages. "-" is standard input."""
    if path == "-":
        return decode(sys.stdin.buffer.read(), "Standard input"), "Standard input"
    return read_text(path), path


def import_object(target: str) -> Any:
    """MODULE:NAME, from the current folder."""
    module_name, _, name = target.partition(":")
    if not module_name or not name or module_name.startswith("."):
        raise InvalidInput(f"{target!r} is not MODULE:NAME.", "Write it like agents:app.")
    module_name = module_name.removesuffix(".py").replace("/", ".")
    sys.path.insert(0, str(Path.cwd()))
    try:
        __import__(module_name)  # unlike import_module, it leaves importlib out of a traceback
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            tip = "Run this from the folder that holds it."
            raise InvalidInput(f"There is no module {module_name!r}.", tip) from None
        if isinstance(error, MemFenceError):
            raise
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        raise typer.Exit(1) from None
    module = sys.modules[module_name]
    if not hasattr(module, name):
        raise InvalidInput(f"{module_name} has no {name!r}.", "Name one of its variables after the colon.")
    return getattr(module, name)


def import_app(target: str) -> App:
    app = import_object(target)
    if not isinstance(app, App):
        raise InvalidInput(f"{target} is a {type(app).__name__}, not an App.", "Name the variable that holds App().")
    return app


def configure_logging(level: int = logging.WARNING, *, as_json: bool = False) -> None:
    """Logs go to standard error, so that results can be piped."""
    renderer: Any = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.processors.KeyValueRenderer(key_order=["timestamp", "level", "event"])
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
