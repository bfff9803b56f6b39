"""Gathers the requests of one turn of an event loop that can share a call."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from itertools import zip_longest
from typing import Any

from .requests import BatchMember, Op

MOST_MEMBERS = 16
_Members = dict[asyncio.Future[Any], Any]


class Batcher:
    """A call has a task of its own, so that a member who is cancelled takes no other along."""

    def __init__(self, run: Callable[[Op[list[Any]]], Awaitable[list[Any]]]) -> None:
        self._run, self._one_at_a_time = run, asyncio.Lock()
        self._gathering: dict[Hashable, _Members] = {}
        self._sending: set[asyncio.Task[None]] = set()

    def join(self, request: BatchMember) -> asyncio.Future[Any]:
        loop, members = asyncio.get_running_loop(), self._gathering.get(request.key)
        if members is None or len(members) == MOST_MEMBERS:
            members = self._gathering[request.key] = {}
            task = loop.create_task(self._send(request, members))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)
        future = loop.create_future()
        members[future] = request.member
        return future

    async def _send(self, first: BatchMember, members: _Members) -> None:
        if self._gathering.get(first.key) is members:
            del self._gathering[first.key]
        try:
            replies = await self._run(first.send(list(members.values())))
            async with self._one_at_a_time:
                for future, reply in zip_longest(members, replies):
                    if not future.done():
                        future.set_result(reply)
                if len(members) > 1:
                    # Two turns of the loop, in which they make their next call. Redis then works on that while
                    # Python works on the next batch; otherwise the two would take turns.
                    await asyncio.sleep(0)
                    await asyncio.sleep(0)
        except Exception as error:
            for future in members:
                if not future.done():
                    future.set_exception(error)
        finally:
            for future in members:
                future.cancel()

    def close(self) -> None:
        for task in list(self._sending):
            if not task.get_loop().is_closed():
                task.get_loop().call_soon_threadsafe(task.cancel)
