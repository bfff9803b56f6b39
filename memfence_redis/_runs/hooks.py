"""The one way to watch or disturb steps from outside. Telemetry, injected faults and `memfence check` are hooks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from .._util import log

if TYPE_CHECKING:
    from .._effects.calls import EffectCall
    from .._replay.claim import Claim
    from .._replay.staging import Staged


class Hook:
    """Override what you need. What a method raises reaches the step as if its handler or tool had raised it."""

    def hear(self, event: str, fields: dict[str, Any]) -> None:
        """Is told each of the process's log events, if the hook is installed."""

    def trace_context(self) -> dict[str, str] | None:
        """What a step that is being sent should have as its parent span."""
        return None

    def around_attempt(self, claim: Claim) -> AbstractContextManager[object]:
        """Is entered once the step is claimed, and left once it has landed or been suspended."""
        return nullcontext()

    def effect_called(self, claim: Claim, call: EffectCall) -> None:
        """The handler has asked for an effect, which may turn out to be a replay."""

    def tool_returned(self, claim: Claim, call: EffectCall) -> None:
        """The tool has really run, and its result is not recorded yet."""

    def handler_returned(self, claim: Claim, staged: Staged) -> None:
        """The step is about to land."""


# These see every step of this process. An App can have more of its own.
installed: list[Hook] = []


@contextmanager
def install(hook: Hook) -> Iterator[None]:
    installed.append(hook)
    log.listeners.append(hook.hear)
    try:
        yield
    finally:
        log.listeners.remove(hook.hear)
        installed.remove(hook)


def trace_context(hooks: Iterable[Hook]) -> dict[str, str] | None:
    for hook in hooks:
        if context := hook.trace_context():
            return context
    return None
