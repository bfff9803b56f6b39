"""A hook that makes steps meet faults. What recovers from them is the real runtime."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from .._base import engine_of
from .._effects.calls import EffectCall
from .._replay.claim import Claim, HandedBack, Lost
from .._replay.staging import Staged
from .._runs.hooks import Hook
from .._util import checks
from ..app import App, roles_of
from ..client import MemFence
from ..errors import InvalidInput

Names = str | Iterable[str]


class Crashed(Lost):
    """The attempt ends without a word to Redis, as it would if its process had died."""


class Faults(Hook):
    def __init__(
        self,
        app: App,
        fence: MemFence,
        *,
        redeliver: Names = (),
        crash: Names = (),
        crash_in: Names = (),
        in_task: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self._redeliver, self._crash, self._crash_in = map(_as_set, (redeliver, crash, crash_in))
        if unknown := (self._redeliver | self._crash) - set(roles_of(app)):
            raise InvalidInput(f"The app has no role {min(unknown)!r}.", f"It has: {', '.join(roles_of(app))}.")
        self.unused = {
            f"{fault}={name}"
            for fault, names in (("redeliver", self._redeliver), ("crash", self._crash), ("crash_in", self._crash_in))
            for name in names
        }
        self._fence, self._in_task = fence, in_task
        self._struck: dict[object, object] = {}

    def _strikes(self, fault: str, name: str, *where: object) -> bool:
        """True once for each place, whichever thread asks."""
        self.unused.discard(f"{fault}={name}")
        mine = object()
        return self._struck.setdefault((fault, name, *where), mine) is mine

    def tool_returned(self, claim: Claim, call: EffectCall) -> None:
        name = call.tool.name
        if name in self._crash_in and self._in_task(claim.task_id) and self._strikes("crash_in", name):
            raise claim.interrupt(Crashed())

    def handler_returned(self, claim: Claim, staged: Staged) -> None:
        role = claim.rules.name
        if not self._in_task(claim.task_id):
            return
        if role in self._crash and self._strikes("crash", role, claim.step):
            raise claim.interrupt(Crashed())
        if role in self._redeliver and self._strikes("redeliver", role, claim.step):
            raise claim.interrupt(HandedBack())

    @contextmanager
    def around_attempt(self, claim: Claim) -> Iterator[None]:
        yield
        if isinstance(claim.interruption, Crashed):
            # A lease of no length spares the test the wait for the real one to lapse.
            engine_of(self._fence).blocking.run(claim.renew(0))
            self._fence.sweep()


def _as_set(names: Names) -> set[str]:
    return set(checks.names(names, "A fault's names"))
