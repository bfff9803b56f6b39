"""Verifies tasks, against saved heads if there are any, and rebuilds a head from its log."""

from collections.abc import Iterable, Iterator
from itertools import chain

from pydantic import ValidationError

from .._base import engine_of
from .._store.canonical import first_flaw
from .._util.text import json_values
from ..client import MemFence
from ..errors import InvalidInput
from ..models import Entry, Verification
from .lookups import NotFound, require_task, revision, standings

OTHER_SECRET = "sealed with another secret"
_HEADS_TIP = "Give what `memfence show TASK --json` or `memfence log TASK --json` printed."

HeadsByTask = dict[str, list[Entry]]


def saved_heads(text: str, name: str, task_ids: Iterable[str]) -> HeadsByTask:
    """The heads in the JSON that `show` or `log` printed. There must be one for each of `task_ids`."""
    saved: HeadsByTask = {}
    for _, value in json_values(text, name, _HEADS_TIP):
        listed = value.get("heads", value) if isinstance(value, dict) else value
        for fields in listed if isinstance(listed, list) else [listed]:
            try:
                head = Entry.model_validate(fields)
            except ValidationError as error:
                flaw = first_flaw(error)
                raise InvalidInput(f"{name} holds what is not a head ({flaw}).", _HEADS_TIP) from None
            if not head.seal:
                raise InvalidInput(f"{name} holds a head without its seal.", _HEADS_TIP)
            saved.setdefault(head.task_id, []).append(head)
    if not saved:
        raise InvalidInput(f"{name} holds no head.", _HEADS_TIP)
    if without := [task_id for task_id in task_ids if task_id not in saved]:
        raise InvalidInput(f"--heads holds no head of task {without[0]!r}.", _HEADS_TIP)
    return saved


def verify(fence: MemFence, task_ids: Iterable[str], saved: HeadsByTask) -> Iterator[Verification]:
    for task_id in task_ids:
        found = fence.verify(task_id, heads=saved.get(task_id, ()))
        if found.ok and not found.entries:
            require_task(fence, task_id)
        yield found


def verify_all(fence: MemFence, saved: HeadsByTask) -> Iterator[Verification]:
    """The tasks with saved heads too, since one that was rolled back to nothing is in no listing."""
    any_task = False
    for task_id in chain(saved, (listed for listed in fence.tasks() if listed not in saved)):
        any_task = True
        yield fence.verify(task_id, heads=saved.get(task_id, ()))
    if not any_task and not engine_of(fence).store.layout:
        raise NotFound(f"There is no store under the prefix {fence.prefix!r}.", "Check --prefix and --url.")


def verdict_of(found: Verification) -> str:
    if found.ok:
        return "intact"
    return OTHER_SECRET if all(problem.kind == "unknown_secret" for problem in found.problems) else "damaged"


def rebuildable(found: Verification) -> list[str]:
    """The namespaces whose only problem is a head that disagrees with a sound log."""
    bad_logs = {problem.mem_ns for problem in found.problems if problem.kind != "desync"}
    return sorted({problem.mem_ns for problem in found.problems} - bad_logs)


def rebuild(fence: MemFence, task_id: str, mem_ns: str) -> tuple[Entry, range]:
    """The restored head, and the revisions that the old head counted but the log no longer holds."""
    claimed = next((place.mem_rev for place in standings(fence, task_id) if place.mem_ns == mem_ns), None)
    fence.rebuild(task_id, mem_ns)
    head = revision(fence, task_id, mem_ns)
    return head, range(head.mem_rev + 1, claimed + 1 if isinstance(claimed, int) else 0)
