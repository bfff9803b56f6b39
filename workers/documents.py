"""Reads a folder of text and Markdown files, however they were saved, and splits them into passages."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import structlog

from memfence_redis import InvalidInput

log = structlog.get_logger()

SUFFIXES = {"", ".txt", ".text", ".md", ".markdown", ".mdx", ".rst"}
LONGEST_PASSAGE = 1200  # characters; a longer paragraph is cut between sentences

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_REPORT = re.compile(r"report-[0-9a-f]{16}\.txt")  # it repeats its question, so it would be the best match
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_LINE_END = r"(?>\r*\n|\r|\u2028)"
_PARAGRAPH_END = re.compile(rf"{_LINE_END}[^\S\r\n]*{_LINE_END}|[\f\u2029]")
_HEADING = re.compile(r"#{1,6}[ \t]+([^\r\n]*)\s*")
# A full stop ends no sentence after an initial or a title, or before a lower-case letter or a digit.
_SENTENCE_END = re.compile(
    r"""(?:(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St))(?<!\bMrs)\.|[!?।؟۔։።])["'”’»)\]]*\s+(?![\sa-z0-9])"""
    r"|[\r\n](?=[ \t]*(?:[-*+] |\||\d+[.)] ))"  # a list item or a table row stands alone
)


@dataclass(frozen=True)
class Passage:
    """`text` is characters `start` to `end` of the decoded file: no BOM, and line ends as they are."""

    path: Path
    start: int
    end: int
    text: str
    heading: str


def list_files(folder: Path) -> list[Path]:
    """Every file in and below the folder, except hidden ones and the pipeline's own reports."""
    if not folder.is_dir():
        raise InvalidInput(f"{folder} is not a folder.", "Name a folder of text or Markdown files.")
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not (name.startswith(".") or _REPORT.fullmatch(name))]
    return sorted(path for path in found if path.is_file())


def read_passages(path: Path) -> list[Passage]:
    """The file's passages. One that cannot be read as text has none, and a note is logged."""
    try:
        text = decode(path.read_bytes()) if path.suffix.lower() in SUFFIXES else None
    except OSError as error:
        log.warning("skipped a file that cannot be read", file=str(path), reason=error.strerror)
        return []
    if text is None:
        log.warning("skipped a file that is not text or Markdown", file=str(path))
        return []
    return list(split(path, text))


def decode(data: bytes) -> str | None:
    """The text in `data`, or None if it is binary."""
    marked = [encoding for mark, encoding in _MARKS.items() if data.startswith(mark)]
    # Unmarked UTF-16 shows in its spaces and Latin letters, whose other byte is zero.
    wide = "utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"
    guesses = [wide] if data.count(0) > data.count(b" ") / 2 else []
    for encoding in marked[:1] or [*guesses, "utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            text = data.decode(encoding, errors="replace")
            # A few broken bytes must not turn all the other accents and scripts into Windows-1252.
            broken = text.count("\ufffd")
            intact = sum(not c.isascii() for c in text) - broken if encoding == "utf-8" else len(text) / 100
            if broken > intact:
                continue
        if len(_CONTROL.findall(text)) <= 1 + len(text) / 200:  # a stray NUL does not make a binary
            return text
    return None


def split(path: Path, text: str) -> Iterator[Passage]:
    """One passage for each paragraph. A Markdown heading describes those below it, or with none, is one itself."""
    heading, unused = "", (0, 0)
    for start, end in _spans(_PARAGRAPH_END, text, 0, len(text)):
        while title := _HEADING.match(text, start, end):
            yield from _passages(path, text, *unused, heading="")
            heading, unused, start = title[1], title.span(1), title.end()
        if start < end:
            unused = 0, 0
            yield from _passages(path, text, start, end, heading)
    yield from _passages(path, text, *unused, heading="")


def _passages(path: Path, text: str, start: int, end: int, heading: str) -> list[Passage]:
    pieces: list[tuple[int, int]] = []
    for first, last in sentences(text, start, end):
        if pieces and last - pieces[-1][0] <= LONGEST_PASSAGE:
            first = pieces.pop()[0]
        pieces.append((first, last))
    return [Passage(path, first, last, text[first:last], heading) for first, last in pieces]


def sentences(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The span of each sentence. One that is longer than a passage is cut between words."""
    for first, last in _spans(_SENTENCE_END, text, start, end):
        while last - first > LONGEST_PASSAGE:
            limit = first + LONGEST_PASSAGE
            cut = max(text.rfind(space, first + 1, limit) for space in " \r\n")
            cut = cut if cut > 0 else limit
            yield _trimmed(text, first, cut)
            first, last = _trimmed(text, cut, last)
        yield first, last


def _spans(separator: re.Pattern[str], text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for cut in [*(match.end() for match in separator.finditer(text, start, end)), end]:
        if text[start:cut].strip():
            yield _trimmed(text, start, cut)
        start = cut


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    piece = text[start:end]
    return end - len(piece.lstrip()), start + len(piece.rstrip())
