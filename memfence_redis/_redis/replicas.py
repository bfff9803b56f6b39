"""How many replicas must confirm a write: a fixed number, or every one that could be promoted.

A primary knows only who is connected now, and a replica that is cut off can still be promoted. So the highest count
that any client has seen is stored, and it falls only when the primary has changed, when Sentinel or Cluster has marked
the replica as failed, or when that has been gone for so long that a failover would have happened by now.
Under Sentinel a change of primary drops only those that can no longer be promoted, since a second may follow at once.
"""

import contextlib
import re
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson
from hiredis import ReplyError

from .._util.process import PerProcess
from .dialer import Node
from .failures import Retry, confirmation, may_pass, require_confirmed
from .requests import Call
from .topology import Topology
from .wire import Wire

_GLANCE_EVERY, _LOOK_AGAIN = 0.5, 0.2
IS_A_REPLICA = "The server is a replica"
_SILENT_AFTER = 5  # a replica acknowledges each second
# `seen` has the replicas that are online now, and `failed` those that cannot be promoted.
# A restart gives a primary a new id too, and its replicas can still be promoted. So only a promotion is a change.
_UPDATE = """
local seen, raw = cjson.decode(ARGV[1]), redis.call('GET', KEYS[1])
local time, known = redis.call('TIME'), raw and cjson.decode(raw)
local now, replicas, since = tonumber(time[1]), seen.replicas, nil
if known and (known.primary == seen.primary or not seen.promoted or seen.by_address) then
  local standing, count = {}, 0
  for _, addresses in ipairs({ known.replicas, seen.by_address and seen.replicas or {} }) do
    for address in pairs(addresses) do
      if not (standing[address] or seen.failed[address]) then
        standing[address], count = true, count + 1
      end
    end
  end
  if count > seen.count and now < (known.since or now) + seen.gone_for then
    replicas, since = standing, known.since or now
  end
end
local record = next(replicas) and cjson.encode({ primary = seen.primary, replicas = replicas, since = since })
if record or raw then
  redis.call('UNLINK', KEYS[1]) -- first, so that a full server takes the next
end
return record and redis.call('SET', KEYS[1], record) and record or false
"""


class Seen(NamedTuple):
    primary: str
    online: frozenset[str]
    syncing: int
    promoted: bool = True  # False if it is known to have been a primary since it started


class Survey(NamedTuple):
    """So many are `needed` for each write. `limit` says why that is not all that could be promoted, if it is not."""

    needed: int = 0
    online: int = 0
    limit: str | None = None
    seen: Seen | None = None
    record: bytes | None = None
    command: tuple[str, ...] = ()  # that shows them


class Replicas:
    """`key_of` gives a primary's key for the count, if it has a part of the store."""

    def __init__(self, topology: Topology, fixed: int | None, key_of: Callable[[Node], str | None]) -> None:
        self._topology, self.fixed, self._key_of = topology, fixed, key_of
        self._surveys: dict[Node, Survey] = {}
        self._glance_at: dict[Node, float] = {}
        self._short: dict[Node, tuple[float, Survey]] = {}
        self._surveying = PerProcess(threading.Lock)

    def known(self, node: Node) -> int | None:
        """Never waits. With None, the caller must `find` it."""
        if self.fixed is not None:
            return self.fixed
        survey = self._surveys.get(node)
        return survey.needed if survey else None

    def has_none(self, node: Node) -> bool:
        """Whether a write needs neither a confirmation nor a glance for a replica that has joined."""
        survey = self._surveys.get(node)
        return self.known(node) == 0 and not (survey and survey.command and time.monotonic() >= self._glance_at[node])

    def find(self, node: Node, *, at_any_rate: bool = False) -> int:
        """Refuses a write that could not be confirmed, unless it must be made `at_any_rate`."""
        with self._surveying():
            if (count := self.known(node)) is not None:
                return count
            until, survey = self._short.get(node, (0, Survey()))
            if time.monotonic() >= until:
                survey = self.survey(node)
                self._short[node] = time.monotonic() + _LOOK_AGAIN * (survey.online < survey.needed), survey
                if survey.online >= survey.needed and survey.limit != IS_A_REPLICA and self._key_of(node):
                    self._surveys[node], self._glance_at[node] = survey, time.monotonic() + _GLANCE_EVERY
        if survey.online < survey.needed and not at_any_rate:
            raise Retry(
                f"Redis at {self._topology.dialer.describe(node)} has {survey.online} of its {survey.needed} replicas, "
                "and a failover to a missing one would lose the write",
                tip=f"Nothing was written. Writes go on once it is back or marked as failed, or after "
                f"{self._topology.gone_for} s. With replicas=0 they go on regardless.",
            )
        return survey.needed

    def glance(self, node: Node) -> list[tuple[str, ...]]:
        """Now and then, commands to send along with a write, at no further round trip. `check` takes their replies."""
        survey, now = self._surveys.get(node), time.monotonic()
        if not (survey and survey.command) or now < self._glance_at[node]:
            return []
        self._glance_at[node] = now + _GLANCE_EVERY
        return [survey.command, ("GET", key)] if (key := self._key_of(node)) else []

    def confirmation(self, node: Node, call: Call, count: int) -> list[tuple[Any, ...]]:
        """WAIT cannot name replicas, so one that has just joined could answer for one that has just been promoted."""
        survey = self._surveys.get(node)
        who = [survey.command] if survey and survey.command and self._topology.replicas_by_address else []
        return [*confirmation(call, count), *who]

    def check(self, node: Node, call: Call, glanced: list[Any], confirmed: list[Any], count: int) -> None:
        """If the replicas have changed, the write goes again, and its receipt answers once they all have it."""
        try:
            if confirmed:
                require_confirmed(confirmed[0], confirmed[1], count)
            survey = self._surveys.get(node)
            if confirmed[2:] and not (survey and _all_confirmed(survey, confirmed[1], confirmed[2], node)):
                raise Retry("The replicas have changed", in_doubt=True, reroute=False)
            if survey and glanced and not any(isinstance(each, ReplyError) for each in glanced):
                stored, known = (each and orjson.loads(each) for each in (glanced[1], survey.record))
                if _seen_in(glanced[0], node) != survey.seen or stored != known:
                    raise Retry("The replicas have changed", in_doubt=call.writes, reroute=False)
        except Retry:
            self._surveys.pop(node, None)
            raise

    def survey(self, node: Node, *, store: bool = True) -> Survey:
        """On a connection of its own, since an old one may outlive its server's time as the primary."""
        with contextlib.closing(self._topology.dial(node)) as wire:
            try:
                return self._survey(node, wire, store)
            except OSError as error:
                raise Retry(f"Cannot reach Redis at {self._topology.dialer.describe(node)}: {error}") from None

    def _survey(self, node: Node, wire: Wire, store: bool) -> Survey:
        for command in ("INFO", "replication"), ("ROLE",):
            shown = _answer(wire.ask(*command))
            if shown and (isinstance(shown, list) or b"role:" in shown):
                break
        else:
            return Survey(limit="The server hides its replicas")
        if (seen := _seen_in(shown, node)) is None:
            return Survey(limit=IS_A_REPLICA)
        if seen.syncing:  # one that has just got its copy could be promoted, a moment before it shows as online
            _answer(wire.ask("WAIT", len(seen.online) + seen.syncing, 1000))
            seen = _seen_in(_answer(wire.ask(*command)), node) or seen
        key, online = self._key_of(node), len(seen.online)
        record, store = wire.ask("GET", key) if key else None, store and key is not None
        if isinstance(record, ReplyError) and str(record).startswith("MOVED") and not self._topology.sharded:
            return Survey(limit="The server is one node of a Cluster")  # as the write will say
        record = _answer(record)
        if (online or record) and _answer(wire.ask("WAIT", 0, 1)) is None:
            return Survey(online=online, limit="The server refuses WAIT")
        known = orjson.loads(record) if record else {"replicas": {}}
        if store and (online or record):
            failed = self._no_longer_needed(node, seen, known)
            facts = {"primary": seen.primary, "count": online, "gone_for": self._topology.gone_for}
            facts |= {"promoted": seen.promoted, "by_address": self._topology.replicas_by_address}
            facts |= {"replicas": dict.fromkeys(seen.online, True), "failed": dict.fromkeys(failed, True)}
            record = _answer(wire.ask("EVAL", _UPDATE, 1, key, orjson.dumps(facts)))
            known = orjson.loads(record) if record else {"replicas": {}}
        count = len(known["replicas"]) if known.get("primary") == seen.primary or not seen.promoted else 0
        return Survey(max(count, online), online, None, seen, record, command)

    def _no_longer_needed(self, node: Node, seen: Seen, known: dict[str, Any]) -> set[str]:
        topology, missing = self._topology, set(known["replicas"]) - seen.online
        if not missing or (len(known["replicas"]) <= len(seen.online) and not topology.replicas_by_address):
            return set()
        if seen.promoted and known["primary"] != seen.primary:
            return missing - topology.other_candidates(node)
        return topology.failed_replicas(node, missing, len(seen.online))


def _all_confirmed(survey: Survey, count: int, shown: Any, node: Node) -> bool:
    now = None if isinstance(shown, ReplyError) else _seen_in(shown, node)
    return bool(now and survey.seen and now.online == survey.seen.online and count >= survey.needed)


def _answer(reply: Any) -> Any:
    """None if the server refuses the command for good. The write that follows will say so, if that matters."""
    if isinstance(reply, ReplyError) and may_pass(str(reply)):
        raise Retry(f"Redis refused the call: {reply}")
    return None if isinstance(reply, ReplyError) else reply


def _seen_in(shown: Any, node: Node) -> Seen | None:
    """None on a replica. A backup that is being made shows as a replica without a port."""
    if isinstance(shown, list):
        if shown[0] != b"master":
            return None
        return Seen(str(node), frozenset(f"{ip.decode()}:{int(port)}" for ip, port, _ in shown[2] if int(port)), 0)
    text = shown.decode(errors="replace")
    found = re.findall(r"slave\d+:ip=([^,]*),port=([1-9]\d*),state=(\w+),offset=-?\d+,lag=(\d+)", text)
    online = (f"{ip}:{port}" for ip, port, state, lag in found if state == "online" and int(lag) < _SILENT_AFTER)
    primary, syncing = "".join(re.findall(r"master_replid:(\w+)", text)), sum(each[2] != "online" for each in found)
    promoted = f"master_replid2:{'0' * 40}" not in text
    return Seen(primary, frozenset(online), syncing, promoted) if "role:master" in text else None
