"""One memo of a step: replays it, or computes and stores it."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from .._effects.tools import Tool, direct_calls
from .._redis.requests import Abandoned, Invoke, Op
from .._store import canonical, places
from .._store.vault import Box
from .._util.callables import is_async
from .._util.outcomes import Outcome, as_ordinary, outcome_of, summary_of, text_of
from .._util.threads import strand
from ..errors import InvalidInput, MemFenceError, Suspended
from .journal import Journal
from .unmatched import Recorded

_NEEDS_THE_LOOPS_THREAD = re.compile("no (running|current) event loop|can only be used in that same thread")


def memo(journal: Journal, name: str, compute: Callable[[], Any], model: Any) -> Op[Any]:
    if not callable(compute):
        raise InvalidInput("memo() needs a function, so that a retry can skip it.", "Pass lambda: ...")
    name, call = journal.claim.store.key(name, "A memo's name"), journal.new_call("memo")
    with journal.order.running(call):
        yield from journal.order.admit(call)
        with journal.lock:
            item = journal.unmatched.memo(name, call.inside)
            if item or name not in journal.memos:
                item = journal.take(call, item) if item else journal.add(call, {"memo": name})
            else:
                journal.stale_calls |= dict.fromkeys(journal.done_calls, name)
                journal.done_calls.clear()
        if item:
            journal.lost_memos.add(item)
            yield from journal.see_through(call, item, _replay_or_compute(journal, item, compute, model))
            journal.lost_memos.discard(item)
    return _as_model(_box(journal, name).unwrap(journal.memos[name], f"memo {name!r}"), name, model)


def _box(journal: Journal, name: str) -> Box:
    return places.memo(journal.claim.store.vault, journal.claim.task_id, journal.claim.step_id, name)


def _replay_or_compute(journal: Journal, item: Recorded, compute: Callable[[], Any], model: Any) -> Op[Outcome]:
    name, checkpoints = item.entry["memo"], journal.checkpoints
    if "failure" in item.entry:
        return journal.replayed_failure(item, ())
    if name in journal.memos:
        journal.stand_for(item)
        for later in journal.unmatched.memos_named(name):  # the value may be from one of these tries
            journal.emitter.keep(each.number for each in (later, *journal.unmatched.within(later)))
        return Outcome()
    yield from checkpoints.pin()  # a step that must start again should not pay for this first
    yield from journal.emitter.recall(item.number)
    item.entry["began"], outer = journal.claim.now(), direct_calls.get()
    direct_calls.set(outer or partial(_note_direct_call, journal))
    try:
        value, error = yield from _invoke(compute)
    finally:
        direct_calls.set(outer)
    if error is not None:
        journal.claim.raise_if_interrupted()
        error = as_ordinary(error, f"The memo {name!r}")
    else:
        value, error = outcome_of(_encoded, journal, value, name, model)
    if isinstance(error, Suspended):
        raise error
    if error is not None:
        with contextlib.suppress(MemFenceError):  # the landing will
            yield from journal.emitter.take_back(item.number)
        return Outcome(error=error)
    yield from journal.finish_events(item.number, *(later.number for later in journal.unmatched.memos_named(name)))
    with journal.lock:
        item.entry |= journal.time_taken(item)
        journal.note(item)
    journal.memos[name] = (yield from checkpoints.pin(memo=name, value=_box(journal, name).wrap(value)))["value"] or b""
    return Outcome()


def _note_direct_call(journal: Journal, tool: Tool[..., Any], *arguments: object) -> None:
    journal.taint.add(tool.returns == "untrusted" and f"the result of {tool.name}")


def _invoke(compute: Callable[[], Any]) -> Op[Outcome]:
    try:
        outcome: Outcome = yield Invoke(compute)
    except Abandoned as left:  # its thread runs on, and nothing will be made of it
        raise left.cause from None
    if isinstance(strand(), asyncio.Task) and outcome.error is not None and not is_async(compute):
        return Outcome(error=_with_remedy(outcome.error))
    return outcome


def _with_remedy(error: BaseException) -> BaseException:
    if not _NEEDS_THE_LOOPS_THREAD.search(text_of(error)):
        return error
    refusal = InvalidInput(
        f"A memo's plain function runs on another thread, and this one needs the event loop's: {summary_of(error)}",
        "Make it `async def`.",
    )
    refusal.__cause__ = error
    return refusal


def _encoded(journal: Journal, value: Any, name: str, model: Any) -> bytes:
    """With a model, as that validates it: a bad one must not be replayed for ever, nor a default be made anew."""
    limits = journal.claim.store.limits
    data, as_json = canonical.encode(value, limits, "memo", model)
    return data if model is None else canonical.settled(data, _as_model(as_json, name, model), limits, "memo", model)


def _as_model(value: Any, name: str, model: Any) -> Any:
    tip = "Change the function or the model. `memfence retry --fresh` forgets a stored memo."
    return value if model is None else canonical.read_as(value, model, f"The memo {name!r}", tip)
