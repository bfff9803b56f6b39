"""For `memfence check`: asks an App questions, and notes what each run cited, wrote and did."""

import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ..._base import engine_of
from ..._embedded.embedded import Embedded
from ..._store.canonical import first_flaw
from ..._store.records import OUTBOX
from ...app import App, roles_of, with_hook
from ...client import MemFence
from ...errors import Damaged, InvalidInput, RunFailed
from ...testing._faults import Faults
from ...worker import Worker
from .. import Question, Stability, Trial, probe_stability
from .witness import Witness

_REDELIVERED = "redelivered-"


class Citation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    snippet_id: str
    text: str
    source_url: str | None = None
    offsets: tuple[int, int] | None = None


class _Result(BaseModel):
    evidence: list[Citation]


@dataclass
class Observations:
    """All that one question's runs showed."""

    question: Question
    source_url: str | None
    """The document that holds just its context, if the check wrote one."""
    cited: dict[Trial, list[Citation]] = field(default_factory=dict)
    stability: Stability = field(init=False)
    failures: list[str] = field(default_factory=list)
    writes: int = 0
    stray_writes: list[str] = field(default_factory=list)
    effects: int = 0
    duplicates: list[str] = field(default_factory=list)

    @property
    def first(self) -> list[Citation]:
        """What was cited for the question as it was put."""
        return next(iter(self.cited.values()))


Track = Callable[[Iterable[Observations]], Iterable[Observations]]
"""Passes each question's observations on as they arrive, so that the caller can show progress."""


@dataclass
class Examiner:
    """Runs the App on a worker of its own while the `with` block lasts, and then removes what it stored."""

    app: App
    role: str
    fields: dict[str, Any]
    questions: Sequence[Question]
    docs: Path | None
    timeout: float
    url: str | None
    prefix: str
    connect: Callable[[str, str], MemFence]

    def __enter__(self) -> Self:
        if self.role not in roles_of(self.app):
            raise InvalidInput(f"The app has no role {self.role!r}.", f"Pass --role: {', '.join(roles_of(self.app))}.")
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memfence-check-"))).resolve()
            self._sources = {} if self.docs else _write_contexts(self.questions, scratch / "docs")
            self._folders = {"out": str(scratch / "out")}
            if self.docs or self._sources:
                self._folders["docs"] = str((self.docs or scratch / "docs").resolve())
            url = self.url or stack.enter_context(Embedded()).url
            # Under a prefix of its own, it neither takes live steps nor gives live workers its own.
            self._fence = stack.enter_context(self.connect(url, f"{self.prefix}:check-{uuid.uuid4().hex[:8]}"))
            self._witness = witness = Witness()
            self._postponed: dict[str, Observations] = {}
            self._followed: set[tuple[str, str]] = set()
            stack.callback(self._tidy)
            faults = Faults(
                self.app,
                self._fence,
                redeliver=roles_of(self.app),
                in_task=lambda task: witness.origin(task).startswith(_REDELIVERED),
            )
            stack.enter_context(
                Worker(with_hook(with_hook(self.app, witness), faults), self._fence, concurrency=64, drain=0)
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _tidy(self) -> None:
        for task_id in list(self._fence.tasks()):
            self._fence.delete(task_id)
        roles = {*(queue.role for queue in self._fence.queues()), *roles_of(self.app), OUTBOX}
        engine = engine_of(self._fence)
        engine.blocking.run(engine.store.remove(roles, set(self._witness.keyed)))

    def ask_all(self, questions: Sequence[Question], concurrency: int, track: Track) -> list[Observations]:
        pool = ThreadPoolExecutor(concurrency)
        try:
            observed = list(track(pool.map(self._ask, questions)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self._await_submitted()
        for task_id, origin in list(self._witness.origins.items()):
            self._examine(task_id, self._postponed.get(origin, observed[0]))
        return observed

    def _await_submitted(self) -> None:
        """Follows the runs that steps submitted, and those that these submit, for one more timeout in all."""
        give_up, fence = time.monotonic() + self.timeout, self._fence
        while runs := [run for run in fence.runs() if (run.task_id, run.run_id) not in self._followed]:
            late = time.monotonic() >= give_up
            for run in runs:
                self._followed.add((run.task_id, run.run_id))
                found = self._postponed.get(self._witness.origin(run.task_id))
                if found and run.role in roles_of(self.app):  # another app's role has no worker here
                    ended = fence.run(run.task_id, run.run_id).wait(max(give_up - time.monotonic(), 0))
                    if ended.state != "done":
                        why = ended.reason or "it did not end within --timeout"
                        found.failures.append(f"a submitted run of {run.role} is {ended.state}: {why}")
            if late:
                return

    def _examine(self, task_id: str, found: Observations) -> None:
        found.stray_writes += self._stray_writes(task_id, found)
        found.duplicates += self._duplicates(task_id, found)

    def _ask(self, question: Question) -> Observations:
        found = Observations(question, self._sources.get(question.context or ""))

        def pipeline(trial: Trial) -> list[Citation]:
            # Without a redelivery, nothing would tempt an effect to happen twice.
            task_id = f"{'' if found.cited else _REDELIVERED}{uuid.uuid4()}"
            run = self._fence.submit(self.role, self._folders | self.fields | asdict(trial), task_id=task_id)
            found.cited[trial] = []
            try:
                found.cited[trial] = _Result.model_validate(run.result(self.timeout)).evidence
            except RunFailed as error:
                found.failures.append(run.status().reason or error.args[0])
            except ValidationError as error:
                shape = '{"evidence": [{"snippet_id": ..., "text": ...}]}'
                found.failures.append(f"its result is not {shape} ({first_flaw(error)})")
            if task_id in self._witness.origins:  # what it submitted may still read it
                self._postponed[task_id] = found
                self._followed.add((task_id, run.run_id))
            else:
                self._examine(task_id, found)
                self._fence.delete(task_id)
            return found.cited[trial]

        found.stability = probe_stability(pipeline, question.text, question.paraphrases)
        return found

    def _stray_writes(self, task_id: str, found: Observations) -> Iterator[str]:
        """Writes to another role's namespace or onto an old head, whether they landed or were refused."""
        fence, verified = self._fence, self._fence.verify(task_id)
        found.writes += verified.entries
        yield from map(str, verified.problems)
        for incident in fence.incidents(task_id):
            if incident.kind in ("not_owner", "stale"):
                yield f"{incident.agent_id} was refused a write to {incident.mem_ns} ({incident.kind})"
        for step in fence.steps(task_id):
            if step.error and step.error.startswith("NotOwner") and " belongs to " in step.error:
                yield step.error
        for mem_ns in fence.namespaces(task_id):
            try:
                writers = {entry.agent_id for entry in fence.history(task_id, mem_ns)}
            except Damaged:
                continue  # verify() has named it
            for name in sorted(writers & set(roles_of(self.app))):
                if roles_of(self.app)[name].rules.writes != mem_ns.partition("/#")[0]:
                    yield f"{name} wrote {mem_ns}, which is not the namespace it declares"

    def _duplicates(self, task_id: str, found: Observations) -> Iterator[str]:
        # Effects under a business key are not listed with their task, but those in trouble are listed as open.
        keyed = [each for each in self._fence.effects() if each.key and each.origin and each.origin.task_id == task_id]
        effects = [*self._fence.effects(task_id), *keyed]
        calls, repeated = self._witness.take(task_id)
        found.effects += calls
        yield from repeated
        yield from (f"{effect.tool} ran twice under one key" for effect in effects if effect.duplicate)
        yield from (f"{effect.tool} was asked again in another form" for effect in effects if effect.mismatch)


def _write_contexts(questions: Sequence[Question], folder: Path) -> dict[str, str]:
    """Each context as a document of its own, so that offsets in the two agree. Returns their URLs."""
    folder.mkdir()
    sources = {}
    for number, context in enumerate(dict.fromkeys(question.context for question in questions if question.context)):
        path = folder / f"{number:05}.txt"
        path.write_bytes(context.encode("utf-8-sig", errors="replace"))
        sources[context] = path.as_uri()
    return sources
