"""What the public signatures tell a type checker.

Each type variable is Any by default, so that a bare `Step`, a role's name or a read without `model=` gives JSON.
"""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from typing_extensions import TypeVar

from ..models import Priority, Trust

T = TypeVar("T", default=Any)
In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=Any)
In_co = TypeVar("In_co", covariant=True, default=Any)
In_contra = TypeVar("In_contra", contravariant=True, default=Any)
Out_co = TypeVar("Out_co", covariant=True, default=Any)

IfBusy = Literal["queue", "cancel", "reject"]

NewEffects = Literal["ask", "allow"]


class _Unchanged:
    def __repr__(self) -> str:
        return "UNCHANGED"


UNCHANGED: Any = _Unchanged()  # the default of a fork's input, which may be None

# The default of `model=`. A checker would take a plain None for the type that is asked for.
AS_JSON: Any = None


class ScheduleOptions(TypedDict, total=False):
    cron: str | None
    tz: str | None
    every: float | None
    priority: Priority
    group: str | None
    tags: Mapping[str, str] | None


class SubmitOptions(TypedDict, total=False):
    task_id: str | None
    key: str | None
    delay: float | None
    budget: int | None
    deadline: float | None
    max_depth: int | None
    trust: Trust
    if_busy: IfBusy
    priority: Priority
    group: str | None
    tags: Mapping[str, str] | None
