"""The demo's worker processes: starts them, follows their log, and replaces those that --chaos strikes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from memfence_redis._embedded.workspace import Closing, Workspace
from memfence_redis.client import MemFence, Run
from memfence_redis.errors import RunFailed

Event = dict[str, Any]

ROLES = ("planner", "retriever", "bridge", "solver", "tool_report")
VICTIMS = ("retriever", "solver", "tool_report")

_PIPELINE = ("memfence_redis.workers.pipeline:app", "--lease", "10", "--drain", "0.5")
_DOOMED = ("memfence_redis.workers.demo.chaos:app", "--lease", "1", "--concurrency", "1")
_POLL = 0.02
_GRACE = 2.0


class WorkerProcesses(Closing):
    """One worker for each role. They are started in a Workspace, which ends them even if this process is killed."""

    def __init__(self, fence: MemFence, run: Run, chaos: bool) -> None:
        self._run, self._chaos = run, chaos
        self._workspace = Workspace()
        self._log = self._workspace.folder / "workers.log"  # shared, so that its lines are in order
        self._log.touch()
        self._read_to, self._stray_line = 0, ""
        self._workers: dict[str, subprocess.Popen[bytes]] = {}
        self._suspended: dict[tuple[str, int], subprocess.Popen[bytes]] = {}
        self._resumed: list[subprocess.Popen[bytes]] = []
        self._struck: list[subprocess.Popen[bytes]] = []
        # Not on their command lines, where anyone could read the password.
        os.environ.update(MEMFENCE_URL=str(fence.url), MEMFENCE_PREFIX=fence.prefix, MEMFENCE_DEMO_TASK=run.task_id)

    def events(self) -> Iterator[Event]:
        """What the workers log, and what is done to them, until the run has ended and they have left."""
        for role in ROLES:
            self._start(role, _DOOMED if self._chaos and role in VICTIMS else _PIPELINE)
        yield {"event": "workers_started", "pids": {role: worker.pid for role, worker in self._workers.items()}}
        while self._run.status().state == "running" or any(late.poll() is None for late in self._resumed):
            ended = {role: worker for role, worker in self._workers.items() if worker.poll() is not None}
            for event in self._new_events():
                yield from self._react(event)
            for role, worker in ended.items():
                if worker not in self._struck:
                    raise RunFailed(f"The {role} worker ended with status {worker.returncode}.", self._stray_line)
            time.sleep(_POLL)
        self._dismiss()
        yield from self._new_events()

    def close(self) -> None:
        try:
            self._dismiss()
        finally:
            self._workspace.close()

    def _start(self, role: str, app: tuple[str, ...]) -> None:
        command = [sys.executable, "-m", "memfence_redis", "worker", *app, "--role", role, "--json"]
        with contextlib.chdir(self._workspace.folder):  # a worker imports from its folder, and the user's may hold code
            self._workers[role] = self._workspace.spawn(command, self._log)

    def _dismiss(self) -> None:
        for worker in self._workers.values():
            worker.terminate()
        give_up = time.monotonic() + _GRACE
        while self._workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._workers.popitem()[1].wait(max(give_up - time.monotonic(), 0))

    def _new_events(self) -> Iterator[Event]:
        with self._log.open("rb") as log:
            log.seek(self._read_to)
            lines = [line for line in log if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        for line in lines:
            try:
                event = dict(json.loads(line))
            except (ValueError, TypeError):
                self._stray_line = line.decode(errors="replace").strip() or self._stray_line  # a traceback, say
                continue
            if event.get("task_id", self._run.task_id) == self._run.task_id:
                yield event

    def _react(self, event: Event) -> Iterator[Event]:
        """Replaces a struck worker, and wakes a suspended one once another has landed its step.

        Acting on events, not after delays, keeps their order the same on a slow machine.
        """
        yield event
        role = event.get("agent_id", "")
        step = role, event.get("step_id", 0)
        if event["event"] == "struck":
            self._struck.append(self._workers[role])
            if event["signal"] == "SIGSTOP":
                self._suspended[step] = self._workers[role]
            self._start(role, _PIPELINE)
            yield {"event": "replaced", "agent_id": role, "pid": self._workers[role].pid}
        elif event.get("outcome") == "landed" and step in self._suspended:
            self._resumed.append(late := self._suspended.pop(step))
            late.terminate()  # it drains: it finishes the step that it thinks it holds, and leaves
            late.send_signal(signal.SIGCONT)
            yield {"event": "resumed", "agent_id": role, "pid": late.pid}
