"""Which server has a slot, and how to reach it: standalone, Sentinel or Cluster."""

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar

from hiredis import ReplyError

from .._util.process import PerProcess
from .._util.threads import in_thread
from ..errors import ConfigError
from .dialer import Dialer, Node
from .failures import Retry
from .requests import SLOTS
from .wire import Cohort, Wire

T = TypeVar("T")


class Topology:
    """A single server. `known` never waits; `find` may."""

    sharded = False
    gone_for = 60  # seconds after which a missing replica is no longer waited for
    replicas_by_address = False  # if not, a replica that joins takes the place of one that is missing

    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self.reached = False
        self._cohorts: dict[Node, Cohort] = {}

    @property
    def address(self) -> str:
        """Without the login, so that it can be shown."""
        return self.dialer.describe(self.dialer.node)

    def known(self, slot: int) -> Node | None:
        return self.dialer.node

    def last_known(self, slot: int) -> Node | None:
        """Unlike `known`, it stays the same while the slot is in doubt."""
        return self.known(slot)

    def find(self, slot: int) -> Node:
        return self.dialer.node

    def doubt(self, slot: int) -> None:
        """The node for this slot failed, or says that the slot is not its own."""

    def primaries(self) -> list[Node]:
        return [self.find(0)]

    def failed_replicas(self, primary: Node, missing: set[str], online: int) -> set[str]:
        """Those of its missing replicas that whoever could promote them has marked as failed."""
        return set()

    def other_candidates(self, primary: Node) -> set[str]:
        """The replicas that could still be promoted in place of this new primary, before they follow it."""
        return set()

    def standing_replicas(self, primary: Node) -> int | None:
        """How many it has not marked so, if that is known."""
        return None

    def dial(self, node: Node) -> Wire:
        wire = self.dialer.dial(node)
        if node not in self._cohorts or self._cohorts[node].lost:
            self._cohorts[node] = wire.cohort
        wire.cohort = self._cohorts[node]
        return wire


class Sentinel(Topology):
    # After a manual failover the old primary goes on taking writes, and loses them, until it is told.
    _RECHECK_SECONDS = 0.5
    gone_for = 300
    replicas_by_address = True  # one that has left may have been promoted, while its primary lives on

    def __init__(
        self, dialer: Dialer, sentinels: Sequence[Dialer], service: str, forced_host: str | None = None
    ) -> None:
        super().__init__(dialer)
        self._sentinels, self._service, self._forced_host = list(sentinels), service, forced_host
        self._rechecking = PerProcess(threading.Event)
        self._primary: Node | None = None
        self._recheck_at = self._too_old_at = 0.0

    def known(self, slot: int) -> Node | None:
        """A busy client rechecks in the background; one that has been idle asks before it writes."""
        if self._primary and (now := time.monotonic()) > self._recheck_at and not self._rechecking().is_set():
            if now > self._too_old_at:
                return None
            self._rechecking().set()
            in_thread(self._discover, self._rechecking().clear, or_here=True)
        return self._primary

    def find(self, slot: int) -> Node:
        return self.known(slot) or self._discover()

    def doubt(self, slot: int) -> None:
        if self._primary:  # the sentinel that named it may be cut off from the others
            self._primary, self._sentinels = None, _rotated(self._sentinels, 1)

    def dial(self, node: Node) -> Wire:
        """A sentinel may be out of date, and a replica would answer reads with what it last heard."""
        wire, where = super().dial(node), self.dialer.describe(node)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(wire.close)
            try:
                if _is_replica(wire):
                    raise Retry(f"A sentinel names {where} as the primary, but it is a replica")
            except OSError as error:
                raise Retry(f"Cannot reach Redis at {where}: {error}") from None
            on_failure.pop_all()
        return wire

    def failed_replicas(self, primary: Node, missing: set[str], online: int) -> set[str]:
        """A sentinel that is cut off with the primary sees them all as down, and has no quorum.

        When the network heals, it has one a moment before it learns better. So half of the sentinels must agree, and
        since the URL may name only one, the replica must not answer either.
        """
        votes = Counter(address for view in self._views() for address, down_for in view.items() if down_for > 2000)
        down = {address for address in missing if 2 * votes[address] >= len(self._sentinels)}
        return {each for each in missing if self._is_at(primary, each) or (each in down and not self._answers(each))}

    def _answers(self, address: str) -> bool:
        host, _, port = address.rpartition(":")
        asking = in_thread(partial(self.dialer.ask, (self._forced_host or host, int(port)), "HELLO", 2), or_here=True)
        return bool(wait([asking], self._sentinels[0].timeout).done) and not isinstance(asking.exception(), Retry)

    def other_candidates(self, primary: Node) -> set[str]:
        """Until the failover has ended, a sentinel lists the new primary among the replicas."""
        listed = next(self._views(), {}).items()
        return {address for address, down_for in listed if down_for < 0 and not self._is_at(primary, address)}

    def _is_at(self, primary: Node, address: str) -> bool:
        """The stored count may date from when this primary was a replica."""
        host, port = primary
        return address.endswith(f":{port}") if self._forced_host else address == f"{host}:{port}"

    def standing_replicas(self, primary: Node) -> int | None:
        return next((sum(down_for < 0 for down_for in view.values()) for view in self._views()), None)

    def _views(self) -> Iterator[dict[str, int]]:
        """For how many milliseconds each replica has been down, by each sentinel that could bring about a failover."""
        for sentinel in self._sentinels:
            with contextlib.suppress(Retry, ConfigError):
                listed = sentinel.ask(sentinel.node, "SENTINEL", "REPLICAS", self._service)
                sentinel.ask(sentinel.node, "SENTINEL", "CKQUORUM", self._service)
                found = [dict(zip(each[::2], each[1::2], strict=True)) for each in listed]
                yield {
                    (b"%b:%b" % (each[b"ip"], each[b"port"])).decode(): int(each.get(b"s-down-time", -1))
                    for each in found
                }

    def _discover(self) -> Node:
        try:
            primary = self._primary = self._ask_sentinels()
            self._too_old_at = time.monotonic() + 2 * self._RECHECK_SECONDS
        except (Retry, ConfigError):
            if not (working := self._primary):
                raise
            primary, self._too_old_at = working, math.inf  # no call waits for sentinels that do not answer
        self._recheck_at = time.monotonic() + self._RECHECK_SECONDS
        return primary

    def _ask_sentinels(self) -> Node:
        failure: Exception = ConfigError(f"No sentinel knows the service {self._service!r}.", "Check the URL.")
        sentinels = self._sentinels
        for index, sentinel in enumerate(sentinels):
            try:
                found = sentinel.ask(sentinel.node, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
            except Retry as error:
                failure = error
            except ConfigError as error:
                tip = "Name sentinels, not data nodes; their login is sentinel_username= and sentinel_password=."
                failure = ConfigError(error.args[0], tip)
            else:
                if found:
                    self._sentinels = _rotated(sentinels, index)
                    return self._forced_host or found[0].decode(), int(found[1])
        raise failure


class Cluster(Topology):
    sharded = True
    gone_for = 300

    def __init__(self, dialer: Dialer, seeds: Sequence[Node], remap: Callable[[Node], Node] | None = None) -> None:
        super().__init__(dialer)
        self._seeds, self._remap = list(dict.fromkeys(seeds)), remap or (lambda node: node)
        self._owners: list[Node | None] = [None] * SLOTS
        self._discovered = self._owners.copy()
        self._discovering = PerProcess(threading.Lock)

    def known(self, slot: int) -> Node | None:
        return self._owners[slot]

    def last_known(self, slot: int) -> Node | None:
        return self._discovered[slot]

    def find(self, slot: int) -> Node:
        if node := self._owners[slot]:
            return node
        with self._discovering():
            if node := self._owners[slot] or self._discover()[slot]:
                return node
            self._seeds = _rotated(self._seeds, 1)  # the one that was asked may have left the cluster
        raise Retry(f"No node of the cluster serves slot {slot}")

    def doubt(self, slot: int) -> None:
        """The suspect is asked last: it may be silent, or cut off and still naming itself."""
        suspect, self._owners[slot] = self._owners[slot], None
        self._seeds = sorted(self._seeds, key=lambda seed: seed == suspect)

    def primaries(self) -> list[Node]:
        return sorted({node for node in self._discover() if node})

    def failed_replicas(self, primary: Node, missing: set[str], online: int) -> set[str]:
        """By their number, since a node may announce another address than it connects from."""
        standing = self.standing_replicas(primary)
        return set() if standing is None else set(sorted(missing)[max(standing - online, 0) :])

    def standing_replicas(self, primary: Node) -> int | None:
        try:
            nodes = [line.split() for line in self.dialer.ask(primary, "CLUSTER", "NODES").decode().splitlines()]
        except ConfigError:
            return None
        own = [node[0] for node in nodes if "myself" in node[2]]
        return sum(node[3] in own and "fail" not in node[2].split(",") for node in nodes)

    def _discover(self) -> list[Node | None]:
        seed, ranges = self._ask_seeds()
        owners: list[Node | None] = [None] * SLOTS
        members = []
        for first, last, *shard in ranges:
            nodes = [self._remap(((host or b"").decode() or seed[0], port)) for host, port, *_ in shard]
            owners[first : last + 1] = [nodes[0]] * (last + 1 - first)
            members += nodes
        self._discovered = owners
        self._owners, self._seeds = owners.copy(), list(dict.fromkeys([seed, *self._seeds, *members]))
        return owners

    def _ask_seeds(self) -> tuple[Node, Any]:
        failures: list[Exception] = []
        for seed in self._seeds:
            try:
                return seed, self.dialer.ask(seed, "CLUSTER", "SLOTS")
            except (Retry, ConfigError) as error:  # a former member's address may now be another server's
                failures.append(error)
        raise next((error for error in failures if not self.reached and isinstance(error, ConfigError)), failures[0])


def _is_replica(wire: Wire) -> bool:
    role = wire.ask("ROLE")
    if not isinstance(role, ReplyError):
        return bool(role[0] != b"master")
    greeting = wire.ask("HELLO")  # which has the role too, and which no ACL can deny
    return not isinstance(greeting, ReplyError) and b"replica" in greeting


def _rotated(items: list[T], first: int) -> list[T]:
    return items[first:] + items[:first]
