"""Reads a folder of text and Markdown files, however they were saved, and splits them into passages."""

from __future__ import annotations

import mimetypes
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

import chardet
import structlog

from memfence_redis import InvalidInput

from .markup import Block, Document, plain_row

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
_BULLET = re.compile(r"\A[-*+] +")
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
    document = Document(text, is_markdown=path.suffix.lower() in MARKDOWN)
    blocks, heading = document.blocks(), ""
    for block, following in zip_longest(blocks, blocks[1:]):
        if block.kind != "heading":
            yield from _passages(path, document, block, heading)
        elif following and following.kind != "heading":
            heading = block.cells[0]
        else:
            yield from _passages(path, document, block, heading="")


def _passages(path: Path, document: Document, block: Block, heading: str) -> Iterator[Passage]:
    pieces = _pieces(document.text, block.start, block.end)
    for start, end in pieces:
        passage = partial(Passage, path, start, end, document.text[start:end], heading)
        if block.kind == "code":
            yield passage((document.text[start:end],))
        elif block.kind == "row" and len(pieces) == 1:
            yield passage((plain_row(block.columns, block.cells),), block.cells, block.columns)
        else:
            yield passage(tuple(quote for said in document.paragraphs(start, end) for quote in _quotes(said)))


def _quotes(paragraph: str) -> list[str]:
    return [_BULLET.sub("", paragraph[start:end]) for start, end in sentences(paragraph, 0, len(paragraph))]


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
    for first, last in _spans(text, start, end):
        while last - first > LONGEST_PASSAGE:
            limit = first + LONGEST_PASSAGE
            cut = max(text.rfind(space, first + 1, limit) for space in " \r\n")
            cut = cut if cut > 0 else limit
            yield _trimmed(text, first, cut)
            first, last = _trimmed(text, cut, last)
        yield first, last


def _spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for cut in [*(match.end() for match in _SENTENCE_END.finditer(text, start, end)), end]:
        if text[start:cut].strip():
            yield _trimmed(text, start, cut)
        start = cut


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    piece = text[start:end]
    return end - len(piece.lstrip()), start + len(piece.rstrip())
