"""What `memfence demo` shows. Every text goes through `_text`, so none is taken for markup or a control code."""

import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from .._operator.findings import counted
from ..workers.demo.processes import Event
from .common import plain

_WIDEST = 110
_MOST_NAMED = 5
_COLOURS = {"planner": "magenta", "retriever": "cyan", "bridge": "blue", "solver": "green", "tool_report": "yellow"}
_DEEDS = {
    "planner": "planned the searches",
    "retriever": "ran a search",
    "bridge": "merged the results",
    "solver": "answered",
    "tool_report": "delivered the report",
}
_SETBACKS = {
    "lost": "its lease had lapsed, so nothing it did landed",
    "retry": "failed, and will be tried again",
    "postponed": "was asked to wait, and will be tried again",
    "dead": "failed for good",
}


def _text(*parts: object | tuple[object, str]) -> Text:
    styled = (part if isinstance(part, tuple) else (part, "") for part in parts)
    return Text.assemble(*((plain(content), style) for content, style in styled))


class View:
    """Notes are kept for the end, and go to standard error. When `quiet`, it shows only those."""

    def __init__(self, docs: Path, quiet: bool) -> None:
        self._docs = docs
        self._console = Console(quiet=quiet)
        self._console.width = min(self._console.width, _WIDEST)
        self._notes: list[str] = []
        self._skipped: dict[str, set[str]] = {}
        self._struck: set[int] = set()
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")  # a document may hold what the terminal cannot show

    def opening(self, question: str, server: str, task_id: str, page: str | None) -> None:
        self._field("Question", (question, "bold"))
        self._field("Documents", self._docs)
        self._field("Redis", server)
        self._field("Task", task_id)
        if page:
            self._field("Page", page)

    def event(self, event: Event) -> None:
        match event:
            case {"event": "workers_started", "pids": pids}:
                self._field(
                    "Workers", f"{len(pids)} processes, one for each role: ", ", ".join(map(str, pids.values()))
                )
                self._heading(f"{'step':>4}  {'role':<12} {'wrote':<13} {'rev':>3}  {'hash':<12}  what it did")
            case {"event": "step", "outcome": "landed"}:
                self._landed(event)
            case {"event": "step", "outcome": outcome} if outcome in _SETBACKS:
                cause = f" ({event['error']})" if outcome in ("retry", "dead") and "error" in event else ""
                self._row(event, (_SETBACKS[outcome] + cause, "red"))
            case {"event": "struck"}:
                self._struck.add(event["step_id"])
                self._row(event, (f"{event['signal']} {event['pid']} ", "bold red"), (event["moment"], "red"))
            case {"event": "replaced"}:
                self._row(event, (f"started {event['pid']} in its place", "dim"))
            case {"event": "resumed"}:
                self._row(event, (f"SIGCONT {event['pid']} ", "bold red"), ("wakes up and tries to write", "red"))
            case {"event": "skipped a file", "file": file}:
                why = f"({event['reason']}). {event.get('tip', '')}".rstrip()
                self._skipped.setdefault(why, set()).add(os.path.relpath(file, self._docs))
            case {"level": "warning" | "error", "event": name} if name not in ("step", "takeover", "effect_unknown"):
                details = [str(event[field]) for field in ("reason", "error", "tip") if field in event]
                self.note(": ".join([name, *details]))

    def note(self, note: str) -> None:
        self._notes.append(note)

    def show_notes(self) -> None:
        for why, files in self._skipped.items():
            more = f" and {len(files) - _MOST_NAMED:,} more" if len(files) > _MOST_NAMED else ""
            self.note(f"Skipped {', '.join(sorted(files)[:_MOST_NAMED])}{more} {why}")
        for note in dict.fromkeys(self._notes):
            Console(stderr=True).print(_text(("Note: ", "yellow"), note), soft_wrap=True)
        self._notes, self._skipped = [], {}

    def closing(self, outcome: dict[str, Any], chaos: bool) -> None:
        self._heading("Answer")
        self._paragraph(_text((" ".join(outcome["answer"].split()), "bold")), 2)
        if outcome["note"]:
            self._paragraph(_text((outcome["note"], "yellow")), 2)
        cited = {int(number) for number in re.findall(r"\[(\d{1,3})\]", outcome["answer"])}
        found = dict(enumerate(outcome["evidence"], 1))
        self._passages("Sources", {number: found[number] for number in found if number in cited})
        others = {number: found[number] for number in found if number not in cited}
        self._passages("Also found" if cited else "Nearest passages", others)
        self._console.print()
        self._field("Report", outcome["report"])
        if chaos:
            kinds = Counter(incident.kind for incident in outcome["incidents"])
            self._field(
                "Chaos",
                f"{counted(kinds['takeover'], 'takeover')}, {counted(kinds['lost'], 'late write')} refused, ",
                "report delivered " + ("once" if outcome["deliveries"] == 1 else f"{outcome['deliveries']} times"),
            )
        checked = outcome["verification"]
        verdict = ("verified", "bold green") if checked.ok else ("DAMAGED", "bold red")
        self._field("Memory", verdict, f": {checked.entries} entries in {checked.namespaces} namespaces")
        for problem in checked.problems:
            self._field("", (problem, "red"))

    def suggest(self, chaos: bool, tutorial: Path) -> None:
        self._console.print()
        if not chaos:
            self._field("Next", "Add --chaos (make demo ARGS=--chaos) to kill workers as they go.")
        self._field("Next" if chaos else "", "Build your own in ten minutes: ", (tutorial, "cyan"))

    def staying(self, page: str) -> None:
        Console(stderr=True).print(_text("Serving ", (page, "bold"), " until Ctrl-C."), soft_wrap=True)

    def _passages(self, title: str, passages: dict[int, dict[str, Any]]) -> None:
        if passages:
            self._heading(title)
        for number, found in passages.items():
            name = unquote(found["source_url"].removeprefix(self._docs.as_uri()).lstrip("/"))
            place = f", {found['heading']}" if found["heading"] else ""
            start, end = found["offsets"]
            self._line(f"  [{number}] ", (name, "cyan"), place, (f"  characters {start}-{end}", "dim"))
            excerpt = _text((" ".join(" ".join(found["quotes"]).split()), "dim"))
            excerpt.truncate(self._console.width - 6, overflow="ellipsis")
            self._paragraph(excerpt, 6)

    def _landed(self, event: Event) -> None:
        deed = "found it already delivered" if event.get("effect_existed") else _DEEDS[event["agent_id"]]
        if event["step_id"] in self._struck:
            deed = f"took over, {deed}"
        if event.get("ΔS_question") is not None:
            deed += f" (drift ΔS {event['ΔS_question']:.2f})"
        where = f"{event['mem_ns']:<13} {event['next_mem_rev']:>3}  "
        self._row(event, where, (event["next_mem_hash"][:12], "dim"), (f"  {deed}", "green"))

    def _row(self, event: Event, *parts: object) -> None:
        role = event["agent_id"]
        self._line(f"{event.get('step_id', ''):>4}  ", (f"{role:<12} ", _COLOURS[role]), *parts)

    def _field(self, name: str, *parts: object) -> None:
        self._line((f"{name:<10} ", "dim"), *parts)

    def _heading(self, title: str) -> None:
        self._console.print()
        self._line((title, "bold underline"))

    def _line(self, *parts: object) -> None:
        self._console.print(_text(*parts), soft_wrap=True)  # paths and addresses stay whole, for copying

    def _paragraph(self, text: Text, indent: int) -> None:
        if self._console.is_terminal:
            self._console.print(Padding.indent(text, indent))
        else:
            self._console.print(Text(" " * indent) + text, soft_wrap=True)
