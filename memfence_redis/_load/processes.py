"""The client processes, and the faults that are done to them."""

import contextlib
import dataclasses
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .._embedded.workspace import Closing, Host, Workspace, wait_until
from ..errors import MemFenceError
from .journal import Journal
from .plan import RELAY_FAULTS, Plan

_STOP_WITHIN = 60


@dataclasses.dataclass
class _Client:
    process: subprocess.Popen[bytes]
    orders: Path
    resume_at: float | None = None

    @property
    def active(self) -> bool:
        return self.resume_at is None and self.orders.with_suffix(".ready").exists()

    def tell(self, order: str) -> None:
        with self.orders.open("a") as orders:
            orders.write(f"{order}\n")


class ClientProcesses(Closing):
    """Only the first process goes through relays, so that the others run at full speed.

    The processes take the `hosts` in turn.
    """

    def __init__(self, plan: Plan, workspace: Workspace, journal: Journal, hosts: Sequence[Host]) -> None:
        self._plan, self._workspace, self._journal, self._hosts = plan, workspace, journal, hosts
        self._names = map("p{}".format, itertools.count())
        self._scenario = ""
        self._clients: list[_Client] = []
        self._forkers: list[_Client] = []
        # In a private file, since the URL may hold a password.
        (workspace.folder / "plan.json").write_text(json.dumps(dataclasses.asdict(plan)))

    def start(self) -> None:
        for place in range(self._plan.processes):
            self._clients.append(self._spawn(place))

        def ready() -> bool:
            self.tend()
            return all(client.active for client in self._clients)

        wait_until(ready, "the client processes to start", 60 + self._plan.processes)

    def play(self, scenario: str) -> None:
        if scenario != self._scenario:
            self._scenario = scenario
            for client in self._clients:
                client.tell(scenario)

    def inflict(self, fault: str, chance: random.Random) -> None:
        if fault == "fork":
            if all(forker.process.returncode == 0 for forker in self._forkers):  # one at a time
                self._forkers.append(self._run("forks", self._hosts[-1]))  # and it notes the fault itself
            return
        place = 0 if fault in RELAY_FAULTS else chance.randrange(len(self._clients))
        client = self._clients[place]
        if not client.active:
            return
        if fault in RELAY_FAULTS:
            client.tell(fault)  # and it notes the fault itself
            return
        if fault == "kill":
            self._workspace.kill(client.process)
            self._clients[place] = self._spawn(place)
        else:
            client.process.send_signal(signal.SIGSTOP)
            client.resume_at = time.monotonic() + 1.25 * self._plan.lease
        self._journal.note("fault", fault)

    def tend(self) -> None:
        """Resumes those whose suspension is over, and raises if one has crashed."""
        for client in self._clients + self._forkers:
            if client.resume_at and client.resume_at <= time.monotonic():
                client.process.send_signal(signal.SIGCONT)
                client.resume_at = None
            if client.process.poll():
                log = client.orders.with_suffix(".log").read_text(errors="replace")
                cause = next((line for line in reversed(log.splitlines()) if line.strip(" +-|")), "it was killed")
                raise MemFenceError(f"A client process crashed: {cause.strip(' |')}")

    def stop(self) -> None:
        for client in self._clients:
            client.tell("stop")

        def ended() -> bool:
            self.tend()
            return all(client.process.returncode == 0 for client in self._clients + self._forkers)

        with contextlib.closing(self):
            wait_until(ended, "the client processes to stop", _STOP_WITHIN + 3 * self._plan.lease)

    def close(self) -> None:
        for forker in self._forkers:
            if forker.process.returncode is None:  # or its id may be another's by now
                with contextlib.suppress(OSError):
                    os.killpg(forker.process.pid, signal.SIGKILL)  # its children too
        for client in self._clients + self._forkers:
            self._workspace.kill(client.process)

    def _spawn(self, place: int) -> _Client:
        is_relayed = place == 0 and any(fault in RELAY_FAULTS for fault in self._plan.faults or ())
        return self._run("child", self._hosts[place % len(self._hosts)], is_relayed)

    def _run(self, module: str, host: Host, *arguments: object) -> _Client:
        name, folder = next(self._names), self._workspace.folder
        orders = folder / f"{name}.orders"
        orders.write_text(f"{self._scenario}\n")
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__package__}.{module} import Path, main; "
        program += f"main(Path({str(folder)!r}), {name!r}, *{arguments})"
        command = [*host.launcher, sys.executable, "-c", program]
        return _Client(self._workspace.spawn(command, orders.with_suffix(".log")), orders)
