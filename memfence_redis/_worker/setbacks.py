"""What becomes of a step, by what ended its attempt."""

from .._redis.requests import ServerFull, pause_after
from .._replay.claim import Blocked, HandedBack, Lost, Moved, Parked, Spent
from .._replay.running import RunningStep
from .._util.outcomes import summary_of, traceback_of
from ..app import Role
from ..errors import (
    CallFailed,
    ConfigError,
    Damaged,
    Denied,
    GuardTripped,
    InvalidInput,
    NoRetry,
    NotOwner,
    RetryLater,
    Unavailable,
)
from .landing import PinnedParentMoved, Setback

_NEVER_RETRIED = (NoRetry, InvalidInput, NotOwner, Denied, GuardTripped, CallFailed)
_REPAIR_RECHECK = 5.0


def setback_for(cause: BaseException, step: RunningStep, role: Role) -> tuple[str, Setback | None]:
    """The outcome to report, and what to tell Redis, if the step is still ours."""
    failures, suspensions = step.claim.failures, step.claim.record["attempts"].get("suspensions", 0)
    if isinstance(cause, Lost):
        return "lost", None
    if isinstance(cause, HandedBack):
        return "handed_back", Setback("paused", patience=1)
    if isinstance(cause, Moved):
        return "rerun", Setback("paused", pause_after(suspensions, 0.02, 1.28) if suspensions > 2 else None)
    if isinstance(cause, Parked):
        return "parked", Setback("parked")
    if isinstance(cause, Blocked):
        blocked = Setback("blocked", cause.rerun_in, str(cause), None, cause.effects, not cause.needs_a_person)
        return "blocked", blocked._replace(explained=cause.is_explained)
    if isinstance(cause, Spent):
        return "over_budget", Setback("dead", None, str(cause), spent=True)
    if isinstance(cause, RetryLater):
        return "postponed", Setback("paused", cause.seconds)
    if isinstance(cause, ServerFull):
        delay = pause_after(suspensions + 1, 1, 30)
        return "postponed", Setback("paused", delay, "Redis is full, and has no room for what the step writes")
    if isinstance(cause, Unavailable):
        return "postponed", Setback("paused", pause_after(1, 1, 1))
    if step.begun_journal and step.begun_journal.failures.is_left_over(cause):
        return "rerun", Setback("paused")
    error = summary_of(cause)
    if isinstance(cause, Damaged | ConfigError):
        return "blocked", Setback("blocked", _REPAIR_RECHECK, error)
    where = traceback_of(cause)
    # Starting afresh is safe unless an effect may rest on a memo of the old reads; then a person decides.
    fresh = isinstance(cause, PinnedParentMoved)
    if (
        isinstance(cause, _NEVER_RETRIED)
        or (fresh and step.journal.effect_existed is not None and step.journal.memos)
        or failures + 1 >= role.rules.attempts
    ):
        return "dead", Setback("dead", None, error, where)
    delay = pause_after(failures + 1, role.backoff, max(60, role.backoff))
    return "retry", Setback("paused", delay, error, where, fresh=fresh)
