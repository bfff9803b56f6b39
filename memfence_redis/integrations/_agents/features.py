"""A later release of a framework may bring a feature that a replay would repeat. An agent that uses one is refused."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import Any

from memfence_redis import InvalidInput


def names(text: str) -> set[str]:
    return set(text.split())


def unclassified(feature: str, distribution: str) -> InvalidInput:
    return InvalidInput(
        f"run_agent() does not know {feature} of {distribution} {version(distribution)}, nor if a replay repeats it.",
        "Leave it out, upgrade memfence, or run this agent by itself inside a tool, where all of it is one effect.",
    )


def require_known_keywords(keywords: Mapping[str, Any], known: Collection[str], distribution: str) -> None:
    for name, value in keywords.items():
        if name not in known and value is not None:
            raise unclassified(f"the keyword {name}=", distribution)


def require_known_fields(value: Any, known: Collection[str], package: str, distribution: str) -> None:
    """Those of the user's own subclass mean nothing to the framework."""
    theirs = next(kind for kind in type(value).__mro__ if kind.__module__.partition(".")[0] == package)
    for field in dataclasses.fields(theirs):
        if field.init and field.name not in known and not field.name.startswith("_") and _is_set(value, field):
            raise unclassified(f"{theirs.__name__}.{field.name}", distribution)


def _is_set(holder: Any, field: dataclasses.Field[Any]) -> bool:
    value = getattr(holder, field.name)
    if field.default_factory is dataclasses.MISSING:
        return bool(value != field.default)
    with contextlib.suppress(TypeError):  # two new objects of a plain class are not equal
        if type(default := field.default_factory()) is type(value) and vars(default) == vars(value):
            return False
    return bool(value != field.default_factory())
