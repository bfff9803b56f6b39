"""Says what a piece of Markdown means in plain words, so that no answer quotes its markup."""

import re
from collections.abc import Iterable

FENCE = re.compile(r"(?<![^\r\n])[ \t]*(`{3,}(?=[^`\r\n]*[\r\n])|~{3,})[^\r\n]*")
FRONT_MATTER = re.compile(r"---[ \t]*[\r\n]+(\w[\w-]*:.*?)[\r\n]---[ \t]*(?![^\r\n])", re.DOTALL)
TABLE_RULE = re.compile(r"(?=.*\|)[\s|>]*:?-+:?(?:\s*\|\s*:?-+:?)*[\s|]*")

_CELL_END = re.compile(r"(?<!\\)\|")
_QUOTE_MARK = re.compile(r"(?<![^\r\n])[ \t]*>[> \t]*")
_INLINE = re.compile(
    r"(?<!`)(`+)(?P<code>[^`]+)\1"
    r"|\\(?P<escaped>[^\w\s])"
    r"|(?P<gap><[bB][rR] ?/?>)"
    r"|!?\[(?P<label>[^\[\]]*)\]\((?:[^()]|\([^()]*\))*\)"
    r"|(?<![\w*])(\*{1,3}|_{1,2})(?P<stressed>[^\s*_](?:[^*]*?[^\s*_])?)\6(?![\w*])"
)


def plain(markdown: str) -> str:
    """The words without the marks of a block quote, emphasis, backticks or the addresses of links."""
    return _INLINE.sub(_words_of, _QUOTE_MARK.sub("", markdown))


def plain_row(columns: Iterable[str], row: Iterable[str]) -> str:
    """A table's row with its columns' names, as in "Plan: Basic; Price: 4 euros"."""
    names, said = iter(columns), ""
    for cell in row:
        name = next(names, "")
        if cell:
            gap = "" if not said else " " if said.endswith((".", "?", "!")) else "; "
            said += f"{gap}{name}: {cell}" if name else gap + cell
    return said


def cells(row: str) -> tuple[str, ...]:
    parts = _CELL_END.split(row.strip().removeprefix("|"))
    return tuple(_INLINE.sub(_words_of, cell.replace(r"\|", "|")).strip() for cell in parts)


def _words_of(marked: re.Match[str]) -> str:
    if marked["gap"]:
        return " "
    return marked["code"] or marked["escaped"] or _INLINE.sub(_words_of, marked["label"] or marked["stressed"] or "")
