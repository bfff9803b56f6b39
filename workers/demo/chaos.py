"""The example pipeline for `memfence demo --chaos`: its worker gets a real signal at the worst moment.

The process signals itself, because nobody outside it could hit that moment every time.
"""

import os
import signal

import structlog

from memfence_redis._effects.calls import EffectCall
from memfence_redis._replay.claim import Claim
from memfence_redis._replay.staging import Staged
from memfence_redis._runs.hooks import Hook
from memfence_redis.app import with_hook

from .. import pipeline


class _Chaos(Hook):
    def handler_returned(self, claim: Claim, staged: Staged) -> None:
        if claim.rules.name == "retriever":
            _strike(claim, signal.SIGKILL, "after its search, before its write")
        elif claim.rules.name == "solver":
            _strike(claim, signal.SIGSTOP, "with its answer ready to write")

    def tool_returned(self, claim: Claim, call: EffectCall) -> None:
        _strike(claim, signal.SIGKILL, "after delivering, before recording it")


def _strike(claim: Claim, fault: signal.Signals, moment: str) -> None:
    if claim.task_id == os.environ["MEMFENCE_DEMO_TASK"]:
        keys = {"task_id": claim.task_id, "agent_id": claim.rules.name, "step_id": claim.step_id}
        structlog.get_logger().info("struck", **keys, pid=os.getpid(), signal=fault.name, moment=moment)
        signal.raise_signal(fault)  # sent to the process, it could let this thread go on for a while


app = with_hook(pipeline.app, _Chaos())
