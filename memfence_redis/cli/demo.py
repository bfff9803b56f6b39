"""`memfence demo`."""

import contextlib
import logging
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from ..client import MemFence
from ..errors import InvalidInput
from . import common

QUESTION = "What happens when a worker's lease lapses?"


def register(app: typer.Typer) -> None:
    common.add(app, "Run", demo, "demo", "demo --chaos", 'demo "Who approves refunds?" --docs handbook --json')


def demo(
    question: Annotated[str, typer.Argument(help="What to ask of the documents.")] = QUESTION,
    docs: Annotated[Path | None, typer.Option(help="A folder of text and Markdown; by default, our manual.")] = None,
    out: Annotated[Path, typer.Option(help="The folder that gets the report.")] = Path("reports"),
    chaos: Annotated[bool, typer.Option("--chaos", help="Kill and suspend workers in the middle of steps.")] = False,
    ui: Annotated[bool, typer.Option("--ui", help="Serve the web page too, until Ctrl-C.")] = False,
    llm_url: Annotated[
        str | None,
        typer.Option(envvar="MEMFENCE_LLM_URL", help="An OpenAI-compatible endpoint. Its key is OPENAI_API_KEY."),
    ] = None,
    model: Annotated[str | None, typer.Option(envvar="MEMFENCE_LLM_MODEL", help="The model to ask there.")] = None,
    gate: Annotated[bool, typer.Option(help="With the embed extra, withhold an answer whose ΔS is too high.")] = True,
    url: common.OptionalUrl = None,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
    as_json: common.AsJson = False,
) -> None:
    """Answer a question from documents, with a worker process for each role of the example pipeline."""
    from ..workers.demo import inputs, runner
    from .demo_view import View

    common.configure_logging(logging.ERROR)  # the workers' notes are shown instead
    if not question.strip():
        raise InvalidInput("The question is empty.", "Ask something, in quotes.")
    if chaos and not hasattr(signal, "SIGSTOP"):
        raise InvalidInput("--chaos needs SIGSTOP, which this system lacks.", "Run it on Linux, macOS or WSL.")
    inputs.use_model(llm_url, model)
    folder, reports = inputs.documents_folder(docs), inputs.writable_folder(out)
    request = {"question": question, "docs": str(folder), "out": str(reports), "model": model, "gate": gate}

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    view = View(folder, quiet=as_json)
    with contextlib.ExitStack() as stack:
        stack.callback(view.show_notes)  # they may say why a run failed
        fence, server = stack.enter_context(runner.connected(url, prefix, common.connect))
        page = _serve_page(stack, fence) if ui else None
        run = stack.enter_context(runner.submitted(fence, request))
        view.opening(question, server, run.task_id, page)
        outcome = {"server": server, "ui": page, **runner.follow(fence, run, chaos, view.event, view.note)}
        if as_json:
            common.print_json(outcome)
        view.closing(outcome, chaos)
        view.show_notes()
        if not docs:
            view.suggest(chaos, folder / "tutorial.md")
        if page:
            with contextlib.suppress(KeyboardInterrupt):
                view.staying(page)
                while True:
                    time.sleep(3600)
    if not outcome["verification"].ok:
        raise typer.Exit(1)


def _serve_page(stack: contextlib.ExitStack, fence: MemFence) -> str:
    with common.needs_extra("ui"):
        from ..ui import serve

        return stack.enter_context(serve(fence, port=0))
