"""The asyncio client. Each method runs one operation, which `client.py` runs too."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Generic, Self, Unpack, cast, overload

from typing_extensions import TypeForm

from ._base import Client, LockHandle, RunHandle
from ._effects import calls, decisions
from ._effects import listing as effect_listing
from ._effects.tools import BoundCall
from ._memory import envelope as envelopes
from ._memory import heads, history, lists, locks, updates, verification
from ._memory import listing as memory_listing
from ._runs import (
    archiving,
    attention,
    bulk,
    exports,
    following,
    forks,
    pausing,
    restoring,
    retention,
    runs,
    signals,
    sweep,
)
from ._runs import history as run_history
from ._runs import listing as step_listing
from ._runs.labels import RunLabels
from ._store import indexes
from ._store.seals import Labels
from ._util.hints import AS_JSON, UNCHANGED, IfBusy, In, NewEffects, Out, Out_co, SubmitOptions, T
from .models import (
    Attention,
    AttentionKind,
    Effect,
    Entry,
    Envelope,
    Event,
    Incident,
    PastStep,
    Priority,
    QueueStatus,
    RunState,
    RunStatus,
    StepStatus,
    Trust,
    Verification,
)
from .step import AsyncHandler, AsyncStarter, Handler, RoleOf, SyncHandler, SyncStarter


class AsyncRun(RunHandle, Generic[Out_co]):
    """One submitted step and all that follow from it."""

    async def status(self, /) -> RunStatus:
        """The run as it is now."""
        return await self._engine.aio.run(runs.status(self._ref))

    async def wait(self, /, timeout: float | None = None) -> RunStatus:
        """The run's status once it is no longer running, or after `timeout` seconds."""
        return await self._engine.aio.run(runs.wait(self._ref, timeout))

    async def result(self, /, timeout: float | None = None) -> Out_co:
        """The run's answer. Raises RunFailed, with the reason, if it ends without one, needs a person, or times out.

        If the run is merely still going, that is also a TimeoutError.
        """
        return cast(Out_co, await self._engine.aio.run(runs.result(self._ref, timeout)))

    def events(self, /, after: str | None = None, timeout: float | None = None) -> AsyncIterator[Event]:
        """The run's events as they come, up to its end: all, or those `after` the one with that id.

        It raises TimeoutError if the run has not ended after `timeout` seconds.
        """
        return self._engine.aio.iterate(following.events(self._ref, after, timeout))

    def history(self, /) -> AsyncIterator[PastStep]:
        """The run's steps, oldest first, landed or not, each with its input, its result and its calls.

        Those that have gone are kept for `Limits(history_kept=)` after the run ends.
        """
        return self._engine.aio.iterate(run_history.history(self._ref))

    async def fork(
        self,
        /,
        step_id: int,
        *,
        input: Any = UNCHANGED,
        task_id: str | None = None,
        redo: str | None = None,
        new_effects: NewEffects = "ask",
    ) -> "AsyncRun[Out_co]":
        """Runs again from that step, on a new task whose memory is as it was when the step began.

        Memos are computed anew. An effect equal to one of this run's gives its stored result, and does not run.

        input: in place of the step's own.
        task_id: the new task's. Forking the same again under it returns the first fork.
        redo: a memo's name. The step's memos before that one are kept.
        new_effects: whether any other effect, and any step.submit, must "ask" for approval, or is left to its policy.
        """
        forking = forks.fork(self._ref, step_id, input, task_id, redo, new_effects)
        return AsyncRun(self._client, await self._engine.aio.run(forking))

    async def cancel(self, /, *, expect: str | None = None) -> bool:
        """Stops the run and discards its steps, dead letters too. Returns False if there was nothing to do.

        expect: its status's `version` as you saw it. If it has changed since, this raises StaleDecision.
        """
        return await self._engine.aio.run(runs.cancel(self._ref, expect))

    async def retry(
        self,
        /,
        step_id: int | None = None,
        *,
        fresh: bool = False,
        budget: int | None = None,
        expect: str | None = None,
    ) -> int:
        """Sends the run's dead letters and blocked steps round again, or just one. Returns how many.

        Effects that are done are never repeated. With `fresh`, memos and pinned reads are forgotten.
        `budget` is the most steps that the run may have from now on, with those that it has had.
        `expect` is as for cancel().
        """
        return await self._engine.aio.run(runs.retry(self._ref, step_id, fresh, budget, expect))


class AsyncLock(LockHandle):
    """A lease on one namespace, renewed in the background for as long as the `async with` block lasts."""

    async def commit(
        self,
        /,
        payload: Any,
        *,
        key: str | None = None,
        step_id: int | None = None,
        reason: str | None = None,
        trust: Trust | None = None,
        internal: bool | None = None,
        replace: bool = False,
    ) -> Entry:
        """Writes the next revision, or raises LeaseLost if the lock has lapsed."""
        labels = Labels(self._holder.agent_id, trust, internal, reason, step_id, replace=replace)
        return await self._engine.aio.run(self._holder.commit(payload, labels, key))

    async def bridge(
        self,
        /,
        parents: Iterable[Entry],
        payload: Any,
        *,
        reason: str = "bridge",
        dropped: Iterable[str] = (),
        key: str | None = None,
        replace: bool = False,
    ) -> Entry:
        """Writes the next revision as a bridge from `parents`."""
        labels = Labels(self._holder.agent_id, reason=reason, replace=replace)
        return await self._engine.aio.run(self._holder.commit(payload, labels, key, parents or (), dropped))

    async def effect(
        self,
        /,
        tool: BoundCall[T] | Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str,
        lease: float = 30,
        wait: float | None = None,
        keep: float | None = None,
    ) -> T:
        """As the client's effect(), but refused with LeaseLost once the lock has lapsed."""
        call = calls.under_key(self._engine.store, tool, arguments, key, lease, wait, keep, caller=self._holder)
        return cast(T, await self._engine.aio.run(call))

    async def __aenter__(self) -> Self:
        await self._engine.aio.run(self._holder.acquire())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._engine.aio.run(self._holder.release())


class AsyncMemFence(Client):
    """MemFence, awaited. Concurrent calls share one connection, and the calls of one tick share one write."""

    # Memory

    async def head(self, /, task_id: str, mem_ns: str, *, model: TypeForm[T] = AS_JSON) -> Entry[T]:
        """The namespace's latest entry; revision 0 with no payload if it is empty."""
        return await self._engine.aio.run(heads.head(self._store, task_id, mem_ns, model))

    async def read(self, /, task_id: str, mem_ns: str, *, expect: str, model: TypeForm[T] = AS_JSON) -> Entry[T]:
        """The head, if its hash is `expect`. Otherwise raises StaleHead, which carries the real one."""
        return await self._engine.aio.run(heads.read(self._store, task_id, mem_ns, expect, model))

    async def commit(
        self,
        /,
        head: Entry,
        payload: Any,
        *,
        agent_id: str,
        key: str | None = None,
        step_id: int | None = None,
        reason: str | None = None,
        trust: Trust | None = None,
        internal: bool | None = None,
        replace: bool = False,
    ) -> Entry:
        """Writes the revision after `head` and returns it, or raises StaleHead if the head has moved.

        With `key`, a second commit under that key writes nothing and returns the first one's entry.
        `trust` and `internal` default to the head's, since the payload was computed from it.
        Onto a list with appends it is refused, unless it is meant to `replace` all the items.
        """
        labels = Labels(agent_id, trust, internal, reason, step_id, replace=replace)
        return await self._engine.aio.run(heads.write(self._store, head, payload, labels, key))

    async def update(
        self,
        /,
        task_id: str,
        mem_ns: str,
        change: Callable[[Any], Any],
        *,
        agent_id: str,
        key: str | None = None,
        model: TypeForm[T] = AS_JSON,
        wait: float = 10,
        reason: str | None = None,
        trust: Trust | None = None,
        internal: bool | None = None,
    ) -> Entry[T]:
        """Commits `change(old payload)`, calling it again whenever another writer got in first.

        Waits up to `wait` seconds for a lock to be released.
        """
        labels = Labels(agent_id, trust, internal, reason)
        return await self._engine.aio.run(
            updates.update(self._store, task_id, mem_ns, change, labels, key, model, wait)
        )

    async def append(
        self,
        /,
        task_id: str,
        mem_ns: str,
        items: list[Any],
        *,
        agent_id: str,
        key: str | None = None,
        wait: float = 10,
        reason: str | None = None,
        trust: Trust | None = None,
        internal: bool | None = None,
    ) -> Entry:
        """Adds items to the end of the namespace's list, as a revision that holds only them.

        With `key`, a second append under that key writes nothing and returns the first one's entry.
        Waits up to `wait` seconds for a lock to be released.
        """
        labels = Labels(agent_id, trust, internal, reason)
        return await self._engine.aio.run(updates.append(self._store, task_id, mem_ns, items, labels, key, wait))

    async def items(
        self, /, task_id: str, mem_ns: str, *, last: int | None = None, model: TypeForm[T] = AS_JSON
    ) -> list[T]:
        """The namespace's items, or the `last` so many, oldest first. `model` is the type of one item."""
        return await self._engine.aio.run(lists.items(self._store, task_id, mem_ns, last, model))

    async def bridge(
        self,
        /,
        parents: Iterable[Entry],
        *,
        into: Entry,
        payload: Any,
        agent_id: str,
        reason: str = "bridge",
        dropped: Iterable[str] = (),
        key: str | None = None,
        step_id: int | None = None,
        trust: Trust | None = None,
        internal: bool | None = None,
        replace: bool = False,
    ) -> Entry:
        """Commits onto `into` only if every parent is still its namespace's head, and records them all.

        The payload's evidence keeps every snippet_id of the parents', except those named in `dropped`.
        """
        labels = Labels(agent_id, trust, internal, reason, step_id, replace=replace)
        return await self._engine.aio.run(heads.write(self._store, into, payload, labels, key, parents or (), dropped))

    async def apply(
        self,
        /,
        envelope: Envelope | Mapping[str, Any] | str | bytes,
        *,
        task_id: str | None = None,
        mem_ns: str | None = None,
        agent_id: str | None = None,
        trust: Trust | None = None,
        delta_s: float | None = None,
        lambda_state: str | None = None,
    ) -> dict[str, Any]:
        """Commits an envelope, or says why not: {"ok", "why", "next", "λ_state", "ΔS"}.

        When a model wrote the envelope, pass the `task_id`, `mem_ns` and `agent_id` it must keep to.
        The reply carries the `delta_s` and `lambda_state` that you measured; an envelope cannot set them.
        """
        applying = envelopes.apply(self._store, envelope, task_id, mem_ns, agent_id, trust, delta_s, lambda_state)
        return await self._engine.aio.run(applying)

    async def grant(self, /, task_id: str, mem_ns: str, agent_id: str) -> None:
        """Lets another role write the namespace."""
        await self._engine.aio.run(heads.grant(self._store, task_id, mem_ns, agent_id))

    def lock(self, task_id: str, mem_ns: str, *, agent_id: str, lease: float = 30, wait: float = 10) -> AsyncLock:
        """The namespace's write lock, for an `async with` block. Raises LockBusy after `wait` seconds."""
        return AsyncLock(self, locks.Holder(self._store, task_id, mem_ns, agent_id, lease, wait))

    def history(
        self,
        /,
        task_id: str,
        mem_ns: str,
        *,
        after: int | None = None,
        reverse: bool = False,
        limit: int | None = None,
        model: TypeForm[T] = AS_JSON,
    ) -> AsyncIterator[Entry[T]]:
        """The namespace's entries with revisions above `after`, oldest first unless `reverse`, up to `limit`."""
        return self._engine.aio.iterate(history.history(self._store, task_id, mem_ns, after, reverse, limit, model))

    async def find(self, /, task_id: str, mem_ns: str, wanted: Iterable[int | str]) -> list[Entry | None]:
        """For each revision number or commit `key` in `wanted`, its entry; None if there is none, or it was pruned.

        The cost does not depend on how long the history is.
        """
        return await self._engine.aio.run(history.find(self._store, task_id, mem_ns, wanted))

    async def prune(self, /, task_id: str, mem_ns: str, *, keep: int, head: Entry | None = None) -> int:
        """Removes all but the last `keep` entries, leaving the rest verifiable. Returns how many went.

        Those that a list, an unfinished step or a graph's thread still needs stay.
        With `head`, counts back from that entry instead, and does nothing if it is not in the chain.
        """
        return await self._engine.aio.run(history.prune(self._store, task_id, mem_ns, keep, head))

    async def verify(self, /, task_id: str, *, heads: Iterable[Entry] = ()) -> Verification:
        """Walks every chain of the task. Pass `heads` you kept elsewhere to also catch a dropped tail or a rollback."""
        return await self._engine.aio.run(verification.verify(self._store, task_id, heads))

    async def rebuild(self, /, task_id: str, mem_ns: str) -> Entry:
        """Restores a head that disagrees with its log, if the log verifies. Returns the head."""
        return await self._engine.aio.run(verification.rebuild(self._store, task_id, mem_ns))

    # Effects

    async def effect(
        self,
        /,
        tool: BoundCall[T] | Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str,
        lease: float = 30,
        wait: float | None = None,
        keep: float | None = None,
        agent_id: str | None = None,
    ) -> T:
        """Runs the tool once under this key, and returns its result to this caller and every later one.

        Pass `tool.bind(...)` for checked arguments and a result of the tool's return type, or a dict for JSON.
        A caller that finds it running waits for the result: up to `wait` seconds, or as long as it runs.
        `lease` is how soon a crash is noticed. The key is remembered for `keep` seconds, or for good.
        """
        return cast(
            T,
            await self._engine.aio.run(calls.under_key(self._store, tool, arguments, key, lease, wait, keep, agent_id)),
        )

    async def approve(self, /, effect_id: str, *, by: str | None = None, expect: str | None = None) -> Effect:
        """Lets the effect run, once, with the arguments it was listed with. `by` defaults to your login name.

        expect: the effect's `version` as you saw it. If it has changed since, this raises StaleDecision.
            Reversing a decision needs it.
        """
        return await self._engine.aio.run(decisions.approve(self._store, effect_id, by, expect))

    async def deny(
        self, /, effect_id: str, *, by: str | None = None, reason: str | None = None, expect: str | None = None
    ) -> Effect:
        """Refuses the effect. Its caller gets Denied, with the reason. `expect` is as for approve()."""
        return await self._engine.aio.run(decisions.deny(self._store, effect_id, by, reason, expect))

    async def resolve(
        self, /, effect_id: str, *, applied: bool, result: Any = None, by: str | None = None, expect: str | None = None
    ) -> Effect:
        """Settles an unknown effect: applied, with the result its callers should get, or not, so that it may run again.

        One that has a result keeps it. With `expect`, which is as for approve(), giving another raises InvalidInput.
        """
        return await self._engine.aio.run(decisions.resolve(self._store, effect_id, applied, result, by, expect))

    async def erase_effect(self, /, tool: Callable[..., Any] | str, key: str) -> bool:
        """Erases the arguments and the result of the effect under a business key, which still deduplicates.

        `tool` may be its name. Returns whether there is such an effect.
        """
        return await self._engine.aio.run(decisions.erase_effect(self._store, tool, key))

    # Runs and tasks

    # A handler that returns nothing leaves the result to a later step, so that is JSON, as it is for a name.
    @overload
    async def submit(self, /, role: Handler[None, None], **options: Unpack[SubmitOptions]) -> AsyncRun[Any]: ...
    @overload
    async def submit(
        self, /, role: Handler[In, None], input: In, **options: Unpack[SubmitOptions]
    ) -> AsyncRun[Any]: ...
    @overload
    async def submit(self, /, role: AsyncStarter[Out], **options: Unpack[SubmitOptions]) -> AsyncRun[Out]: ...
    @overload
    async def submit(
        self, /, role: AsyncHandler[In, Out], input: In, **options: Unpack[SubmitOptions]
    ) -> AsyncRun[Out]: ...
    @overload
    async def submit(self, /, role: SyncStarter[Out], **options: Unpack[SubmitOptions]) -> AsyncRun[Out]: ...
    @overload
    async def submit(
        self, /, role: SyncHandler[In, Out], input: In, **options: Unpack[SubmitOptions]
    ) -> AsyncRun[Out]: ...
    @overload
    async def submit(
        self,
        /,
        role: str,
        input: Any = None,
        *,
        task_id: str | None = None,
        key: str | None = None,
        delay: float | None = None,
        budget: int | None = None,
        deadline: float | None = None,
        max_depth: int | None = None,
        trust: Trust = "trusted",
        if_busy: IfBusy = "queue",
        priority: Priority = "normal",
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> AsyncRun: ...
    async def submit(
        self,
        /,
        role: RoleOf[Any],
        input: Any = None,
        *,
        task_id: str | None = None,
        key: str | None = None,
        delay: float | None = None,
        budget: int | None = None,
        deadline: float | None = None,
        max_depth: int | None = None,
        trust: Trust = "trusted",
        if_busy: IfBusy = "queue",
        priority: Priority = "normal",
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> AsyncRun:
        """Starts a run with one step for `role`, on a new task or on `task_id`.

        role: a name, or a handler. The result then has the handler's return type.
        key: submitting the same again under it returns the first run. Another role, input or group is refused.
        delay: seconds before the step is due.
        budget: the most steps the run may have. By default 1,000, plus 10 for each branch, up to 250,000.
        deadline: seconds from now after which the run fails.
        max_depth: raise QueueFull if that many of the role's steps are already waiting.
        trust: "untrusted" marks the input, and so everything that follows from it.
        if_busy: if the task has a running or blocked run of this role, "queue" behind it, "cancel" it, or "reject"
            this one with QueueFull.
        priority: "high", "normal" or "low". Within a role, a higher one goes first. All that follows inherits it.
        group: a tenant, say. Groups take turns, and a role can limit each. All that follows inherits it.
        tags: up to 16 names and texts to find the run by, of 64 and 256 bytes. All that follows inherits them.
        """
        submitting = runs.submit(
            self._store,
            role,
            input,
            task_id,
            key,
            delay,
            budget,
            deadline,
            max_depth,
            trust,
            if_busy,
            priority,
            group,
            tags,
        )
        return AsyncRun(self, await self._engine.aio.run(submitting))

    def run(self, task_id: str, run_id: str) -> AsyncRun:
        """The handle of a run that was submitted elsewhere."""
        return AsyncRun(self, runs.reference(self._store, task_id, run_id))

    async def signal(
        self,
        /,
        task_id: str,
        name: str,
        value: Any = None,
        *,
        key: str | None = None,
        trust: Trust = "trusted",
        reply_to: str | None = None,
    ) -> bool:
        """Gives a value to the task's oldest step.wait() for that name, or keeps it for the next one.

        key: sending again under it does nothing, and returns False.
        trust: "untrusted" marks the value, and so the step that takes it.
        reply_to: the id of a "question" event. It is refused with InvalidInput unless that wait is still open.
        """
        return await self._engine.aio.run(signals.signal(self._store, task_id, name, value, key, trust, reply_to))

    async def expire(self, /, task_id: str, seconds: float | None) -> bool:
        """Deletes the task after `seconds`, once its work has ended, unless a submit or a commit comes first.

        None keeps it: it cancels that, and the task's retention. Returns whether the task exists.
        """
        return await self._engine.aio.run(retention.expire(self._store, task_id, seconds))

    async def delete(self, /, task_id: str, *, erase_effects: bool = True, expect: str | None = None) -> bool:
        """Removes the task: its memory, runs, in-step effects and archived exports. Returns whether there was one.

        erase_effects: erase the arguments and results of the effects that its steps and locks ran under business
            keys; open ones, when they close. The keys still deduplicate. This works on a task that has expired too.
        expect: its task_version() as you saw it. If it has changed since, this raises StaleDecision.
        """
        return await self._engine.aio.run(retention.delete(self._store, task_id, erase_effects, expect))

    async def task_version(self, /, task_id: str) -> str:
        """For delete(expect=). It changes when a run arrives or ends, and with any write to a task that is idle."""
        return await self._engine.aio.run(retention.version_of(self._store, task_id))

    async def retry_all(
        self,
        /,
        *,
        role: RoleOf[Any] | None = None,
        error: str | type[BaseException] | None = None,
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
        fresh: bool = False,
    ) -> int:
        """Retries the dead letters, and the blocked steps that wait for no decision, that fit. Returns how many.

        `role` is the step's, and `error` any part of its error. At least one filter is needed.
        """
        wanted = bulk.Filter.checked(self._store, role, error, group, tags)
        return await self._engine.aio.run(bulk.retry_all(self._store, wanted, fresh))

    async def cancel_all(
        self,
        /,
        *,
        role: RoleOf[Any] | None = None,
        error: str | type[BaseException] | None = None,
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> int:
        """Cancels the runs in which retry_all() would retry a step. Returns how many.

        Without `error`, also every unfinished run that fits: it began with `role`, or has a step of it now.
        """
        wanted = bulk.Filter.checked(self._store, role, error, group, tags)
        return await self._engine.aio.run(bulk.cancel_all(self._store, wanted))

    async def pause(self, /, role: RoleOf[Any]) -> bool:
        """No step of the role begins until it is resumed. Those that are running finish. False if it was paused."""
        return await self._engine.aio.run(pausing.set_paused(self._store, role, True))

    async def resume(self, /, role: RoleOf[Any]) -> bool:
        """Returns whether the role was paused."""
        return await self._engine.aio.run(pausing.set_paused(self._store, role, False))

    async def export(self, /, task_id: str, path: str | os.PathLike[str]) -> None:
        """Writes all of a task that has no unfinished run to a file or an fsspec URL, as JSON Lines."""
        await self._engine.aio.run(exports.export(self._store, task_id, path))

    async def restore(self, /, path: str | os.PathLike[str]) -> str:
        """Checks an export, and puts its task into this store, which must not have it. Returns the task's id."""
        return await self._engine.aio.run(restoring.restore(self._store, path))

    async def archived(self, /, task_id: str) -> list[str]:
        """Where the task's exports are in the archive, oldest first, for restore()."""
        return await self._engine.aio.run(archiving.exports_of(self._store, self._store.task_id(task_id)))

    async def sweep(self, /) -> None:
        """Acts on everything that is due: retention, delays, deadlines and lapsed leases. Workers do this anyway."""
        await self._engine.aio.run(sweep.sweep(self._store))

    # Listings

    def tasks(self, /) -> AsyncIterator[str]:
        """Every task's id, newest first."""
        return self._engine.aio.iterate(indexes.tasks(self._store))

    async def namespaces(self, /, task_id: str) -> list[str]:
        """The task's namespaces that have entries, by name."""
        return await self._engine.aio.run(memory_listing.namespaces(self._store, task_id))

    async def owners(self, /, task_id: str, mem_ns: str) -> list[str]:
        """The roles that may write the namespace. Any may, while it is empty."""
        return await self._engine.aio.run(memory_listing.owners(self._store, task_id, mem_ns))

    def runs(
        self,
        /,
        task_id: str | None = None,
        *,
        state: RunState | None = None,
        role: RoleOf[Any] | None = None,
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> AsyncIterator[RunStatus]:
        """The runs of one task or of all, newest first: those in that state, begun with that role, and so on."""
        wanted = RunLabels.checked(self._store, role, group, tags)
        return self._engine.aio.iterate(step_listing.runs(self._store, task_id, state, wanted))

    def attention(self, /, kind: AttentionKind | None = None) -> AsyncIterator[Attention]:
        """All that needs a person, or all of one kind, newest first."""
        return self._engine.aio.iterate(attention.items(self._store, kind))

    async def steps(self, /, task_id: str) -> list[StepStatus]:
        """The task's steps that have not landed and joins that have not fired. Dead letters come with their input."""
        return await self._engine.aio.run(step_listing.steps(self._store, task_id))

    def effects(self, /, task_id: str | None = None) -> AsyncIterator[Effect]:
        """The effects that are open (pending, approved, running, unknown, mismatched or duplicated), newest first.

        With `task_id`: all the effects of that task's steps, closed ones too. Of those under a business key, the
        ones that an unfinished step has asked approval for or waited on.
        """
        return self._engine.aio.iterate(effect_listing.effects(self._store, task_id))

    async def incidents(self, /, task_id: str) -> list[Incident]:
        """The task's last 50 refused writes and takeovers, oldest first."""
        return await self._engine.aio.run(memory_listing.incidents(self._store, task_id))

    async def queues(self, /) -> list[QueueStatus]:
        """Each role's depth, the age of its oldest queued step, and its live workers."""
        return await self._engine.aio.run(step_listing.queues(self._store))

    async def close(self) -> None:
        """Stops its background work, closes its connections, and ends its embedded server if it has one."""
        try:
            await self._engine.aclose()
        finally:
            self._close_server()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
