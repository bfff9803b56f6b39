"""Scripted scenes that open each scenario. Each walks straight into one guard, which load would only meet by luck."""

import contextlib

from ...client import MemFence
from ...errors import ConfigError, Damaged, MemFenceError, OutcomeUnknown, Suspended, Unavailable
from ..evidence import Evidence
from ..plan import Plan
from ..relays import Relays
from ..stored import Stored
from . import approvals, effects, memory, replays, schedules, signals, steps, streams, submits, tools
from .bench import Bench, Broken

PROBES = (
    *memory.probes,
    *effects.probes,
    *steps.probes,
    *submits.probes,
    *approvals.probes,
    *signals.probes,
    *streams.probes,
    *schedules.probes,
    *replays.probes,
    *tools.probes,
)


def run(plan: Plan, evidence: Evidence) -> None:
    """Before any worker starts, since its sweep would take over the steps that a probe lets lapse."""
    assert plan.url
    with (
        Relays(plan.url) as relays,
        MemFence(relays.topology, prefix=plan.prefix, replicas=plan.replicas) as fence,
    ):
        stored = Stored(fence)
        for scenario, guarantee, scene in PROBES:
            if scenario in plan.phases:
                bench = Bench(fence, stored, relays, scene.__name__.replace("_", "-"))
                try:
                    if scene(bench) is not False:
                        evidence.expect(guarantee, bench.name, True, "")
                except (Unavailable, OutcomeUnknown, ConfigError):
                    raise  # the server's trouble, which says nothing about the guarantee
                except (Broken, MemFenceError, Suspended) as error:
                    evidence.expect(guarantee, bench.name, False, str(error) or type(error).__name__)
                with contextlib.suppress(Damaged):
                    fence.delete(bench.task_id)
                fence.delete(bench.other_task_id)
