"""One asyncio connection, shared by every caller: the calls of one tick go out in one write."""

import asyncio
import contextlib
from collections import deque
from queue import SimpleQueue
from typing import Any

import hiredis

from .._util.outcomes import Outcome, outcome_of
from .._util.threads import start_thread
from .wire import Wire

# Sent as soon as there are this many, so that Redis works on them while Python prepares the next.
_FULL_BATCH = 16
_CHECKS_PER_TIMEOUT = 4


class Link:
    """Replies are futures. They fail with OSError if the connection does."""

    def __init__(self, wire: Wire, extra_time: float) -> None:
        self.loop = asyncio.get_running_loop()
        self.closed, self.cohort = False, wire.cohort
        self.loading: set[object] = set()  # scripts whose source is on its way
        self._wire, self._extra_time = wire, extra_time
        self._unsent: list[bytes] = []
        self._pending: deque[asyncio.Future[Any]] = deque()
        self._confirmation: tuple[list[tuple[Any, ...]], list[asyncio.Future[Any]]] | None = None
        self._confirming: asyncio.Future[Any] | None = None

    def send(self, command: tuple[Any, ...]) -> asyncio.Future[Any]:
        lone = not self._pending
        future = self._queue(command)
        if lone or len(self._unsent) >= _FULL_BATCH:
            self._flush()
        elif len(self._unsent) == 1:
            self.loop.call_soon(self._flush)
        return future

    async def send_confirmed(self, command: tuple[Any, ...], confirmation: list[tuple[Any, ...]]) -> list[Any]:
        """The replies to the command and to the confirmation, which all the calls of one write share."""
        self._confirmation = self._confirmation or (
            confirmation,
            [self.loop.create_future() for _ in confirmation],
        )
        shared, reply = self._confirmation[1], self._queue(command)
        self.loop.call_soon(self._flush)
        await asyncio.wait([reply, *shared])
        return [future.result() for future in (reply, *shared)]

    def _queue(self, command: tuple[Any, ...]) -> asyncio.Future[Any]:
        if self.closed:
            raise ConnectionResetError("the connection was closed")
        self._unsent.append(hiredis.pack_command(command))
        future = self.loop.create_future()
        self._pending.append(future)
        return future

    def _take_unsent(self) -> tuple[bytes, int]:
        # One WAIT at a time: each can hold the connection for a second, and the next covers all writes before it.
        if self._confirmation and (self.closed or not self._confirming or self._confirming.done()):
            self._confirming = self._confirmation[1][-1]
            if not self.loop.is_closed():
                self._confirming.add_done_callback(lambda _: self._flush())
            self._unsent += map(hiredis.pack_command, self._confirmation[0])
            self._pending += self._confirmation[1]
            self._confirmation = None
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent), len(unsent)

    def _flush(self) -> None:
        raise NotImplementedError

    def close(self, error: OSError | None = None) -> None:
        self.closed = True
        self._take_unsent()
        while self._pending:
            future = self._pending.popleft()
            if not future.done() and not self.loop.is_closed():
                future.set_exception(error or ConnectionResetError("the connection was closed"))
                future.exception()  # its caller may have gone
        self._wire.close()


class SocketLink(Link):
    """Reads and writes the socket from the event loop."""

    def __init__(self, wire: Wire, extra_time: float) -> None:
        super().__init__(wire, extra_time)
        sock = wire.plain_socket()
        assert sock
        self._socket, self._descriptor, self._reader = sock, sock.fileno(), hiredis.Reader()
        self._backlog = bytearray()
        self._quiet_checks = 0
        self._watchdog: asyncio.TimerHandle | None = None
        self.loop.add_reader(self._descriptor, self._read)
        sock.setblocking(False)

    def _flush(self) -> None:
        data, _ = self._take_unsent()
        if not data:
            return
        if not self._backlog:
            sent = self._write(data)
            if sent < len(data) and not self.closed:
                self._backlog += data[sent:]
                self.loop.add_writer(self._descriptor, self._drain)
        else:
            self._backlog += data
        self._watchdog = self._watchdog or self._watch()

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self.close(error)
            return 0

    def _drain(self) -> None:
        del self._backlog[: self._write(self._backlog)]
        self._quiet_checks = 0
        if not self._backlog and not self.closed:
            self.loop.remove_writer(self._descriptor)

    def _read(self) -> None:
        try:
            data = self._socket.recv(65536)
            if not data:
                return self.close()
            self._quiet_checks = 0
            self._reader.feed(data)
            while (reply := self._reader.gets()) is not False:
                future = self._pending.popleft()
                if not future.done():
                    future.set_result(reply)
        except BlockingIOError:
            pass
        except OSError as error:
            self.close(error)
        except (hiredis.ProtocolError, IndexError):
            self.close(OSError("what answered is not Redis"))
        return None

    def _watch(self) -> asyncio.TimerHandle:
        return self.loop.call_later((self._wire.timeout + self._extra_time) / _CHECKS_PER_TIMEOUT, self._check)

    def _check(self) -> None:
        """Counts checks rather than seconds, so that a stalled event loop is not taken for a dead server."""
        self._quiet_checks = self._quiet_checks + 1 if self._pending else 0
        if self._quiet_checks > _CHECKS_PER_TIMEOUT:
            self.close(TimeoutError("it timed out"))
        self._watchdog = self._watch() if self._pending else None

    def close(self, error: OSError | None = None) -> None:
        if not self.closed and not self.loop.is_closed():
            self.loop.remove_reader(self._descriptor)
            self.loop.remove_writer(self._descriptor)
            if self._watchdog:
                self._watchdog.cancel()
        super().close(error)


class ThreadLink(Link):
    """Hands each batch to its thread: for TLS, for in-process servers, and for loops that cannot watch a socket.

    The thread is its own, so that a call on an open link never depends on starting one.
    """

    def __init__(self, wire: Wire, extra_time: float) -> None:
        super().__init__(wire, extra_time)
        self._busy = False
        self._batches: SimpleQueue[tuple[bytes, int] | None] = SimpleQueue()
        start_thread("memfence-link", self._serve)

    def _flush(self) -> None:
        if not self._busy and (batch := self._take_unsent())[1]:
            self._busy = True
            self._batches.put(batch)

    def _serve(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            for batch in iter(self._batches.get, None):
                self.loop.call_soon_threadsafe(self._deliver, outcome_of(self._exchange, *batch))

    def _exchange(self, data: bytes, count: int) -> list[Any]:
        self._wire.send(data)
        return [self._wire.receive(self._extra_time) for _ in range(count)]

    def _deliver(self, exchange: Outcome) -> None:
        self._busy = False
        if self.closed or exchange.error:
            return self.close(OSError(str(exchange.error)))
        for reply in exchange.value:
            future = self._pending.popleft()
            if not future.done():
                future.set_result(reply)
        return self._flush()

    def close(self, error: OSError | None = None) -> None:
        self._batches.put(None)
        super().close(error)


def link_for(wire: Wire, extra_time: float) -> Link:
    if wire.plain_socket():
        with contextlib.suppress(NotImplementedError):
            return SocketLink(wire, extra_time)
    return ThreadLink(wire, extra_time)
