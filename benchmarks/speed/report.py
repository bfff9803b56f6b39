"""The results as a table, with what they were measured on."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from memfence_redis._embedded.server import Server

from .cases import Case
from .peers import PEERS
from .services import version_of
from .targets import Row

_HEADINGS = Row("work", "memfence", "compared with", "ratio", "target", "result")
_BEGIN, _END = "<!-- results -->", "<!-- /results -->"


def table(rows: Iterable[Row], *, for_manual: bool = False) -> str:
    """Markdown, padded so that it reads in a terminal too. Targets and counts of instructions are for developers."""
    lines: list[Sequence[str]] = [_HEADINGS, *rows]
    if for_manual:
        lines = [line[:4] for line in lines if "instructions" not in line[0]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def conditions(server: Server, cases: Sequence[Case], rounds: int) -> str:
    info = server.admin.info("server")
    product = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    packages = dict.fromkeys(PEERS[case.peer][0] for case in cases if case.peer)
    peers = ", ".join(re.sub(r"(\[.*\])?==", " ", package) for package in packages)
    programs = "; ".join(map(version_of, dict.fromkeys(case.needs for case in cases if case.needs)))
    return (
        f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}. "
        f"{product} on loopback, without persistence.\n"
        f"Python {platform.python_version()}, redis-py {version('redis')} with hiredis, uvloop {version('uvloop')}. "
        + (f"Medians of {rounds} rounds, with their range." if rounds > 1 else "One round.")
        + (f"\nPeers: {peers}." if peers else "")
        + (f"\nPrograms: {programs}." if programs else "")
    )


def write_markdown(file: Path, text: str) -> None:
    """In a page that has the two markers, only what is between them is replaced."""
    before, begin, rest = (file.read_text(encoding="utf-8") if file.exists() else "").partition(_BEGIN)
    _, end, after = rest.partition(_END)
    file.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}" if end else f"{text}\n", encoding="utf-8")
