"""The calls of the scripts in lua/store/, and what all nouns' replies share. Durations are in milliseconds."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from .script import Script


class Waking(TypedDict, total=False):
    wake: list[str]  # timers that the script has set for what it could not do itself, such as use another slot


class Renewal(TypedDict):
    outcome: Literal["renewed", "lost"]


class EntriesArgs(TypedDict):
    fields: Sequence[str]


class EntriesReply(TypedDict):
    outcome: Literal["entries"]
    values: list[bytes | None]


ENTRIES = Script("store/entries", EntriesArgs, EntriesReply)


class LoggedArgs(TypedDict):
    cursor: str


class LoggedReply(TypedDict):
    outcome: Literal["page"]
    cursor: str | int
    names: list[bytes]


LOGGED = Script("store/logged", LoggedArgs, LoggedReply)


class LapseArgs(TypedDict):
    beside: list[str]
    cursor: str


class LapseReply(TypedDict):
    outcome: Literal["removed"]
    cursor: str
    due: NotRequired[list[str]]


LAPSE = Script("store/lapse", LapseArgs, LapseReply, confirm=False)
