"""A rendered prompt, taken apart again."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from ..errors import InvalidInput
from ._encoding import is_quoted, unquote
from ._layout import (
    LABEL,
    LEFT_OUT,
    MEMORY,
    NOTICES,
    ORDER,
    REORDERED,
    SYSTEM,
    TOOLS,
    USER,
    heading,
)

_TITLES = {heading(title): title for title in ORDER}
_TIP = "Pass the unchanged result of Prompt.text()."


@dataclass(frozen=True)
class ParsedPrompt:
    """The texts a prompt was made of. `dropped` counts what its size budget left out."""

    system: str
    developer: str
    user: str
    history: list[str]
    memory: list[str]
    tools: list[str]
    dropped: int


def parse(text: str) -> ParsedPrompt:
    titles: list[str] = []
    blocks: list[tuple[str, str, str]] = []  # section, item name, text
    name, dropped = "", 0
    for quoted, run in groupby(enumerate(text.split("\n"), 1), key=lambda numbered: is_quoted(numbered[1])):
        if quoted and titles:
            blocks.append((titles[-1], name, unquote(line for _, line in run)))
            continue
        for number, line in run:
            if line in _TITLES:
                titles.append(_TITLES[line])
                name = ""
            elif found := LABEL.fullmatch(line):
                name = found["name"]
            elif found := LEFT_OUT.fullmatch(line):
                dropped += int(found["count"])
            elif line and line not in NOTICES:
                raise InvalidInput(f"Line {number} is not part of a fenced prompt.", _TIP)
    if tuple(titles) not in (ORDER, REORDERED):
        raise InvalidInput("The text does not have a prompt's four sections, once each and in order.", _TIP)

    def texts(title: str, *names: str) -> list[str]:
        return [text for within, name, text in blocks if within == title and (not names or name in names)]

    return ParsedPrompt(
        system="".join(texts(SYSTEM, "")),
        developer="".join(texts(SYSTEM, "developer")),
        user="".join(texts(USER, "", "current")),
        history=texts(USER, "earlier"),
        memory=texts(MEMORY),
        tools=texts(TOOLS),
        dropped=dropped,
    )
