"""What runs can be found by: their role, their group and their tags."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from .._store import records
from .._store.store import Store
from .._util import checks
from ..errors import InvalidInput
from . import handlers

MOST_TAGS, LONGEST_NAME, LONGEST_VALUE = 16, 64, 256


def checked_tags(tags: Any) -> dict[str, str] | None:
    if tags is None:
        return None
    if not isinstance(tags, Mapping):
        raise InvalidInput(f"tags is {checks.brief.repr(tags)}.", 'Pass a dict of texts, such as {"invoice": "77"}.')
    if len(tags) > MOST_TAGS:
        raise InvalidInput(f"There are {len(tags)} tags, over the limit of {MOST_TAGS}.", "Put the rest in the input.")
    return {
        checks.name(name, "A tag's name", LONGEST_NAME): checks.identifier(value, f"The tag {name}", LONGEST_VALUE)
        for name, value in tags.items()
    } or None


class RunLabels(NamedTuple):
    role: str | None = None
    group: str | None = None
    tags: dict[str, str] | None = None

    @classmethod
    def checked(cls, store: Store, role: Any, group: Any, tags: Any) -> Self:
        role = None if role is None else handlers.resolve(store, role)[0]
        return cls(role, None if group is None else store.key(group, "group"), checked_tags(tags))

    def texts(self) -> list[str]:
        """As lua/lib/labels.lua spells them."""
        own = [f"{name}={value}" for name, value in (("role", self.role), ("group", self.group)) if value is not None]
        return own + [f"tag {name}={value}" for name, value in (self.tags or {}).items()]

    def fit(self, run: records.Run) -> bool:
        has_tags = (self.tags or {}).items() <= run.get("tags", {}).items()
        return has_tags and self.role in (None, run["role"]) and self.group in (None, run.get("group"))
