"""How many more steps a worker has room for."""

import asyncio


class Slots:
    def __init__(self, size: int) -> None:
        self.free = size
        self.changed = asyncio.Event()  # there is more room, or something new to fill it with

    def release(self, count: int) -> None:
        self.free += count
        self.changed.set()
