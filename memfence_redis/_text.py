"""The one place where the bytes of a user's JSON file become text."""

from __future__ import annotations

import os
from pathlib import Path

from .errors import InvalidInput

_TIP = "Save it as UTF-8 text."
# Unicode, and the code pages of Windows but for the Baltic and Vietnamese ones, which Western text is often taken for.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp932", "cp949", "gbk", "big5"),
)


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, as `decode` gives it."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.", "Give the path of a readable file.") from None
    return decode(data, str(path))


def decode(data: bytes, name: str) -> str:
    """The text without its byte order mark, and with line ends as they are."""
    import chardet  # slow to import, and few commands read a file

    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    if not encoding:
        raise InvalidInput(f"{name} is not a text file.", _TIP)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{name} is not valid {error.encoding.upper()}: {error.reason}.", _TIP) from None
