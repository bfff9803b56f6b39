"""Gathers the commands, and turns errors into one line and an exit code."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from ..errors import InvalidInput, MemFenceError
from . import common

# Each module has `register(app)`, and imports what is heavy only inside its commands.
_MODULES = (
    "demo",
    "dev",
    "worker",
    "mcp",
    "show",
    "tasks",
    "revisions",
    "history",
    "attention",
    "effects",
    "runs",
    "stopping",
    "signals",
    "schedules",
    "memory",
    "exports",
    "project",
    "check",
    "doctor",
    "migrate",
    "load",
    "ui",
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(version("memfence-redis"))
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def build() -> typer.Typer:
    app = typer.Typer(
        help="Fenced memory, deduplicated effects and atomic steps for multi-agent workers, on Redis.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for name in _MODULES:
        import_module(f"{__package__}.{name}").register(app)
    return app


def run() -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # on Windows, a pipe's code page lacks most characters
            stream.reconfigure(errors="backslashreplace")
    common.configure_logging()
    try:
        build()(prog_name="memfence")
    except MemFenceError as error:
        print(f"memfence: {common.plain(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
