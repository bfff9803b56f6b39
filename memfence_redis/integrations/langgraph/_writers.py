"""Who may write a thread.

A run reads the thread once, when it starts, and may write for as long as no other run has written since. That holds
whichever checkpoint it started from, so going back on purpose is no conflict, and being overtaken always is. The test
is made on a head, and the commit lands only on that head.

A saver is not told which run is calling. But LangGraph derives the config of each put, and of each subgraph, from the
one it loaded with, so the load leaves a ThreadWriter in that config. Outside a run, the config may be the caller's own:
that of get_state cannot be told from that of update_state. There it rides on the list of tags, where it does not show.
"""

import asyncio
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

from langchain_core.runnables import RunnableConfig

from memfence_redis import Entry, RolledBack, StaleHead

from ._drive import Rule
from ._holds import Holds
from ._log import Log, Record, slot_key, state_of
from ._places import Place

AGENT = "langgraph"
_KEY = "__pregel_memfence_writer"  # LangGraph keeps keys with this prefix out of streams and metadata
_IN_A_RUN = "__pregel_runtime"
_FILLED_IN = {"callbacks", "configurable", "metadata", "recursion_limit", "tags"}
_ABANDONED = "An astream() that was left early is such a run until it is closed: use contextlib.aclosing."


class Base(NamedTuple):
    """What a child needs to know of its parent to store only what changed."""

    edition: str
    id: str
    versions: dict[str, Any]
    homes: dict[str, int]


class _Tags(list[str]):
    """Equal to the tags it replaces. A copy or a pickle of it is a plain list."""

    def __init__(self, tags: list[str], writer: "ThreadWriter") -> None:
        super().__init__(tags)
        self.writer = writer

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def new_name() -> str:
    return secrets.token_urlsafe(9)


def is_for_a_run(config: RunnableConfig) -> bool:
    """Whether LangGraph filled it in, as it does for a run or an update."""
    return config.keys() >= _FILLED_IN


class ThreadWriter:
    """Writes one namespace for one run. Without a head it is a direct call, which read nothing and cannot be stale."""

    def __init__(self, place: Place, head: Entry | None = None, root: "ThreadWriter | None" = None) -> None:
        self.place, self.head, self.root = place, head, root
        self.run: str = root.run if root else new_name()
        self.base: Base | None = None
        self.slots: dict[tuple[str, str], int] = {}
        self.passed: set[str | None] = set()
        self._guarded, self._found = head is not None, head and state_of(head)["turn"]
        self._deleted = False
        self.holds: Holds = root.holds if root else Holds()
        self.namespaces: set[str] = root.namespaces if root else set()  # of the run's graphs that save checkpoints
        self.namespaces.add(place.checkpoint_ns)
        # These only spare a run's parallel writes from retrying. One lock for all could deadlock an event loop.
        self.gate: threading.Lock = root.gate if root else threading.Lock()
        self.gates: defaultdict[object, asyncio.Lock] = root.gates if root else defaultdict(asyncio.Lock)

    @classmethod
    def of(cls, config: RunnableConfig) -> Self:
        place = Place.of(config)
        left = config["configurable"].get(_KEY), getattr(config.get("tags"), "writer", None)
        return next((found for found in left if isinstance(found, cls) and found.place == place), None) or cls(place)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a node may copy its config, and is still the same run

    def begin(self, config: RunnableConfig) -> Self:
        """Leaves this writer in a config that LangGraph filled in for a run or an update."""
        if is_for_a_run(config):
            if _IN_A_RUN in config["configurable"]:
                config["configurable"][_KEY] = self
            else:
                config["tags"] = _Tags(config["tags"] or [], self)
        return self

    def claim(self) -> Rule[None]:
        """Takes the thread now, if this run has not written yet."""
        if not self._is_mine((yield from self._current())):
            yield from self.append(None)

    def append(
        self, checkpoint_id: str | None, draft: Callable[[Log], Rule[Record]] | Record | None = None
    ) -> Rule[Entry]:
        """Commits a record about a checkpoint, or raises StaleHead if another run has the thread."""
        while True:
            log = Log(self.place, (yield from self._current()))
            # A step's writes can trail its checkpoint. By then they are history, and take nothing from anyone.
            trailing = isinstance(draft, dict) and checkpoint_id in self.passed
            root = None if trailing else self.root
            self._insist(log.head, trailing)
            parent = None
            if root:
                root._insist(parent := (yield from root._current()))
            record = (yield from draft(log)) if callable(draft) else draft or {}
            payload, key = self._entry(log, checkpoint_id, record, trailing)
            try:
                entry: Entry = yield partial(_commit, log.head, payload, key, parent)
            except RolledBack:
                raise
            except StaleHead as stale:
                moved = root if root and stale.head.mem_ns != self.place.mem_ns else self
                moved.head, moved._deleted = stale.head, moved._deleted or not stale.head.mem_rev
                continue
            if checkpoint_id is None:
                self.head = entry
                return entry
            if entry.mem_rev == log.head.mem_rev + 1 and entry.payload == payload:
                self.head, self.slots[payload["edition"], checkpoint_id] = entry, payload["slot"] + 1
                return entry
            log = yield from Log.open(self.place)  # the slot was taken
            self.slots[log.edition, checkpoint_id] = yield from log.slots_taken(checkpoint_id)
            self.head, self._deleted = log.head, self._deleted or not log.head.mem_rev

    def _entry(self, log: Log, checkpoint_id: str | None, record: Record, trailing: bool) -> tuple[Record, str | None]:
        payload: Record = state_of(log.head) | self.place.names() | record | {"edition": log.edition or new_name()}
        if not trailing:
            payload["turn"] = [self.run, log.head.mem_rev + 1]
        if checkpoint_id is None:
            return payload, None
        # Ids come from the workers' clocks, so they decide what is latest only where nothing better does.
        if "values" in record and (
            self._guarded or record["parent"] == log.latest or checkpoint_id > (log.latest or "")
        ):
            payload["latest"] = checkpoint_id
        slot = self.slots.get((payload["edition"], checkpoint_id), 0)
        return payload | {"id": checkpoint_id, "slot": slot}, slot_key(payload["edition"], checkpoint_id, slot)

    def _current(self) -> Rule[Entry]:
        return self.head or (yield from Log.open(self.place)).head

    def _is_mine(self, head: Entry) -> bool:
        last_write = state_of(head)["turn"]
        return bool(last_write and last_write[0] == self.run)

    def _insist(self, head: Entry, trailing: bool = False) -> None:
        overtaken = not (trailing or self._is_mine(head) or state_of(head)["turn"] == self._found)
        if self._guarded and (self._deleted or overtaken):
            what = "was deleted" if self._deleted else "was changed by another run"
            tip = "Look at the thread's state, and invoke the graph again if the work is still needed."
            raise StaleHead(
                f"Thread {self.place.thread_id!r} {what} while this run was working on it, so the run was stopped.",
                tip if self._deleted else f"{tip} {_ABANDONED}",
                head,
            )


def writer_in(config: RunnableConfig) -> ThreadWriter | None:
    """The writer of the run that gave a node this config."""
    writer = config.get("configurable", {}).get(_KEY)
    return writer if isinstance(writer, ThreadWriter) else None


def root_writer(config: RunnableConfig, place: Place) -> ThreadWriter | None:
    """The writer of the top graph, if this config is of one of its subgraphs."""
    writer = writer_in(config)
    if not (place.checkpoint_ns and writer and writer.place.thread_id == place.thread_id):
        return None
    return writer.root if writer.place.checkpoint_ns else writer


def _commit(head: Entry, payload: Record, key: str | None, root: Entry | None, fence: Any) -> Any:
    if root:  # a bridge lands only while the top graph's head is still this run's
        return fence.bridge([root], into=head, payload=payload, agent_id=AGENT, reason="subgraph", key=key)
    return fence.commit(head, payload, agent_id=AGENT, key=key)
