"""Waiting for, cutting and healing the links between a primary and its replicas."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..._embedded.server import Server, Setting
from ..._embedded.workspace import wait_until

# A diskless first copy waits five seconds for more replicas to turn up.
SETTINGS: tuple[Setting, ...] = (("repl-diskless-sync", "no"),)


def is_primary(node: Server) -> bool:
    return bool(node.admin.info("replication")["role"] == "master")


def follows(replica: Server, primary: Server) -> bool:
    state = replica.admin.info("replication")
    return bool(state.get("master_port") == primary.port and state["master_link_status"] == "up")


def changes(node: Server) -> int:
    """Rises with each key that a command changes, until the node next saves its data."""
    return int(node.admin.info("persistence")["rdb_changes_since_last_save"])


def wait_for_replicas(primary: Server, replicas: Sequence[Server]) -> None:
    """Wait until the replicas hold all that the primary holds now."""
    offset = primary.admin.info("replication")["master_repl_offset"]

    def caught_up(replica: Server) -> bool:
        return follows(replica, primary) and replica.admin.info("replication")["slave_repl_offset"] >= offset

    wait_until(lambda: all(map(caught_up, replicas)), "the replicas to catch up")


def cut(primary: Server, replicas: Sequence[Server]) -> None:
    """Make the replicas log in as nobody. Unlike a suspended replica, they still answer everyone else."""
    wait_for_replicas(primary, replicas)
    for replica in replicas:
        replica.admin.config_set("masteruser", "nobody", "masterauth", "wrong")
    primary.admin.client_kill_filter(_type="replica")


def heal(replicas: Sequence[Server]) -> None:
    def logs_in_again(replica: Server) -> bool:
        replica.admin.config_set("masteruser", "", "masterauth", replica.password or "")
        return bool(replica.admin.config_rewrite())  # a sentinel may have saved the wrong login meanwhile

    for replica in replicas:  # a sentinel that reconfigures one also cuts its clients off
        wait_until(partial(logs_in_again, replica), "a replica to take its login back")
