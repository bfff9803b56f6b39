"""JSON records from a user's file, each of which can say where it stands."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .._util.text import json_values, read_text
from ..errors import InvalidInput

Model = TypeVar("Model", bound=BaseModel)

_JSON_TIP = "The file must be JSON Lines (one JSON object on each line) or in SQuAD's format."


@dataclass(frozen=True)
class Record:
    place: str
    value: Any

    def read_as(self, model: type[Model], tip: str) -> Model:
        if not isinstance(self.value, dict):
            raise InvalidInput(f"{self.place}: the record is not a JSON object.", tip)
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
        raise InvalidInput(f"{self.place}: {cause}.", tip)


def read_records(path: str | os.PathLike[str]) -> list[Record]:
    """The lines of a JSON Lines file, the items of a JSON array, or a lone JSON document."""
    records = []
    for line, value in json_values(read_text(path), str(path), _JSON_TIP):
        if isinstance(value, list):
            place = f"of the array on line {line}"
            records += [Record(f"{path}, item {number} {place}", item) for number, item in enumerate(value, 1)]
        else:
            records.append(Record(f"{path}, line {line}", value))
    return records
