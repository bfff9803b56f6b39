"""What a run is asked to do."""

import math
import os
from dataclasses import dataclass

from ..errors import InvalidInput

SCENARIOS = ("hot", "many", "locks", "effects", "pipeline", "races", "talks", "tenants", "replays", "contests")
STEP_SCENARIOS = SCENARIOS[SCENARIOS.index("pipeline") :]
KNOWN_SCENARIOS = (*SCENARIOS, "archive")  # which needs the extra `encrypt`, and is played only if it is named
NAIVE_SCENARIOS = ("hot", "many")
TOPOLOGIES = ("standalone", "sentinel", "cluster")
RELAY_FAULTS = ("drop", "cut", "silence")
CLIENT_FAULTS = ("kill", *(("suspend", "fork") if os.name == "posix" else ()), *RELAY_FAULTS)
SERVER_FAULTS = ("flush", "restart", "oom", "full", "evict", "failover", "partition", "reshard")
FAULTS = (*CLIENT_FAULTS, *SERVER_FAULTS)
NAIVE_FAULTS = tuple(fault for fault in FAULTS if fault not in ("fork", "full"))  # these use memfence

_REPLICAS = {"standalone": 0, "sentinel": 2, "cluster": 1}
_LARGEST_PAYLOAD = 2**20


@dataclass(frozen=True)
class Plan:
    """No `scenarios` means all of them, and `faults` of None all that the target allows.

    A fault that is named twice comes twice as often.
    """

    url: str | None = None
    prefix: str = "memfence"
    topology: str | None = None
    scenarios: tuple[str, ...] = ()
    faults: tuple[str, ...] | None = None
    processes: int = 3
    concurrency: int = 8
    payload: int = 256
    duration: float = 25
    fault_every: float = 1
    lease: float = 1
    replicas: int | None = None
    seed: int = 0
    naive: bool = False
    keep: str | None = None

    def __post_init__(self) -> None:
        _among("--scenario", self.scenarios, NAIVE_SCENARIOS if self.naive else KNOWN_SCENARIOS)
        _among("--fault", self.faults or (), self.known_faults)
        _among("--topology", (self.topology or TOPOLOGIES[0],), TOPOLOGIES)
        _within("--processes", self.processes, 1, 256)
        _within("--concurrency", self.concurrency, 1, 10_000)
        _within("--payload", self.payload, 0, _LARGEST_PAYLOAD)
        _within("--duration", self.duration, 0.1, 86_400)
        _within("--fault-every", self.fault_every, 0.01, 86_400)
        _within("--lease", self.lease, 0.1, 60)
        _within("--replicas", self.replicas or 0, 0, math.inf)
        if self.url and self.topology:
            raise InvalidInput(
                "--topology starts servers of its own, so it cannot be used with a URL.",
                "Drop it, or drop --url and unset MEMFENCE_URL.",
            )
        topology = self.topology or TOPOLOGIES[0]
        if not self.url and (self.replicas or 0) > _REPLICAS[topology]:
            raise InvalidInput(
                f"--replicas is {self.replicas}, and a primary has {_REPLICAS[topology]} with --topology {topology}.",
                "Ask for fewer, or choose another topology.",
            )

    @property
    def known_faults(self) -> tuple[str, ...]:
        return NAIVE_FAULTS if self.naive else FAULTS

    @property
    def phases(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.scenarios)) or (NAIVE_SCENARIOS if self.naive else SCENARIOS)


def _among(option: str, given: tuple[str, ...], known: tuple[str, ...]) -> None:
    for name in given:
        if name not in known:
            raise InvalidInput(f"{option} cannot be {name!r} here.", f"Choose from: {', '.join(known)}.")


def _within(option: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InvalidInput(f"{option} is {value}.", f"Pass a number from {least:,} to {most:,}.")
