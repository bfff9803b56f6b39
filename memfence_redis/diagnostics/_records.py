"""JSON records from a user's file, each of which can say on what line it stands."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .._text import read_text
from ..errors import InvalidInput

Model = TypeVar("Model", bound=BaseModel)

_LINE_END = re.compile(r"\r\n?")  # not str.splitlines: U+2028 may stand inside a JSON string
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]+|\\.)*"|[{}\n]')
_ONE_DOCUMENT = re.compile(r'\s*(?:\[|\{\s*(?:\n|"data"|"version"))')
_JSON_TIP = "The file must be JSON Lines (one JSON object on each line) or in SQuAD's format."


class _Object(dict[str, Any]):
    line: int


@dataclass(frozen=True)
class Record:
    file: str
    line: int
    value: Any

    def read_as(self, model: type[Model], tip: str) -> Model:
        if not isinstance(self.value, dict):
            raise InvalidInput(f"{self.file}, line {self.line}: the record is not a JSON object.", tip)
        try:
            return model.model_validate(self.value)
        except ValidationError as error:
            problem = error.errors()[0]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            cause = f"{path[1:]} is missing"
        elif path:
            cause = f"{path[1:]}: {cause}"
        raise InvalidInput(f"{self.file}, line {self._line_of(problem['loc'])}: {cause}.", tip)

    def _line_of(self, path: tuple[int | str, ...]) -> int:
        """The line on which the innermost object along the path opens."""
        value, line = self.value, self.line
        for step in path:
            try:
                value = value[step]
            except (LookupError, TypeError):
                break
            line = getattr(value, "line", line)
        return line


def read_records(path: str | os.PathLike[str]) -> list[Record]:
    """The lines of a JSON Lines file, the items of a JSON array, or a lone JSON document."""
    file, text = str(path), _LINE_END.sub("\n", read_text(path))
    lines = [(number, line.lstrip("\ufeff")) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise InvalidInput(f"{file} is empty.", _JSON_TIP)
    if not _ONE_DOCUMENT.match(text):
        return [Record(file, number, _load(line, file, number)) for number, line in lines]
    document = _load(text, file, 1)
    values = document if isinstance(document, list) else [document]
    return [Record(file, getattr(value, "line", lines[0][0]), value) for value in values]


def _load(text: str, file: str, first_line: int) -> Any:
    objects: list[_Object] = []

    def remember(fields: dict[str, Any]) -> _Object:
        objects.append(_Object(fields))
        return objects[-1]

    try:
        value = json.loads(text, object_hook=remember)
    except json.JSONDecodeError as error:
        where = f"{file}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise InvalidInput(f"{where}: not valid JSON ({error.msg.removesuffix(' at')}).", _JSON_TIP) from None
    except (RecursionError, ValueError):
        raise InvalidInput(f"{file}, line {first_line}: nested too deep, or a number too long.", _JSON_TIP) from None
    # The parser reports no positions, but it finishes objects in the order of their closing braces.
    finished, opened, line = iter(objects), [], first_line
    for token in _STRING_OR_BRACE.findall(text):
        if token == "\n":
            line += 1
        elif token == "{":
            opened.append(line)
        elif token == "}":
            next(finished).line = opened.pop()
    return value
