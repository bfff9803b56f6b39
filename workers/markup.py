"""Finds a document's blocks with markdown-it-py, and says what Markdown means in plain words."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from markdown_it import MarkdownIt, rules_block
from markdown_it.token import Token

# Indented text and text between HTML tags are more often prose than code. Struck-out words keep their marks.
_MARKDOWN = MarkdownIt("js-default", {"html": True}).disable(["code", "html_block", "strikethrough"])
_PLAIN_TEXT = MarkdownIt("zero").enable(["heading", "table"])
_PLAIN_TEXT.block.ruler.at("heading", rules_block.heading)  # here, a line that starts with # ends no paragraph

_LINE_END = re.compile(r"(?=[\f\u2029])|\r*\n|[\r\f\u2028\u2029]")  # the end of a page counts as a blank line


class Block(NamedTuple):
    kind: Literal["heading", "prose", "code", "row"]
    start: int
    end: int
    cells: tuple[str, ...] = ()  # of a row, or a heading's title
    columns: tuple[str, ...] = ()


class Document:
    def __init__(self, text: str, is_markdown: bool) -> None:
        self.text = text
        self._parser = _MARKDOWN if is_markdown else _PLAIN_TEXT
        self._links: dict[str, Any] = {}  # the parser notes each "[name]: address" here

    def blocks(self) -> list[Block]:
        """Prose or code goes on to the next blank line, so a list stays with the line that introduces it."""
        blocks: list[Block] = []
        for block in self._parse():
            goes_on = blocks and blocks[-1].kind == block.kind and blocks[-1].end == block.start
            if goes_on and block.kind in ("prose", "code"):
                block = block._replace(start=blocks.pop().start)
            blocks.append(block)
        return blocks

    def paragraphs(self, start: int, end: int) -> list[str]:
        """The plain words of each paragraph and list item in the span."""
        return [_plain(token) for token in self._parser.parse(self.text[start:end], self._links) if token.children]

    def _parse(self) -> Iterator[Block]:
        # The parser counts lines, and a citation counts characters.
        starts = [0, *(match.end() for match in _LINE_END.finditer(self.text)), len(self.text)]
        lines = [line.rstrip() + "\n" for line in _LINE_END.split(self.text)]
        tokens = self._parser.parse("".join(lines), self._links)
        columns: tuple[str, ...] = ()
        for at, token in enumerate(tokens):
            first, last = token.map or (0, 0)
            span = starts[first], starts[last]
            if token.type == "paragraph_open":
                yield Block("prose", *span)
            elif token.type == "heading_open" and first == 1 and tokens[0].type == "hr" and token.markup == "-":
                yield Block("code", starts[first], starts[last - 1])  # front matter looks like an underlined heading
            elif token.type == "heading_open":
                yield Block("heading", *span, (_plain(tokens[at + 1]),))
            elif token.type == "fence":
                code = range(first + 1, first + 1 + token.content.count("\n"))
                yield from (Block("code", starts[line], starts[line + 1]) for line in code if lines[line].strip())
            elif token.type == "tr_open":
                end = next(end for end in range(at, len(tokens)) if tokens[end].type == "tr_close")
                cells = tuple(_plain(cell) for cell in tokens[at:end] if cell.type == "inline")
                if tokens[at - 1].type != "thead_open":
                    yield Block("row", *span, cells, columns)
                elif tokens[end + 2].type == "tbody_open":
                    columns = cells
                else:  # a table with no rows
                    yield Block("row", *span, cells)


def plain_row(columns: Iterable[str], row: Iterable[str]) -> str:
    """A table's row with its columns' names, as in "Plan: Basic; Price: 4 euros"."""
    names, said = iter(columns), ""
    for cell in row:
        name = next(names, "")
        if cell:
            gap = "" if not said else " " if said.endswith((".", "?", "!")) else "; "
            said += f"{gap}{name}: {cell}" if name else gap + cell
    return said


def _plain(token: Token) -> str:
    """The words without emphasis, backticks or the addresses of links."""
    if token.children:
        return "".join(map(_plain, token.children))
    if token.type == "html_inline" and token.content.lower().strip("</ >") == "br":
        return " "
    return "\n" if token.type in ("softbreak", "hardbreak") else token.content
