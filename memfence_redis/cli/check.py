"""`memfence check` and `memfence calibrate`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InvalidInput
from . import common

if TYPE_CHECKING:
    from ..diagnostics import Embed
    from ..diagnostics._check.targets import Scorecard

EXAMPLE = "memfence_redis.workers.pipeline:app"

Embedder = Annotated[
    str | None,
    typer.Option(
        "--embed",
        help="MODULE:FUNCTION, a hub model or a model's folder; or none. By default, the embed extra's model.",
    ),
]


def register(app: typer.Typer) -> None:
    common.add(app, "Maintain", check, "check questions.jsonl --docs handbook", "check squad.json --app agents:app")
    common.add(app, "Maintain", calibrate, "calibrate pairs.jsonl", "calibrate pairs.jsonl --embed agents:embed")


def check(
    file: Annotated[Path, typer.Argument(help="Questions, as JSON Lines or in SQuAD's format.")],
    app: Annotated[
        str, typer.Option(metavar="MODULE:APP", help="Your App. Its tools really run.", show_default="the example")
    ] = EXAMPLE,
    role: Annotated[str, typer.Option(help="The role that takes a question.")] = "planner",
    docs: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="The documents. By default, the file's contexts.")
    ] = None,
    extra: Annotated[str, typer.Option("--input", metavar="JSON", help="More fields for the role's input.")] = "{}",
    embed: Embedder = None,
    pass_at: Annotated[float, typer.Option(min=0, max=2, help="The target for ΔS.")] = 0.45,
    limit: Annotated[int | None, typer.Option(min=1, help="Ask only this many questions, evenly spread.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Questions asked at once.")] = 4,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for one run.")] = 120,
    url: common.OptionalUrl = None,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
    as_json: common.AsJson = False,
) -> None:
    """Ask a pipeline each question seven times, and judge five targets. Exits with 1 if a target or a run fails."""
    from rich.console import Console
    from rich.progress import track

    from ..diagnostics import read_questions
    from ..diagnostics._check import inputs
    from ..diagnostics._check.targets import judge
    from ..diagnostics._check.trials import Examiner

    questions, fields = read_questions(file), _fields(extra)
    if app == EXAMPLE:
        fields = inputs.example_fields(questions, file, docs) | fields
    asked = inputs.evenly_spread(questions, limit)
    pipeline, embedder = common.import_app(app), _embedder(embed)
    console = Console(stderr=True)
    bar = partial(
        track, description="Asking", total=len(asked), console=console, transient=True, disable=not console.is_terminal
    )
    with Examiner(pipeline, role, fields, questions, docs, timeout, url, prefix, common.connect) as examiner:
        card = judge(examiner.ask_all(asked, concurrency, bar), embedder, pass_at, _why_no_embedder(embed))
    if as_json:
        common.print_json(asdict(card))
    else:
        for line in _lines(card):
            print(common.plain(line))
    raise typer.Exit(0 if card.ok else 1)


def _lines(card: "Scorecard") -> Iterator[str]:
    yield f"{card.questions} questions, {card.runs} runs, {card.failed_runs} of them without a result."
    yield from (f"  {failure}" for failure in card.failures)
    for target in card.targets:
        yield f"{target.verdict.upper():<13}{target.goal}: {target.detail}"
        if target.verdict == "fail":
            yield from (f"{'':<15}{line}" for line in (*target.examples, target.tip))
    if card.answer_in_first_three is not None:
        yield f"The first three citations hold the gold answer for {card.answer_in_first_three:.1%} of questions."


def calibrate(
    file: Annotated[Path, typer.Argument(help="Labelled pairs as JSON Lines, or a file in SQuAD's format.")],
    embed: Embedder = None,
    tolerance: Annotated[float, typer.Option(help="The share of each kind of pair that may be misjudged.")] = 0.01,
    url: common.UnusedUrl = None,
    prefix: common.UnusedPrefix = common.DEFAULT_PREFIX,
    as_json: common.AsJson = False,
) -> None:
    """Find ΔS thresholds for your own texts and embedding model."""
    from .. import diagnostics

    pairs, embedder = diagnostics.read_pairs(file), _embedder(embed)
    if embedder is None:
        raise InvalidInput(
            f"There is no embedding model to calibrate: {_why_no_embedder(embed)}.", "Name one with --embed."
        )
    found = diagnostics.calibrate(pairs, embed=embedder, tolerance=tolerance)
    counts = {"relevant": len(found.relevant), "unrelated": len(found.unrelated)}
    shares = {"default": found.shares(diagnostics.Thresholds()), "calibrated": found.shares()}
    if as_json:
        return common.print_json({**asdict(found.thresholds), "pairs": counts, "shares": shares})
    print(f"{found.thresholds}\n\n{'thresholds':<12}{'pairs':>16}{'pass':>8}{'warn':>8}{'stop':>8}")
    for name, kinds in shares.items():
        for kind, verdicts in kinds.items():
            cells = "".join(f"{share:>8.1%}" for share in verdicts.values())
            print(f"{name:<12}{f'{counts[kind]} {kind}':>16}{cells}")
    print("\nThe shares are of the pairs it was calibrated on. Expect a few more mistakes on others.")
    return None


def _embedder(name: str | None) -> "Embed | None":
    from ..diagnostics import OnnxEmbedder

    if name == "none" or (name is None and not OnnxEmbedder.installed()):
        return None
    if name is None:
        return OnnxEmbedder()
    if ":" not in name or Path(name).is_dir():
        return OnnxEmbedder(name)
    function: Embed = common.import_object(name)
    if not callable(function):
        raise InvalidInput(f"{name} is not a function.", "Name one that turns a list of texts into vectors.")
    return function


def _why_no_embedder(name: str | None) -> str:
    return "--embed is none" if name else "the `embed` extra is not installed, and there is no --embed"


def _fields(text: str) -> dict[str, Any]:
    tip = 'Write it like --input \'{"model": "small"}\'.'
    try:
        fields = json.loads(text)
    except ValueError as error:
        raise InvalidInput(f"--input is not JSON: {error}.", tip) from None
    if not isinstance(fields, dict):
        raise InvalidInput("--input is not a JSON object.", tip)
    return fields
