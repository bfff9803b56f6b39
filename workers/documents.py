"""Reads a folder of text and Markdown files, however they were saved, and splits them into passages."""

from __future__ import annotations

import mimetypes
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import chardet
import structlog

from memfence_redis import InvalidInput

from . import markup

log = structlog.get_logger()

MARKDOWN = {".md", ".markdown", ".mdx"}
SUFFIXES = {"", ".txt", ".text", ".rst", *MARKDOWN}
LONGEST_PASSAGE = 1200  # characters; a longer paragraph is cut between sentences

# With more code pages to choose from, a short file is often taken for the wrong one.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "windows-1252"]

_NOT_TEXT = "not text or Markdown"
_TIP = "To search such a file, save it as .txt, in UTF-8 with a byte order mark."
_MEDIA = ("image/", "audio/", "video/", "font/")
_REPORT = re.compile(r"report-[0-9a-f]{16}\.txt")  # it repeats its question, so it would be the best match
_LINE_END = r"(?>\r*\n|\r|\u2028)"
_PARAGRAPH_END = re.compile(rf"{_LINE_END}[^\S\r\n]*{_LINE_END}|[\f\u2029]")
_MARKDOWN_END = re.compile(rf"{_PARAGRAPH_END.pattern}|[\r\n](?=#{{1,6}}[ \t])")  # a heading needs no blank line
_LINE = re.compile(r"\S[^\r\n]*")
_QUOTED_LINE = re.compile(r"[^\s>][^\r\n]*")
_BULLET = re.compile(r"\A[-*+] +")
_HEADING = re.compile(r"#{1,6}[ \t]+([^\r\n]*)\s*")
# A full stop ends no sentence after an initial or a title, or before a lower-case letter or a digit.
_SENTENCE_END = re.compile(
    r"""(?:(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St))(?<!\bMrs)\.|[!?।؟۔։።])["'”’»)\]]*\s+(?![\sa-z0-9])"""
    r"|[。！？។။]+[」』”’）]*"  # no space follows these
    r"|[\r\n](?=[ \t]*(?:[-*+] |\||\d+[.)] ))"  # a list item or a table row stands alone
)


@dataclass(frozen=True)
class Passage:
    """`text` is characters `start` to `end` of the decoded file: no BOM, and line ends as they are.

    `quotes` is what it says in plain words: its sentences, or one for a table's row or a block of code.
    """

    path: Path
    start: int
    end: int
    text: str
    heading: str
    quotes: tuple[str, ...]
    cells: tuple[str, ...] = ()  # of a table's row
    columns: tuple[str, ...] = ()


def list_files(folder: Path) -> list[Path]:
    """Every file in and below the folder, except hidden ones, pictures and other media, and the pipeline's reports."""
    if not folder.is_dir():
        raise InvalidInput(f"{folder} is not a folder.", "Name a folder of text or Markdown files.")
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if _may_be_a_document(name)]
    return sorted(path for path in found if path.is_file())


def _may_be_a_document(name: str) -> bool:
    kind = "" if Path(name).suffix.lower() in SUFFIXES else mimetypes.guess_type(f"./{name}", strict=False)[0] or ""
    return not (name.startswith(".") or _REPORT.fullmatch(name) or kind.startswith(_MEDIA))


def read_passages(path: Path) -> list[Passage]:
    """The file's passages. One that cannot be read as text has none, and a note is logged."""
    try:
        text = decode(path.read_bytes()) if path.suffix.lower() in SUFFIXES else None
    except OSError as error:
        log.warning("skipped a file", file=str(path), reason=error.strerror)
        return []
    if text is None:
        log.warning("skipped a file", file=str(path), reason=_NOT_TEXT, tip=_TIP)
        return []
    return list(split(path, text))


def decode(data: bytes) -> str | None:
    """The text in `data`, or None if it is binary."""
    encoding = chardet.detect(data, include_encodings=ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    return data.decode(encoding, errors="replace") if encoding else None


def split(path: Path, text: str) -> Iterator[Passage]:
    """One passage for each paragraph, and in Markdown, for each table's row and block of code.

    A heading describes the passages below it, or with none, is one itself.
    """
    heading, unused = "", (0, 0)
    for start, end, is_code in _blocks(text, _is_markdown(path)):
        while not is_code and (title := _HEADING.match(text, start, end)):
            yield from _prose(path, text, *unused, heading="")
            heading, unused, start = markup.plain(title[1]), title.span(1), title.end()
        if start < end:
            unused = 0, 0
            yield from (_code if is_code else _paragraph)(path, text, start, end, heading)
    yield from _prose(path, text, *unused, heading="")


def _is_markdown(path: Path) -> bool:
    return path.suffix.lower() in MARKDOWN


def _blocks(text: str, is_markdown: bool) -> Iterator[tuple[int, int, bool]]:
    """The span of each paragraph, and whether it is code, as front matter is."""
    start, opening = 0, ""

    def up_to(end: int) -> Iterator[tuple[int, int, bool]]:
        separator = _MARKDOWN_END if is_markdown and not opening else _PARAGRAPH_END
        return ((*span, bool(opening)) for span in _spans(separator, text, start, end))

    if is_markdown and (front := markup.FRONT_MATTER.match(text)):
        yield *front.span(1), True
        start = front.end()
    for fence in markup.FENCE.finditer(text + "\n", start) if is_markdown else ():
        if not opening or (fence[1].startswith(opening) and fence[0].strip() == fence[1]):
            yield from up_to(fence.start())
            start, opening = fence.end(), "" if opening else fence[1]
    yield from up_to(len(text))


def _paragraph(path: Path, text: str, start: int, end: int, heading: str) -> Iterator[Passage]:
    """Prose, and then perhaps a table, which starts on the line before its rule."""
    lines = list(_LINE.finditer(text, start, end))
    rule = next((at for at, line in enumerate(lines) if at and markup.TABLE_RULE.fullmatch(line[0])), None)
    if rule is None:
        yield from _prose(path, text, start, end, heading)
        return
    yield from _prose(path, text, start, lines[rule - 1].start(), heading)
    table = lines[rule - 1 :]
    if lines[rule][0].startswith(">"):  # in a block quote
        table = [_QUOTED_LINE.search(text, *line.span()) or line for line in table]
    header, _, *rows = table
    for row in rows or [header]:
        for first, last in _pieces(text, *row.span()):
            names = header[0] if row is not header and first == row.start() else ""
            cells, columns = markup.cells(text[first:last]), markup.cells(names)
            quote = markup.plain_row(columns, cells)
            yield Passage(path, first, last, text[first:last], heading, (quote,), cells, columns)


def _code(path: Path, text: str, start: int, end: int, heading: str) -> Iterator[Passage]:
    for first, last in _pieces(text, start, end):
        yield Passage(path, first, last, text[first:last], heading, (text[first:last],))


def _prose(path: Path, text: str, start: int, end: int, heading: str) -> Iterator[Passage]:
    for first, last in _pieces(text, start, end):
        said = markup.plain(text[first:last]) if _is_markdown(path) else text[first:last]
        quotes = tuple(_BULLET.sub("", said[slice(*span)]) for span in sentences(said, 0, len(said)))
        yield Passage(path, first, last, text[first:last], heading, quotes)


def _pieces(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """The span, cut between sentences if it is longer than a passage."""
    pieces: list[tuple[int, int]] = []
    for first, last in sentences(text, start, end):
        if pieces and last - pieces[-1][0] <= LONGEST_PASSAGE:
            first = pieces.pop()[0]
        pieces.append((first, last))
    return pieces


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
