"""An attempt's waits, as far as Redis is concerned: opening them, giving them up, and hearing which have ended."""

import heapq
import logging
import math
import threading
import time
from itertools import islice
from typing import Any, NamedTuple

from .._redis.requests import Op
from .._runs import waking
from .._store import records
from .._store.script import without_unset
from .._util import log
from .checkpoints import Checkpoints
from .claim import Claim, Spent
from .scripts import WAIT, Ask, WaitArgs
from .underway import Underway
from .unmatched import Recorded

_PAGE, _PAGE_BYTES = 30, 2**20
_LOOK_AGAIN = 0.1  # while siblings keep a step running
_REPLAY_COSTS = 0.00005  # seconds for each entry


class Wanted(NamedTuple):
    ask: Ask
    text: bytes | None = None  # its question, or its child's input


class OpenWaits:
    def __init__(self, claim: Claim, checkpoints: Checkpoints) -> None:
        self._claim, self._checkpoints, self._lock = claim, checkpoints, threading.Lock()
        self.items: dict[int, Recorded] = {}  # all that its journal has
        self.heard = self._ends = claim.record["replay"].get("ends", 0)
        self._awaited: dict[int, tuple[Wanted, list[Underway]]] = {}
        # An exchange may be cut short or overtaken, so each of these stays until the very same has had its reply.
        self._to_ask: dict[int, object] = {}
        self._to_drop: dict[int, dict[str, Any]] = {}
        self._tills: list[tuple[int, int]] = []
        self._to_wake: list[str] = []
        self.has_missed_an_end = False
        self._clock, self._looked = (claim.began, claim.taken_at), -math.inf

    def now(self) -> int:
        return self._clock[0] + int(1000 * (time.monotonic() - self._clock[1]))

    def join(self, call: Underway, item: Recorded, wanted: Wanted) -> bool:
        """Returns whether the call must wait."""
        wait, number = item.wait, item.number
        is_new_round = wait and wait.get("round") != self._claim.record["replay"].get("round")
        with self._lock:
            self.items[number] = item
            if wait and is_new_round and "ended" not in item.entry and item.is_asked_again:
                wanted.ask["again"], wait = True, None
            if wait and wait["state"] not in ("open", "dropped") and number not in self._to_drop:
                return False
            if not wait or wait["state"] == "dropped" or number in self._to_drop:
                self._to_ask[number] = object()
            elif "till" in wait:
                heapq.heappush(self._tills, (wait["till"], number))
            self._awaited.setdefault(number, (wanted, []))[1].append(call)
            return True

    def drop(self, item: Recorded, call: Underway | None = None, *, for_good: bool = False) -> bool:
        """Returns False if another call still waits for it."""
        with self._lock:
            calls = self._awaited[item.number][1] if item.number in self._awaited else []
            if call in calls and len(calls) > 1:  # it has an id, and was asked for twice
                calls.remove(call)
                return False
            if calls or for_good or (item.wait and item.wait["state"] in ("open", "offered")):
                self._to_drop[item.number] = without_unset({"number": item.number, "for_good": for_good})
            self._awaited.pop(item.number, None)
            self._to_ask.pop(item.number, None)
            return True

    def send_drops(self) -> Op[None]:
        """As the attempt ends. If it then hears that a wait has ended, that is too late, and it must not park."""
        while self._to_drop:
            if (yield from self.exchange(is_ending=True)):
                self.has_missed_an_end = True

    def give_signals_back(self) -> Op[None]:
        """A dead letter keeps only those that its handler was given."""
        for item in list(self.items.values()):
            if item.entry["wait"].startswith("signal:"):
                self.drop(item)
        return self.send_drops()

    @property
    def has_news(self) -> bool:
        return bool(self._to_ask or self._to_drop or self.heard < self._ends)

    @property
    def is_due(self) -> bool:
        with self._lock:
            while self._tills and self._tills[0][0] <= self.now():
                if (number := heapq.heappop(self._tills)[1]) in self._awaited:
                    self._to_ask[number] = object()
        return self.has_news or (bool(self._awaited) and time.monotonic() > self._looked + _LOOK_AGAIN)

    def due_in(self, is_heeded: bool) -> float:
        return min([_LOOK_AGAIN, *((till - self.now()) / 1000 for till, _ in self._tills[:1] if is_heeded)])

    @property
    def linger(self) -> float:
        """A step stays for as long as a replay would take, so that many waits do not each cost one."""
        return _REPLAY_COSTS * max(self._checkpoints.last_entry - 100, 0)

    def still_open(self) -> list[records.Wait]:
        found = (self.items[number].wait for number in self._awaited.copy())
        return [wait for wait in found if wait]

    def exchange(self, *, is_ending: bool = False) -> Op[list[Underway]]:
        """Sends a page of its news. Returns the calls whose waits have ended."""
        claim, store = self._claim, self._claim.store
        with self._lock:  # the newest first, so that signals are given back in their order
            drops = {number: self._to_drop[number] for number in heapq.nlargest(_PAGE, self._to_drop)}
            asked, asks, texts = dict[int, object](), list[Ask](), list[bytes]()
            for number, token in islice(self._to_ask.items(), 0 if is_ending else _PAGE - len(drops)):
                ask, text = self._awaited[number][0]
                asks.append({**ask, "number": number, "text": len(texts)} if text else {**ask, "number": number})
                asked[number], texts = token, [*texts, text] if text else texts
                if sum(map(len, texts)) > _PAGE_BYTES:
                    break
        conditions = yield from self._checkpoints.conditions(is_ending=is_ending)
        args: WaitArgs = {
            **conditions,
            "roles": list(dict.fromkeys([claim.rules.name, *(ask["role"] for ask in asks if "role" in ask)])),
            "asks": asks,
            "drops": list(drops.values()),
            "heard": self.heard,
            "deepest": store.limits.depth,
            "events_kept": math.ceil(store.limits.events_kept * 1000),
            "texts": texts,
        }
        reply = yield from WAIT(store, claim.task_id, args)
        if reply["outcome"] == "over_budget":
            raise Spent(reply["why"])
        self._checkpoints.require_met(conditions, reply["outcome"], reply.get("ns"))
        self._to_wake += reply.get("wake", ())
        if len(self._to_ask) + len(self._to_drop) <= len(asked) + len(drops) and self._to_wake:
            yield from waking.act_on_named_timers(store, {"wake": self._to_wake})  # once for all pages
            self._to_wake = []
        with self._lock:
            for pending, sent in (self._to_ask, asked), (self._to_drop, drops):
                for number in [number for number, token in sent.items() if pending.get(number) is token]:
                    del pending[number]
            self._looked = time.monotonic()
            self._clock, self._ends = (reply["now"], self._looked), reply["ends"]
            self.heard = max(self.heard, args["heard"] + len(reply["ended"]))
            for wait in reply.get("waits", ()):
                self._note_state(wait)
            return [
                call for raw, value in reply["ended"] for call in self._note_end(records.parse(raw, "a wait"), value)
            ]

    def _note_state(self, wait: records.Wait) -> None:
        item = self.items[wait["number"]]
        if item.wait is None and wait["number"] in self._awaited:
            report(self._claim, "wait_began", item, wait)
        if wait["state"] in ("open", "dropped"):
            item.wait = wait
        if wait["state"] == "open" and "till" in wait:
            heapq.heappush(self._tills, (wait["till"], wait["number"]))

    def _note_end(self, wait: records.Wait, value: bytes | None) -> list[Underway]:
        number = wait["number"]
        if number in self._to_ask or number in self._to_drop or wait["state"] == "open" or number not in self.items:
            return []
        self.items[number].wait, self.items[number].result = wait, value
        if wait["state"] == "dropped" and number in self._awaited:  # by Redis, while this step was halted
            self._to_ask[number] = object()
            return []
        return self._awaited.pop(number, (None, []))[1]


def report(claim: Claim, event: str, item: Recorded, wait: records.Wait) -> None:
    if log.wanted(logging.DEBUG):
        kind, _, name = item.entry["wait"].partition(":")
        fields: dict[str, Any] = {"task_id": claim.task_id, "step_id": claim.step_id, "agent_id": claim.rules.name}
        if event == "wait_ended":
            fields["outcome"] = "done" if kind == "sleep" or wait["state"] == "offered" else wait["state"]
        log.emit(logging.DEBUG, event, **fields, kind=kind, name=name, child=wait.get("child"))
