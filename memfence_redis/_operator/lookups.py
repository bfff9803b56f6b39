"""Finds what an operator named, and tells what does not exist from what is damaged."""

from .._base import engine_of
from .._memory import history
from .._memory import listing as memory_listing
from .._memory.listing import Standing
from .._memory.verification import all_namespaces
from .._store import reads
from .._store.seals import empty_head
from ..client import MemFence
from ..errors import ConfigError, Damaged, MemFenceError, Unavailable
from ..models import Entry, RunStatus
from . import awaited, logs
from .asking import ask, each_of
from .findings import about_lost_heads, command


class NotFound(MemFenceError):
    tip = "Check the id and the prefix against `memfence tasks`; it may have been deleted or have expired."


class Archived(NotFound):
    """`exports` are its files in the archive, oldest first."""

    def __init__(self, task_id: str, exports: list[str]) -> None:
        super().__init__(f"Task {task_id!r} is in the archive.", f"To bring it back: {command('restore', exports[-1])}")
        self.exports = exports


def standings(fence: MemFence, task_id: str) -> list[Standing]:
    """The namespaces that have entries or are locked."""
    return [place for place in ask(fence, memory_listing.standings, task_id) if place.mem_rev != 0 or place.locked_by]


def lost_heads(fence: MemFence, task_id: str, with_head: list[str]) -> list[str]:
    """The namespaces that have a log but no head. Those in `with_head` are known to have one."""
    lost = []
    for name in sorted(ask(fence, all_namespaces, task_id) - {*with_head}):
        try:
            fence.head(task_id, name)  # it may only be empty, or newer than the listing
        except ConfigError:  # it has one, which takes the secret to read
            continue
        except Damaged:
            lost.append(name)
    return lost


def no_task(fence: MemFence, task_id: str) -> NotFound:
    """It says so if the task is in the archive, or may be."""
    message = f"There is no task {task_id!r}."
    try:
        exports = fence.archived(task_id)
    except (Unavailable, ConfigError) as error:
        return NotFound(message, f"It may be in the archive, which could not be searched. {error.args[0]}")
    return Archived(task_id, exports) if exports else NotFound(message)


def has_task(fence: MemFence, task_id: str) -> bool:
    """Raises Damaged if all that is left of it is a log."""
    if ask(fence, reads.size, engine_of(fence).store.task_id(task_id), "records"):
        return ask(fence, reads.task, task_id) is not None or any(fence.runs(task_id))
    if fence.namespaces(task_id) or len(ask(fence, awaited.inboxes, task_id)):
        return True
    if lost := lost_heads(fence, task_id, []):
        finding = about_lost_heads(task_id, lost)
        raise Damaged(finding.text, f"Run `{'`, then `'.join(finding.commands)}`.")
    return False


def require_task(fence: MemFence, task_id: str) -> None:
    if not has_task(fence, task_id):
        raise no_task(fence, task_id)


def revision(fence: MemFence, task_id: str, mem_ns: str, mem_rev: int | None = None) -> Entry:
    """One revision of a namespace that exists; by default its head."""
    if mem_rev == 0:
        return empty_head(task_id, mem_ns)
    if mem_rev is not None:
        store = engine_of(fence).store
        place = store.task_id(task_id), store.namespace(mem_ns)
        for found in each_of(fence, logs.read, *place, range(mem_rev, mem_rev + 1)):
            if isinstance(found, logs.Lost):
                raise found.error
            return found
        if mem_rev < (first := ask(fence, history.oldest, *place)):
            raise NotFound(f"Revision {mem_rev} of {mem_ns!r} was pruned.", f"The oldest is {first}.")
    head = fence.head(task_id, mem_ns)
    if not head.mem_rev:
        require_task(fence, task_id)
        raise NotFound(f"Task {task_id!r} has no namespace {mem_ns!r}.", "`memfence show` lists those it has.")
    if mem_rev is not None:
        raise NotFound(f"{mem_ns!r} has no revision {mem_rev}.", f"Its head is revision {head.mem_rev}.")
    return head


def require_namespace(fence: MemFence, task_id: str, mem_ns: str) -> None:
    revision(fence, task_id, mem_ns)


def named_runs(fence: MemFence, task_id: str, run_id: str | None) -> list[RunStatus]:
    """That one run, or without `run_id` all of the task's."""
    if run_id is None:
        found = list(fence.runs(task_id))
    else:
        run = fence.run(task_id, run_id := run_id.strip())
        found = [run.status()] if ask(fence, reads.run, run.task_id, run.run_id) else []
    if not found:
        require_task(fence, task_id)
        if run_id is not None:
            raise NotFound(f"Task {task_id!r} has no run {run_id!r}.", "`memfence runs` lists those it has.")
    return found
