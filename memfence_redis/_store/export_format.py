"""An export's lines, which are a stored format. Each is a JSON object.

The first names the task. Then come its effects under business keys, and the fields of its four hashes. The last
is a signature over all the others, made as a seal is.
"""

import io
import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import IO, Any, NamedTuple

import orjson

from ..errors import InvalidInput
from .seals import Sealer
from .vault import with_checksum

VERSION = 1
_VALUE = b',"value":'  # it is always last, and keeps its very bytes


class Field(NamedTuple):
    """`hash` is one of a task's four, or "effect:<key>"."""

    hash: str
    name: bytes
    value: bytes


def line_of(field: Field) -> bytes:
    """The most readable form that gives the same bytes back."""
    name, raw = field.name.decode(errors="surrogateescape"), field.value
    place = {"in": field.hash, "field": name}
    lead, _, rest = raw.rpartition(b"\n") if name.startswith("event:") else (b"", b"", raw)
    lead, rest = (raw[:1], raw[1:]) if name.startswith(("signal:", "given:")) else (lead and lead + b"\n", rest)
    try:
        if field.hash == "data" and name[:1].isdigit():
            labels, _, payload = raw[96:].partition(b"\n")
            links = {"seal": raw[:32].hex(), "prev_seal": raw[32:64].hex(), "prev_hash": raw[64:96].hex()}
            line = _with_value(place | links | {"labels": orjson.loads(labels)}, payload)
        else:
            has_checksum = rest == with_checksum(rest[8:])
            more = ({"lead": lead.decode()} if lead else {}) | ({"checksum": True} if has_checksum else {})
            line = _with_value(place | more, rest[8:] if has_checksum else rest)
        if field_in(line) == field:
            return line
    except (ValueError, TypeError):
        pass
    return json.dumps(place | {"bytes": b64encode(raw).decode()}).encode()


def _with_value(head: dict[str, Any], value: bytes) -> bytes:
    try:
        if b"\n" not in value and b"\r" not in value:
            orjson.loads(value)
            return orjson.dumps(head)[:-1] + _VALUE + value + b"}"
    except ValueError:
        pass
    try:
        return orjson.dumps(head | {"text": value.decode()})
    except ValueError:
        return orjson.dumps(head | {"bytes": b64encode(value).decode()})


def field_in(line: bytes) -> Field:
    start, has_value, rest = line.partition(_VALUE)
    head = json.loads(start + b"}" if has_value else line)
    value = rest[:-1] if has_value else head["text"].encode() if "text" in head else b64decode(head["bytes"])
    if "seal" in head:
        links = bytes.fromhex(head["seal"] + head["prev_seal"] + head["prev_hash"])
        value = links + orjson.dumps(head["labels"]) + b"\n" + value
    value = head.get("lead", "").encode() + (with_checksum(value) if "checksum" in head else value)
    return Field(head["in"], head["field"].encode(errors="surrogateescape"), value)


class Writer:
    def __init__(self, file: IO[bytes], sealer: Sealer, header: dict[str, Any]) -> None:
        self._file, self._sealer, self._digest = file, sealer, sha256()
        self._write(orjson.dumps({"memfence_export": VERSION} | header))

    def _write(self, line: bytes) -> None:
        self._file.write(line + b"\n")
        self._digest.update(line + b"\n")

    def add(self, fields: Iterable[Field]) -> None:
        for field in fields:
            self._write(line_of(field))

    def finish(self) -> None:
        key_id = self._sealer.key_id
        self._write(
            orjson.dumps({"end": self._sealer.signature(key_id, b"export", self._digest.digest()), "key": key_id})
        )
        self._file.flush()


def checked_copy(source: IO[bytes], name: str, sealer: Sealer, copy: IO[bytes]) -> dict[str, Any]:
    """Copies all but the first and the last line, and returns the first, if the whole export is as it was signed."""
    reader = io.BufferedReader(source)  # type: ignore[type-var]
    with io.TextIOWrapper(reader, json.detect_encoding(reader.peek(4)[:4]), errors="replace") as text:
        return _checked_lines((line for each in text if (line := each.strip().encode())), name, sealer, copy)


def _checked_lines(lines: Iterator[bytes], name: str, sealer: Sealer, copy: IO[bytes]) -> dict[str, Any]:
    header = _parsed(last := next(lines, b""))
    if not isinstance(header.get("memfence_export"), int):
        raise InvalidInput(f"{name} is not an export.", "Give a file that `memfence export` or an archive has written.")
    if header["memfence_export"] > VERSION:
        raise InvalidInput(f"{name} is from a later release.", "Upgrade memfence.")
    digest, is_first = sha256(), True
    for line in lines:
        digest.update(last + b"\n")
        copy.write(b"" if is_first else last + b"\n")
        last, is_first = line, False
    end, tip = _parsed(last), "Nothing was written. Use the file as it was exported."
    if "end" not in end:
        raise InvalidInput(f"{name} is cut short, or has something after its last line.", tip)
    if not sealer.accepts(end.get("key")) or (end.get("key") and not sealer.key_id):
        raise other_secret(name, is_sealed=bool(end.get("key")))
    if end["end"] != sealer.signature(end.get("key"), b"export", digest.digest()):
        raise InvalidInput(f"{name} has been changed since it was exported.", tip)
    return header


def other_secret(name: str, *, is_sealed: bool = True) -> InvalidInput:
    if is_sealed:
        tip = "Nothing was written. Pass its secret too, as in secret=[new, old]."
        return InvalidInput(f"{name} is sealed with a secret that this client lacks.", tip)
    return InvalidInput(f"{name} was exported without a secret.", "Nothing was written. Restore it without one.")


def fields_in(copy: IO[bytes]) -> Iterator[Field]:
    copy.seek(0)
    return (field_in(line[:-1]) for line in copy)


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        value = orjson.loads(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
