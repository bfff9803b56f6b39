"""Replaying parallel memos and calls in the order in which they first ended.

On a replay they are all ready at once. Left to themselves, the branches that await them would go on in another
order: they would take a semaphore, or make equal calls, the other way round.
"""

import asyncio
import heapq
import itertools

# Enough turns of the event loop for a branch that was given its result to get to its next call.
_TURNS_BETWEEN = 12


class FirstOrder:
    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._is_releasing = False

    async def wait(self, ended: float) -> None:
        loop = asyncio.get_running_loop()
        heapq.heappush(self._waiting, (ended, next(self._arrivals), turn := loop.create_future()))
        if not self._is_releasing:
            self._is_releasing = True
            self._release(loop, _TURNS_BETWEEN)
        await turn

    def _release(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        if not turns:
            *_, first = heapq.heappop(self._waiting)
            if not first.done():
                first.set_result(None)
        self._is_releasing = bool(self._waiting)
        if self._waiting:
            loop.call_soon(self._release, loop, turns - 1 if turns else _TURNS_BETWEEN)
