"""Keeps a fence that the model repeats out of its reply.

An echo opens with a heading or label that ends its line, and runs on over the fence's own lines and
quoted lines. The first other line ends it. A heading inside a sentence is only a mention, and stays.
"""

from __future__ import annotations

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator

from ._encoding import DATAMARK, QUOTE
from ._layout import LABEL, LEFT_OUT, NOTICES, ORDER, heading

_DECORATION = " \t\r=#*`:"  # what models put around a heading when they restyle it
_LABEL_OPENINGS = ("--- item ", "--- left out ")
_OPENINGS = (*map(heading, ORDER), *_LABEL_OPENINGS)
_OPENING = re.compile("|".join(map(re.escape, _OPENINGS)))
_HEADING_AT_END = re.compile(f"(?:{'|'.join(re.escape(heading(title)) for title in ORDER)})$")
_CUT_LABEL = re.compile(r"\s*--- item \w+: \w+=")
_OPENING_STARTS = {opening[:length] for opening in _OPENINGS for length in range(1, len(opening))}
_LONGEST_OPENING = max(map(len, _OPENINGS))


class EchoFilter:
    """Filters one reply. However it is cut into chunks, the result is the same.

    Text is held back only while it could still turn out to be an echo, and never past its line's end.
    """

    def __init__(self) -> None:
        self.echoed = False
        self._in_echo = False
        self._held = ""
        self._line_started = False  # part of the current line has been passed on

    @classmethod
    def clean(cls, text: str) -> str:
        """Filter a whole reply."""
        return "".join(cls().stream([text]))

    def stream(self, chunks: Iterable[str | None]) -> Iterator[str]:
        for chunk in chunks:
            if safe := self.feed(chunk):
                yield safe
        if rest := self.finish():
            yield rest

    async def astream(self, chunks: AsyncIterable[str | None]) -> AsyncIterator[str]:
        async for chunk in chunks:
            if safe := self.feed(chunk):
                yield safe
        if rest := self.finish():
            yield rest

    def feed(self, chunk: str | None) -> str:
        """Take the next chunk (streams send None between texts), and return what is safe to show."""
        *lines, self._held = (self._held + (chunk or "")).split("\n")
        return "".join(self._end_line(line, "\n") for line in lines) + self._release()

    def finish(self) -> str:
        """Return what was still held back when the reply ended."""
        line, self._held = self._held, ""
        # The token limit often ends an echo in the middle of a heading or label.
        if not self._line_started and (_CUT_LABEL.match(line) or (self._in_echo and self._may_be_fence(line))):
            self.echoed = True
            return ""
        return self._end_line(line, "") if line else ""

    def _end_line(self, line: str, ending: str) -> str:
        whole, self._line_started = not self._line_started, False
        if whole and self._is_fence(line):
            self._in_echo = self.echoed = True
            return ""
        start = _echo_start(line.rstrip())
        self._in_echo = start is not None
        self.echoed |= self._in_echo
        return line[:start] + ending

    def _is_fence(self, line: str) -> bool:
        bare = line.strip()
        if line.strip(_DECORATION) in (*ORDER, *NOTICES) or _echo_start(bare) == 0:
            return True
        return self._in_echo and (not bare or bare.startswith((QUOTE.strip(), DATAMARK)))

    def _may_be_fence(self, start_of_line: str) -> bool:
        bare, undecorated = start_of_line.lstrip(), start_of_line.strip(_DECORATION)
        return (
            any(own.startswith(undecorated) for own in (*ORDER, *NOTICES))
            or any(opening.startswith(bare) for opening in _LABEL_OPENINGS)
            or bare.startswith(_LABEL_OPENINGS)
            or self._is_fence(start_of_line)
        )

    def _release(self) -> str:
        """Pass on as much of the unfinished line as cannot belong to an echo."""
        held = self._held
        if not self._line_started and self._may_be_fence(held):
            return ""
        self._line_started, self._in_echo = True, False
        if opening := _OPENING.search(held):
            cut = opening.start()
        else:
            tails = range(max(0, len(held) - _LONGEST_OPENING), len(held))
            cut = next((start for start in tails if held[start:] in _OPENING_STARTS), len(held))
        self._held = held[cut:]
        return held[:cut]


def _echo_start(line: str) -> int | None:
    """Where the heading or label that ends the line begins."""
    if line.endswith(" ---") and (found := LABEL.search(line) or LEFT_OUT.search(line)):
        return found.start() if found.end() == len(line) else None
    found = _HEADING_AT_END.search(line)
    return found.start() if found else None
