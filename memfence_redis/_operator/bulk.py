"""Retrying or cancelling many runs. They are chosen first, and one that has changed since is left alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from .._base import engine_of
from .._redis.requests import Op, for_each
from .._runs import bulk
from .._runs.bulk import Target
from .._store import reads
from .._store.store import Store
from ..client import MemFence
from ..errors import StaleDecision
from .asking import ask
from .causes import causes
from .decisions import in_several_calls
from .findings import counted

Action = Literal["retry", "cancel"]
_PAGE = 200


class Done(NamedTuple):
    total: int  # of steps that were retried, or of runs that were cancelled
    changed: int  # runs that were left alone


def choose(
    fence: MemFence, action: Action, role: str | None, error: str | None, group: str | None, tags: Mapping[str, str]
) -> list[Target]:
    wanted = bulk.Filter.checked(engine_of(fence).store, role, error, group, tags, required=False)
    return ask(fence, bulk.to_retry if action == "retry" else bulk.to_cancel, wanted)


def choose_cause(fence: MemFence, role: str, text: str, until: int, count: int) -> list[Target]:
    """The dead letters that were shown as `count` of one cause, of which the last had died at `until`."""
    found = [cause.letters for cause in causes(fence) if (cause.role, cause.text) == (role, text)]
    seen = [letter for letters in found for letter in letters if letter.died <= until]
    if not 0 < len(seen) <= count:
        raise StaleDecision("Those dead letters have changed since you saw them, so nothing was done.", "Look again.")
    steps = defaultdict[tuple[str, str], list[int]](list)
    for letter in reversed(seen):
        steps[letter.task_id, letter.run_id].append(letter.step_id)
    return ask(fence, _targets, steps)


def _targets(store: Store, chosen: Mapping[tuple[str, str], list[int]]) -> Op[list[Target]]:
    def target(ids: tuple[str, str]) -> Op[Target | None]:
        run, stuck = (yield from reads.run(store, *ids)), []
        for step_id in chosen[ids]:
            step = yield from reads.step(store, ids[0], step_id)
            stuck += [step] if step and ("dead" in step or "blocked" in step) else []
        return Target.of(ids, run, stuck) if run and stuck else None

    return [found for found in (yield from bulk.in_pages(target, list(chosen))) if found]


def carry_out(
    fence: MemFence,
    action: Action,
    targets: Sequence[Target],
    *,
    fresh: bool = False,
    progress: Callable[[int], object] = lambda runs: None,
) -> Done:
    """`progress` is told how many of the runs have been dealt with."""
    outcomes: list[int | None] = []
    with in_several_calls("retried" if action == "retry" else "cancelled"):
        while page := targets[len(outcomes) : len(outcomes) + _PAGE]:
            outcomes += ask(fence, _act, action, page, fresh)
            progress(len(outcomes))
    return Done(sum(filter(None, outcomes)), outcomes.count(None))


def _act(store: Store, action: Action, targets: Sequence[Target], fresh: bool) -> Op[list[int | None]]:
    act = partial(bulk.retry, fresh=fresh) if action == "retry" else bulk.cancel

    def one(target: Target) -> Op[int | None]:
        try:
            return (yield from act(store, target, target.version))
        except StaleDecision:
            return None

    return for_each(one, targets)


def size_of(action: Action, targets: Iterable[Target]) -> str:
    steps = [len(target.steps) for target in targets]
    return (f"{counted(sum(steps), 'step')} of " if action == "retry" else "") + counted(len(steps), "run")


def story_of(action: Action, done: Done) -> str:
    said = f"Sent {counted(done.total, 'step')} round again." if action == "retry" else ""
    said = said or f"Cancelled {counted(done.total, 'run')}."
    return f"{said} Left {counted(done.changed, 'run')} that had changed meanwhile." if done.changed else said
