"""A primary and two replicas, watched by three sentinels."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from ..._embedded import binaries
from ..._embedded.server import Server, Setting
from ..._embedded.workspace import LOOPBACK, Closing, Host, Workspace, wait_until
from . import replication

SERVICE = "memfence"


class _Sentinel(Server):
    _flags = ("--sentinel",)

    def ask(self, question: str, *args: object) -> Any:
        return self.call("SENTINEL", question, SERVICE, *args)

    def describe(self, question: str) -> list[dict[str, str]]:
        """The answer to REPLICAS or SENTINELS."""
        return [dict(zip(row[::2], row[1::2], strict=True)) for row in self.ask(question)]

    def primary_port(self) -> int:
        """Where clients are sent."""
        row = self.ask("MASTER")
        return int(row[row.index("port") + 1])


class SentinelGroup(Closing):
    """Able to fail over when the constructor returns.

    Each of three `hosts` gets a node and a sentinel. The other options are those of `Server`.
    """

    def __init__(
        self,
        binary: str | None = None,
        *,
        append_only: bool = False,
        password: str | None = None,
        acl: str | None = None,
        sentinel_password: str | None = None,
        hosts: Sequence[Host] = (LOOPBACK,) * 3,
    ) -> None:
        binary = binary or binaries.require()
        password = password or (secrets.token_hex(16) if acl else None)
        self.nodes: list[Server] = []
        self.sentinels: list[_Sentinel] = []
        with contextlib.ExitStack() as stack:
            workspace = stack.enter_context(Workspace())
            for host in hosts:
                follow = (("replicaof", *self.nodes[0].address),) if self.nodes else ()
                node = Server(
                    binary,
                    append_only=append_only,
                    password=password,
                    acl=acl,
                    settings=(*replication.SETTINGS, *follow),
                    workspace=workspace,
                    host=host,
                )
                self.nodes.append(stack.enter_context(node))
            replication.wait_for_replicas(self.nodes[0], self.nodes[1:])
            for host in hosts:
                sentinel = _Sentinel(
                    binary, password=sentinel_password, settings=_watch(self.nodes), workspace=workspace, host=host
                )
                self.sentinels.append(stack.enter_context(sentinel))
            self.settle()
            self._stack = stack.pop_all()
        places = ",".join(f"{sentinel.host.address}:{sentinel.port}" for sentinel in self.sentinels)
        query = "?" + urlencode({"sentinel_password": sentinel_password}) if sentinel_password else ""
        self.url = f"redis+sentinel://{self.nodes[0].credentials}{places}/{SERVICE}/0{query}"

    @property
    def primary(self) -> Server:
        port = next(sentinel for sentinel in self.sentinels if sentinel.running).primary_port()
        return next(node for node in self.nodes if node.port == port)

    @property
    def replicas(self) -> list[Server]:
        primary = self.primary
        return [node for node in self.nodes if node is not primary]

    def cut_replication(self) -> None:
        """From now until `heal_replication` or `failover`, writes stay on the primary.

        Sentinels do not promote a replica that has been cut off for more than about ten seconds.
        """
        replication.cut(self.primary, self.replicas)

    def heal_replication(self) -> None:
        replication.heal(self.replicas)
        replication.wait_for_replicas(self.primary, self.replicas)

    def failover(self, *, crash: bool = True) -> Server:
        """Replace the primary, wait until the group is whole again, and return the new primary.

        With `crash` the primary is killed, and comes back as a replica. Without, the sentinels are asked to
        switch, and for some ten seconds the old primary goes on accepting writes that are then lost.
        """
        old, candidates = self.primary, self.replicas
        if crash:
            old.kill()
        else:
            asked = next(sentinel for sentinel in self.sentinels if sentinel.running)
            wait_until(lambda: asked.ask("FAILOVER"), "a sentinel to begin the failover")
        wait_until(lambda: any(map(replication.is_primary, candidates)), "a replica to be promoted")
        replication.heal(candidates)
        wait_until(lambda: self.primary is not old, "the sentinels to name the new primary")
        old.start(("replicaof", *self.primary.address))
        self.settle()
        return self.primary

    def rejoin(self, old: Server) -> None:
        """Make a primary that was replaced while it ran follow its successor. The sentinels would wait ten seconds."""

        def follows_successor() -> bool:
            if {sentinel.primary_port() for sentinel in self.sentinels} != {(new := self.primary).port} or new is old:
                return False
            old.call("REPLICAOF", *new.address)
            old.admin.client_kill_filter(_type="normal")  # as a sentinel does
            return bool(old.admin.config_rewrite())

        wait_until(follows_successor, "the sentinels to name the new primary")
        self.settle()

    def settle(self) -> None:
        """Wait until the replicas follow the primary, and each sentinel could fail over to either."""

        def whole() -> bool:
            primary = self.primary
            return all(replication.follows(node, primary) for node in self.replicas if node.running) and all(
                self._sees_everyone(sentinel, primary) for sentinel in self.sentinels if sentinel.running
            )

        wait_until(whole, "the sentinels to agree on the group")

    def close(self) -> None:
        self._stack.close()

    def _sees_everyone(self, sentinel: _Sentinel, primary: Server) -> bool:
        others = sentinel.describe("REPLICAS") + sentinel.describe("SENTINELS")
        # "master_down" is no fault of the sentinel that has it, and can outlast the failover.
        fine = ("slave", "sentinel", "sentinel,master_down")
        healthy = {int(other["port"]) for other in others if other["flags"] in fine and other["runid"]}
        expected = {server.port for server in (*self.nodes, *self.sentinels) if server.running}
        return sentinel.primary_port() == primary.port and healthy >= expected - {primary.port, sentinel.port}


def _watch(nodes: Sequence[Server]) -> tuple[Setting, ...]:
    primary = nodes[0]
    return (
        ("sentinel", "monitor", SERVICE, *primary.address, 2),
        ("sentinel", "down-after-milliseconds", SERVICE, 1000),
        ("sentinel", "failover-timeout", SERVICE, 3000),  # a split vote is repeated after twice this
        ("sentinel", "parallel-syncs", SERVICE, 2),
        *([("sentinel", "auth-pass", SERVICE, primary.password)] if primary.password else []),
    )
