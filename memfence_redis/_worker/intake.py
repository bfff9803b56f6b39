"""The loop that fills a worker's free slots with the steps on offer."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence

from .._redis.requests import pause_after
from .._store import timers
from .._store.keys import Partition
from .._store.timers import Timer
from .._util import log
from ..app import OUTBOX_ROLE, Role
from .attempt import Attempt
from .backlog import Backlog, Queue, Share
from .context import Context
from .offers import Message, Offer
from .permits import Permit
from .scripts import TAKE, Ask, TakeArgs, TakeReply
from .watch import Watch

_TAKE_PATIENCE = 1  # the intake reports an outage and asks again, and a stopping worker waits for its takes
_SLOW_LOOK = 0.05  # a shard that takes longer holds up no other
_PERMIT_POLL = 0.05


class Intake:
    """The attempts that it has started are in `attempts` for as long as they run."""

    def __init__(self, context: Context, attempts: set[Attempt], shards: Sequence[Sequence[Partition]]) -> None:
        self._context, self._attempts = context, attempts
        self._slots, self._run_op = context.slots, context.engine.aio.run
        self._backlog = context.backlog = Backlog()
        self.watches = [Watch(context, (*context.roles.values(), OUTBOX_ROLE), shard) for shard in shards]
        self._watch_of = {each: watch for watch, shard in zip(self.watches, shards, strict=True) for each in shard}

    async def run(self) -> None:
        slots, backlog = self._slots, self._backlog
        try:
            while True:
                await slots.changed.wait()
                if slots.free and (stale := [watch for watch in self.watches if watch.is_stale]):
                    await asyncio.wait([self._context.spawn(watch.refresh()) for watch in stale], timeout=_SLOW_LOOK)
                slots.changed.clear()
                for share in backlog.share_out(slots.free):
                    self._start(share)
                if slots.free:
                    for watch in self.watches:
                        watch.listen()
                else:
                    self._pass_on()
        finally:
            self._pass_on()

    def _pass_on(self) -> None:
        """Has another worker woken for the offers that this one has no room for."""
        for queue in self._backlog.offered():
            if queue.woken and not queue.taking:
                self._start(Share(queue, 0, None))

    def _start(self, share: Share) -> None:
        self._slots.free -= share.steps
        share.queue.taking, share.queue.woken = True, False
        if share.steps and share.queue.role.limits:
            self._backlog.held_back[share.queue.role.rules.name] = math.inf  # it asks for one permit at a time
        self._context.spawn(self._take_share(share, share.queue.offer))

    async def _take_share(self, share: Share, offer: Offer | None) -> None:
        """Whatever it starts, or asks a permit for, has one of the share's slots and releases that itself."""
        queue, role, used = share.queue, share.queue.role, 0
        try:
            if share.steps and role.limits:
                used = await self._take_with_permit(share)
            elif share.steps and offer and (lone := offer.lone_message(role.rules.name)):
                used = await self._begin_directly(queue, lone)
            else:
                used = await self._take(share, ())
        except Exception as error:
            self._watch_of[queue.partition].fail(error)
        finally:
            queue.taking = False
            self._slots.release(share.steps - used)

    async def _take_with_permit(self, share: Share) -> int:
        role, used, pause, permits = share.queue.role, 0, 0.0, list[Permit]()
        back_in, lease = 0.0, self._context.lease_ms / 1000
        try:
            for limit in role.limits:
                permit = Permit(self._context.engine.store, role, limit, self._context.lease_ms)
                if not await self._run_op(permit.ask()):
                    pause = back_in = permit.wait or pause_after(1, _PERMIT_POLL, _PERMIT_POLL)
                    if permits and pause > lease:  # the earlier limits keep its place only for the last of a long wait
                        pause, back_in = pause - lease, 0
                    return 0
                permits.append(permit)
            return (used := await self._take(share, permits))
        finally:
            try:
                for permit in () if used else permits:
                    await self._run_op(permit.give_back(used=False, back_in=back_in))
            finally:
                self._hold_back(role, pause)

    def _hold_back(self, role: Role, seconds: float) -> None:
        self._backlog.held_back[role.rules.name] = time.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds and seconds + 0.001, self._slots.changed.set)

    async def _begin_directly(self, queue: Queue, message: Message) -> int:
        """Takes and begins in one script. Without this, a lone step starts 18% later (the benchmark's `latency`)."""
        attempt = self._attempt_at(queue, message)
        reply = await attempt.begin(untaken=True, patience=_TAKE_PATIENCE)
        self._note(queue, reply.get("offer"))
        if "step" not in reply and reply["outcome"] != "suspect":
            return 0
        self._context.spawn(self._run(attempt, ()))
        return 1

    async def _take(self, share: Share, permits: Sequence[Permit]) -> int:
        queue, args = share.queue, self._take_args(share.queue, share.steps)
        args["owed"] = share.owed
        reply = await self._send_take(queue, args, permits)
        if asks := reply.get("asks", ()):
            # A group that gets its permit has a turn again, so what is to start next is not known until then.
            with self._backlog.asking(queue, {ask["priority"] for ask in asks}):
                asking = [self._context.spawn(self._take_of_group(queue, ask, permits)) for ask in asks]
                await asyncio.wait(asking, timeout=_SLOW_LOOK)
        return len(reply.get("messages", ())) + len(asks)

    async def _take_of_group(self, queue: Queue, ask: Ask, permits: Sequence[Permit]) -> None:
        """If this fails, the group's timer ends its rest."""
        args, is_started = self._take_args(queue, 1), False
        rest = timers.rest(queue.partition, queue.role.rules.name, ask["group"])
        permit = Permit(self._context.engine.store, queue.role, queue.role.group_limit, self._context.lease_ms, rest)
        try:
            if await self._run_op(permit.ask(ask["steps"])):
                permits = (*permits, permit)
                args.update({"group": ask["group"], "priority": permit.priority, "is_next": permit.is_next})
                is_started = "messages" in await self._send_take(queue, args, permits)
        except Exception as error:
            self._watch_of[queue.partition].fail(error)
        finally:
            self._slots.release(0 if is_started else 1)
        if not is_started:
            self._backlog.missed(queue, ask["priority"])
            await self._give_back(queue.role, permits, used=False)

    def _take_args(self, queue: Queue, count: int) -> TakeArgs:
        role, lease = queue.role, self._context.lease_ms
        return {"roles": [role.rules.name], "count": count, "lease": lease, "limits": bool(role.group_limit)}

    async def _send_take(self, queue: Queue, args: TakeArgs, permits: Sequence[Permit]) -> TakeReply:
        """Starts an attempt for each step that it gets."""
        store, partition = self._context.engine.store, queue.partition
        reply = await self._run_op(TAKE(store, "", args, partition=partition, patience=_TAKE_PATIENCE))
        self._note(queue, reply.get("offer"))
        for message_id, step in reply.get("messages", ()):
            self._context.spawn(self._run(self._attempt_at(queue, Message(message_id, Timer.parse(step))), permits))
        if "unreadable" in reply:
            log.emit(logging.ERROR, "message_unreadable", agent_id=args["roles"][0], moved_to=partition.unreadable)
        return reply

    def _note(self, queue: Queue, offer: str | None) -> None:
        if offer or not queue.woken:  # or else a newer one has come meanwhile
            self._backlog.note(queue, Offer.parse(offer) if offer else None)

    def _attempt_at(self, queue: Queue, message: Message) -> Attempt:
        return Attempt(self._context, queue.role, queue.partition, message.step.task_id, message)

    async def _run(self, attempt: Attempt, permits: Sequence[Permit]) -> None:
        used, attempt.permits = True, permits
        self._attempts.add(attempt)
        try:
            used = await attempt.run()
        finally:
            self._attempts.discard(attempt)
            if attempt.successor:
                self._context.spawn(self._run(attempt.successor, ()))
            else:
                self._slots.release(1)
            if permits and await attempt.outlast_tools():  # or else they lapse once the worker has gone
                await self._give_back(attempt.role, permits, used)

    async def _give_back(self, role: Role, permits: Sequence[Permit], used: bool) -> None:
        for permit in permits:
            await self._run_op(permit.give_back(used))
        freed = {limit for limit in role.limits if limit.concurrency or not used}
        for other in self._context.roles.values() if freed else ():
            shares_one = other is role or any(limit.name and limit in freed for limit in other.limits)
            if shares_one and self._backlog.held_back.get(other.rules.name) != math.inf:
                self._hold_back(other, 0)
