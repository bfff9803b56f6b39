"""Callers' values as lists, text and JSON."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from .._util.checks import exact
from ..errors import InvalidInput


def listed(values: Iterable[Any], argument: str) -> list[Any]:
    """Refuse a lone text, mapping or model, which would be taken apart into many items."""
    if isinstance(values, str | bytes | Mapping) or hasattr(values, "model_dump") or not isinstance(values, Iterable):
        raise InvalidInput(
            f"{argument}= takes a list, not {type(values).__name__}.",
            f"Write {argument}=[item] for one item.",
        )
    return list(values)


def as_text(value: Any, where: str, stable: bool = False) -> str:
    """Text stays as it is; anything else becomes JSON. With `stable`, its keys are sorted."""
    if isinstance(value, str):
        return str(exact(value))
    try:
        return json.dumps(value, ensure_ascii=False, sort_keys=stable, default=json_form)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"{where} cannot be shown in a prompt: {error}.",
            "Pass text, an entry, a JSON value or a pydantic model.",
        ) from None


def as_json(value: Any, where: str) -> Any:
    """A copy made of JSON's types alone."""
    return json.loads(as_text([value], where))[0]


def json_form(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is not a JSON type")
