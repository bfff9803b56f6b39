"""Every error memfence raises. Each says what went wrong, and its `tip` says what to do next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .models import Entry


class Suspended(BaseException):
    """Unwinds a handler whose step cannot go on for now. Let it pass: a handler that swallows it can do nothing more.

    It is no Exception, so that a tool loop's `except Exception` does not take it for a tool's failure.
    """


class MemFenceError(Exception):
    """The base of all memfence errors."""

    tip = ""

    def __init__(self, message: str, tip: str | None = None) -> None:
        super().__init__(message)
        if tip is not None:
            self.tip = tip

    def __str__(self) -> str:
        message = str(self.args[0]).rstrip() if self.args else ""
        if message.endswith("..") and not message.endswith("..."):
            message = message[:-1]
        return f"{message}{'' if message.endswith(('.', '?', '!')) else '.'} {self.tip}" if self.tip else message


class _Refusal(MemFenceError):
    """A refused write, which carries the namespace's real head where one is known."""

    def __init__(self, message: str, tip: str | None = None, head: Any = None) -> None:
        super().__init__(message, tip)
        self.head: Entry = head


class StaleHead(_Refusal):
    """The head moved after it was read. `head` is the real one."""

    tip = "Read the head again, recompute from it and commit, or let update() do that."


class RolledBack(StaleHead):
    """Redis holds an older head than one it had acknowledged."""

    tip = "A failover or a restore lost writes. Read the head again, and run `memfence doctor`."


class NotOwner(_Refusal):
    """The namespace belongs to another role, or the role may not read it."""

    tip = "Write to a namespace of your own, or grant() this one to the role."


class LockBusy(_Refusal):
    """Somebody else holds the namespace's lock."""

    tip = "Try again once the holder has finished, or take the lock with a longer wait."


class LeaseLost(MemFenceError):
    """The lease lapsed, so its holder may no longer act."""

    tip = "Nothing was written. Take the lock again and recompute from its head."


class GuardTripped(_Refusal):
    """A drift guard refused. `guard` names it."""

    def __init__(self, message: str, tip: str | None = None, head: Any = None, guard: str = "") -> None:
        super().__init__(message, tip, head)
        self.guard = guard


class _EffectError(MemFenceError):
    """`effect_id` is the name that approve(), deny() and resolve() take."""

    effect_id = ""

    def __init__(self, message: str, tip: str | None = None, effect_id: str = "") -> None:
        super().__init__(message, tip)
        self.effect_id = effect_id


class EffectUnknown(_EffectError):
    """Nobody can tell whether the effect happened, so it is not run again."""

    tip = "Find out whether it happened, then settle it with `memfence resolve`."


class EffectMismatch(_EffectError):
    """The effect's key was already used with other arguments."""

    tip = "Pass the same arguments as before, or use another key for another action."


class StaleDecision(_EffectError):
    """The effect is no longer as the maker of a decision saw it. The message says who decided what meanwhile."""

    tip = "Look at it again, and decide anew if it still needs that."


class ApprovalRequired(_EffectError):
    """The tool's policy wants a person to agree first."""

    tip = "Run `memfence approve` or `memfence deny`, then call it again."


class Denied(_EffectError):
    """The tool's policy or a person refused the effect. `reason` is why, if they said; `by` is the person."""

    tip = "The tool did not run. Carry on without it."
    reason: str | None = None
    by: str | None = None

    def __init__(
        self,
        message: str,
        tip: str | None = None,
        effect_id: str = "",
        reason: str | None = None,
        by: str | None = None,
    ) -> None:
        super().__init__(message, tip, effect_id)
        self.reason, self.by = reason, by


class Damaged(MemFenceError):
    """What Redis holds is not what was written."""

    tip = "Run `memfence verify` on the task to see what changed, and restore it from a backup."


class RunFailed(MemFenceError):
    """The run has no result: it failed, was cancelled, is blocked or is still running. See `state`."""

    def __init__(self, message: str, tip: str | None = None, state: str = "") -> None:
        super().__init__(message, tip)
        self.state = state


class CallFailed(MemFenceError):
    """The child that step.call() started has become a dead letter."""

    tip = "Catch it to go on without the child, or let `memfence retry` send both round again."


class RetryLater(MemFenceError):
    """Raise it in a handler or a tool to run the step again after `seconds`, at no cost in attempts."""

    seconds: float = 60

    def __init__(self, seconds: float | str) -> None:
        """Takes text too, as a Retry-After header is. What is not a usable number, such as a date, means a minute."""
        try:
            self.seconds = max(float(seconds), 0) if float(seconds) < 1e9 else 60
        except (TypeError, ValueError):
            self.seconds = 60
        super().__init__(f"Asked to retry in {self.seconds:g} s.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.seconds,)


class NoRetry(MemFenceError):
    """Raise it in a handler to make the step a dead letter at once."""


class InvalidInput(MemFenceError, ValueError):
    """An argument cannot be used. Nothing was written."""


class ConfigError(MemFenceError):
    """The URL, the credentials, the server or the store's format is wrong."""


class Unavailable(MemFenceError):
    """Redis did not take the call. It was surely not applied."""

    tip = "Nothing was written. Check that Redis is up, then try again."


class QueueFull(Unavailable):
    """The role's queue is deeper than the caller allows, the task is busy, or its inbox is full."""

    tip = "Nothing was submitted. Slow down, or add workers."


class OutcomeUnknown(MemFenceError):
    """The call may or may not have been applied."""

    tip = "Read the state again before repeating the call, or repeat it with the same key=."
