"""Hosts on a network that can be partitioned, made of Linux network namespaces.

Each host is a namespace with a cable to a bridge. The bridge has a namespace of its own, from which the tester reaches
every host at all times. Nothing is added to the machine's own network.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from ..._embedded.workspace import Closing, Host, Workspace
from ...errors import ConfigError

_SUBNET = "240.0.0"  # reserved, and unlike the ranges for documentation, not one that sandboxes give their machines
_NOBODY = "02:00:00:00:00:ff"
_CLONE_NEWNET = 0x40000000
_TIP = "Run it as root on Linux, with iproute2 installed; in a container, with the rights NET_ADMIN and SYS_ADMIN."


class Network(Closing):
    """Raises ConfigError where namespaces cannot be made. They go when it is closed, or when this process ends."""

    def __init__(self, hosts: int) -> None:
        ip = shutil.which("ip")
        if sys.platform != "linux" or os.geteuid() or not ip:
            lack = "Linux" if sys.platform != "linux" else "root" if ip else "the program `ip`"
            raise ConfigError(f"A partition needs network namespaces, and those need {lack}.", _TIP)
        self._ip, self._hub = ip, f"memfence-{os.getpid()}-{secrets.token_hex(4)}"
        names = [f"{self._hub}-{number}" for number in range(hosts)]
        self._names = {Host(f"{_SUBNET}.{n}", (ip, "netns", "exec", name)): name for n, name in enumerate(names, 2)}
        self.hosts = list(self._names)
        self._workspace = Workspace()
        try:
            self._build()
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread to the bridge, with the threads and processes that it starts meanwhile."""
        if any(thread.name.startswith("memfence") for thread in threading.enumerate()):  # it would dial from outside
            raise ConfigError("A partition needs a process in which no client has run.", "Use `memfence load`.")
        with Path("/proc/thread-self/ns/net").open("rb") as home, Path("/var/run/netns", self._hub).open("rb") as hub:
            _move_to(hub)
            try:
                yield
            finally:
                _move_to(home)

    @contextlib.contextmanager
    def partitioned(self, minority: Collection[Host]) -> Iterator[None]:
        """Packets between those hosts and the rest vanish, with no reset and no error: they are sent to nobody."""
        majority = [host for host in self.hosts if host not in minority]
        strangers = {host: majority if host in minority else minority for host in (*minority, *majority)}
        try:
            for host, others in strangers.items():
                self._run(self._names[host], [_neighbour(other, _NOBODY) for other in others])
            yield
        finally:
            for host, others in strangers.items():
                self._run(self._names[host], [_neighbour(other, _mac_of(other)) for other in others])

    def close(self) -> None:
        self._workspace.close()

    def _build(self) -> None:
        names, removal = (self._hub, *self._names.values()), self._workspace.folder / "removal"
        removal.write_text("".join(f"netns delete {name}\n" for name in names))
        self._workspace.at_the_end([self._ip, "-force", "-batch", str(removal)])
        self._run(None, [f"netns add {name}" for name in names])
        bridge = ["link add hub address 02:00:00:00:00:01 type bridge", *_bring_up("hub", f"{_SUBNET}.1")]
        for number, (host, name) in enumerate(self._names.items()):
            bridge += [
                f"link add port{number} type veth peer name cable address {_mac_of(host)} netns {name}",
                f"link set port{number} master hub up",
            ]
        self._run(self._hub, bridge)
        for host, name in self._names.items():
            self._run(name, _bring_up("cable", host.address))

    def _run(self, namespace: str | None, lines: list[str]) -> None:
        command = [self._ip, *(("-netns", namespace) if namespace else ()), "-batch", "-"]
        script = "".join(f"{line}\n" for line in lines)
        done = subprocess.run(command, input=script, capture_output=True, text=True, start_new_session=True)
        if done.returncode:
            cause = done.stderr.strip().partition("\n")[0].rstrip(".")
            raise ConfigError(f"A partition needs network namespaces, and `ip` refused: {cause}.", _TIP)


def _bring_up(device: str, address: str) -> list[str]:
    return [f"address add {address}/24 dev {device}", f"link set {device} up", "link set lo up"]


def _mac_of(host: Host) -> str:
    return f"02:00:00:00:00:{int(host.address.rpartition('.')[2]):02x}"


def _neighbour(host: Host, mac: str) -> str:
    return f"neighbour replace {host.address} lladdr {mac} dev cable nud permanent"


def _move_to(namespace: IO[bytes]) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):  # os.setns came in Python 3.12
        raise ConfigError(f"A network namespace could not be entered: {os.strerror(ctypes.get_errno())}.", _TIP)
