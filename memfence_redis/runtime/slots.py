"""How many more steps a worker has room for."""

import asyncio


class Slots:
    def __init__(self, size: int) -> None:
        self.free = size
        self._in_line = asyncio.Lock()  # first come, first served: no queue is starved by a busier one
        self._freed = asyncio.Event()

    async def reserve(self, most: int) -> int:
        """Waits for at least one."""
        async with self._in_line:
            while not self.free:
                self._freed.clear()
                await self._freed.wait()
            count = min(most, self.free)
            self.free -= count
            return count

    def release(self, count: int) -> None:
        self.free += count
        self._freed.set()
