"""The one place where the bytes of a user's file become text."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from .errors import InvalidInput

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAMPLE_BYTES = 4096
_TIP = "Save it as UTF-8 text."


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, as `decode` gives it."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.", "Give the path of a readable file.") from None
    return decode(data, str(path))


def decode(data: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32 as text, without the byte order mark and with line ends as they are.

    Legacy code pages are refused: any bytes decode in most of them, so a wrong guess would go unnoticed.
    """
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding).count("\n") + 1
        raise InvalidInput(
            f"{name}, line {line}: byte 0x{data[error.start]:02X} is not valid {encoding.upper()}.", _TIP
        ) from None
    if "\0" in text:
        raise InvalidInput(f"{name} holds NUL bytes, so it is not a text file.", _TIP)
    return text.lstrip("\ufeff")


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of its spaces, digits and Latin letters.
    sample = data[:_SAMPLE_BYTES]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(sample) // 32):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
