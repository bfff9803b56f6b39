"""Wakes all of a process's readers from one blocking read, or one for each slot where Redis has shards."""

import contextlib
import threading
import time
import weakref
from collections import defaultdict
from typing import Any

from hiredis import ReplyError, pack_command

from .._util.threads import NoThread, start_thread
from .requests import Watch, backoff
from .topology import Topology
from .wire import Wire

_BLOCK = 2.0
_LATE = 1.0  # nobody is woken while a connection is silent, so it is given up sooner than any other
_KEPT = 1000  # a stream keeps at least this many entries, so a longer read may have missed some
_Streams = tuple[tuple[str, int], ...]


class Listener:
    """Whenever it may have missed an entry, it wakes every watch on those streams. So trouble costs only polling."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self._lock = topology, threading.Lock()
        self._watches = defaultdict[str, dict[bytes, list[weakref.ref[Watch]]]](dict)
        self._listening: dict[_Streams, Wire | None] = {}
        self._apart, self._closed = topology.sharded, False

    def add(self, watch: Watch) -> bool:
        """Returns False if there is no thread to listen on, so that the watcher must look by itself."""
        streams = tuple(each for each in watch.streams if each[0] == watch.stream) if self._apart else watch.streams
        with self._lock:
            self._closed = False
            if streams not in self._listening:
                try:
                    start_thread("memfence-listen", lambda: self._listen(streams))
                except NoThread:
                    return False
                self._listening[streams] = None
            self._watches[watch.stream].setdefault(watch.topic, []).append(weakref.ref(watch))
            return True

    def _wake(self, stream: str, topics: set[bytes] | None = None) -> None:
        with self._lock:
            watched = self._watches[stream]
            woken = [held() for topic in list(watched if topics is None else topics) for held in watched.pop(topic, ())]
        for watch in filter(None, woken):
            watch.changed.set_result(None)

    def _is_needed(self, streams: _Streams) -> bool:
        with self._lock:
            for stream, _ in streams:
                live = ((topic, [held for held in each if held()]) for topic, each in self._watches[stream].items())
                self._watches[stream] = {topic: watches for topic, watches in live if watches}
            is_split = self._apart and len(streams) > 1
            if not (self._closed or is_split) and any(self._watches[stream] for stream, _ in streams):
                return True
            del self._listening[streams]
            return False

    def _listen(self, streams: _Streams) -> None:
        topology, slot, pauses = self._topology, streams[0][1], backoff(0.05, 0.5)
        while True:
            try:
                wire = self._listening[streams] = topology.dial(topology.find(slot))
                wire.timeout = min(wire.timeout, _LATE)
                with contextlib.closing(wire):
                    self._read(wire, streams)
                    is_needed = False
            except Exception as error:
                self._apart |= "CROSSSLOT" in str(error)  # a proxy, with shards behind it
                if not self._closed:
                    topology.doubt(slot)
                    time.sleep(next(pauses))
                is_needed = self._is_needed(streams)
            for stream, _ in streams:
                self._wake(stream)
            if not is_needed:
                return

    def _read(self, wire: Wire, streams: _Streams) -> None:
        """Returns once a whole wait has passed and nobody is watching."""
        positions = {}
        for stream, _ in streams:
            last = _ask(wire, "XREVRANGE", stream, "+", "-", "COUNT", 1)
            positions[stream] = last[0][0] if last else b"0"
            self._wake(stream)
        check_at = time.monotonic() + _BLOCK
        while True:
            if self._closed or time.monotonic() >= check_at:
                if not self._is_needed(streams):
                    return
                check_at = time.monotonic() + _BLOCK
            command = "XREAD", "BLOCK", int(_BLOCK * 1000), "STREAMS", *positions, *positions.values()
            for name, entries in _ask(wire, *command) or ():
                positions[name.decode()] = entries[-1][0]
                self._wake(name.decode(), {fields[1] for _, fields in entries} if len(entries) < _KEPT else None)

    def close(self) -> None:
        with self._lock:
            self._closed, wires = True, list(self._listening.values())
        for wire in filter(None, wires):
            wire.interrupt()


def _ask(wire: Wire, *command: Any) -> Any:
    wire.send(pack_command(command))
    if isinstance(reply := wire.receive(extra_time=_BLOCK), ReplyError):
        raise reply
    return reply
