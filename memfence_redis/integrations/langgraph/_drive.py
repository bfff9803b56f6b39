"""Each rule is a generator that yields what to call on a client. These run one, blocking or awaited."""

from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any, TypeAlias, TypeVar

from memfence_redis import AsyncMemFence, MemFence

T = TypeVar("T")
Op: TypeAlias = Generator[Callable[[Any], Any], Any, T]
# Some items of a listing, and the operation that fetches the next.
Page: TypeAlias = tuple[list[T], "Op[Any] | None"]


def run(fence: MemFence, op: Op[T]) -> T:
    resume: Callable[[Any], Any] = op.send
    reply: Any = None
    while True:
        try:
            call = resume(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            reply = call(fence)
            resume, reply = op.send, list(reply) if isinstance(reply, Iterator) else reply
        except Exception as error:
            resume, reply = op.throw, error


async def arun(fence: AsyncMemFence, op: Op[T]) -> T:
    resume: Callable[[Any], Any] = op.send
    reply: Any = None
    while True:
        try:
            call = resume(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            reply = call(fence)
            resume, reply = op.send, [item async for item in reply] if isinstance(reply, AsyncIterator) else await reply
        except Exception as error:
            resume, reply = op.throw, error
