"""The one place where the bytes of a user's JSON file become text, and the text becomes values."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..errors import InvalidInput

_VALUE_START = re.compile(r"[^\s\ufeff]")  # files joined with cat keep their byte order marks
_TIP = "Save it as UTF-8 text."


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, as `decode` gives it."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.", "Give the path of a readable file.") from None
    return decode(data, str(path))


def decode(data: bytes, name: str) -> str:
    """JSON's text, decoded as `json.loads` would, without the byte order mark and with line ends as they are.

    JSON is UTF-8, UTF-16 or UTF-32. A legacy code page could only be guessed, and a wrong guess would be stored.
    """
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        raise InvalidInput(
            f"{name}, line {line}: byte 0x{error.object[error.start]:02X} is not valid {error.encoding.upper()}.", _TIP
        ) from None


def json_values(text: str, name: str, tip: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the text, after the line that it starts on. They may be one to a line or take several."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    decoder = json.JSONDecoder(parse_int=lambda digits: int(Decimal(digits)), object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"{name}, line {error.lineno}, column {error.colno}"
            rest = repr(text[error.pos : error.pos + 20]) if error.pos < len(text) else "the end"
            cause = f"{error.msg.removesuffix(' at')} at {rest}"
            within = f", in the value that starts on line {line}" if line < error.lineno else ""
            raise InvalidInput(f"{where} is not JSON: {cause}{within}.", tip) from None
        except (ValueError, RecursionError) as error:
            flaw = error if isinstance(error, ValueError) else "is nested too deeply"
            raise InvalidInput(f"{name}: the value that starts on line {line} {flaw}.", tip) from None
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError(f"has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return value
