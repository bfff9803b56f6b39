"""What a failure means, and for how long a call is sent again. The same for both drivers."""

import logging
import re
import time
from typing import Any

from hiredis import ReplyError
from tenacity import RetryCallState, retry_if_exception_type

from .._util import log
from ..errors import ConfigError, Damaged, MemFenceError, OutcomeUnknown, Unavailable
from .requests import RESEND_WINDOW, Call, ServerFull, pause_after

LONGEST_RESEND = RESEND_WINDOW - 60  # the margin is for a last re-send that is slow to arrive
_FIRST_CONTACT = 1.0
_SLOW_FIRST_CONTACT = 2.5
_MIGRATION = 60.0
_WAIT_MILLISECONDS = 1000
# A server at maxmemory refuses a SET, unless its script has already written.
_WRITE_EVEN_WHEN_FULL = "redis.call('UNLINK', KEYS[1]) return redis.call('SET', KEYS[1], 1, 'PX', 1000)"
_PASSING = re.compile(r"\b(ASK|TRYAGAIN|BUSY|NOREPLICAS|MISCONF|OOM)\b|max number of clients")
# A node that is cut off, loading or following may have been replaced meanwhile.
_WRONG_NODE = re.compile(
    r"\b(READONLY|UNBLOCKED|MOVED|CLUSTERDOWN|LOADING|MASTERDOWN)\b|read.only replica|non local key|cluster is down"
)
_MOVING = ("ASK", "TRYAGAIN")
_FORBIDDEN = re.compile(r"NOPERM|ACL failure|user executing the script|no permissions", re.IGNORECASE)


class Retry(Exception):
    """A failure that may pass. `in_doubt`: the call may have been applied. `reroute`: ask anew who has the slot."""

    def __init__(
        self,
        message: str,
        *,
        in_doubt: bool = False,
        reroute: bool = True,
        moving: bool = False,
        tip: str | None = None,
    ) -> None:
        super().__init__(message)
        self.in_doubt, self.reroute, self.moving, self.tip = in_doubt, reroute, moving, tip
        self.kind = Unavailable

    def final(self) -> MemFenceError:
        message = f"{str(self).rstrip('.')}."
        return OutcomeUnknown(message) if self.in_doubt else self.kind(message, self.tip)


def lost_connection(where: str, error: BaseException, call: Call) -> Retry:
    return Retry(f"No reply from Redis at {where}: {str(error) or 'it timed out'}", in_doubt=call.writes)


class LoginRefused(ConfigError):
    """Told apart so that `doctor` stops at it, rather than report all that the server hides from a stranger."""


class CrossSlot(ConfigError):
    """Told apart so that a worker can divide its wait, when the server behind a proxy has been sharded."""


def refused_login(where: str) -> LoginRefused:
    return LoginRefused(
        f"Redis at {where} refused the login: the user name or the password is wrong or missing.",
        "Give them in the URL, percent-encoded.",
    )


def may_pass(refusal: str) -> bool:
    return bool(_WRONG_NODE.search(refusal) or _PASSING.search(refusal))


def lacks_script(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and str(reply).startswith("NOSCRIPT")


def with_source(call: Call) -> tuple[Any, ...]:
    """The same call for a server that has lost its scripts, which this also loads."""
    assert call.source
    return (b"EVAL", call.source, *call.command[2:])


def confirmation(call: Call, replicas: int) -> list[tuple[Any, ...]]:
    """WAIT confirms only its own connection's writes, and a replay writes nothing: so write something first."""
    assert call.confirm_key
    return [
        ("EVAL", _WRITE_EVEN_WHEN_FULL, 1, call.confirm_key),
        ("WAIT", replicas, _WAIT_MILLISECONDS),
    ]


def require_confirmed(written: Any, count: Any, replicas: int) -> None:
    if isinstance(count, ReplyError) and str(count).startswith(("NOPERM", "ERR unknown")):
        raise OutcomeUnknown(f"Redis refused WAIT: {count}.", "Allow WAIT for this user, or pass replicas=0.")
    if isinstance(written, ReplyError) or isinstance(count, ReplyError):
        cause = str(written if isinstance(written, ReplyError) else count)
        raise Retry(f"Redis could not confirm the write: {cause}", in_doubt=True, moving=cause.startswith(_MOVING))
    if count < replicas:
        raise Retry(f"Only {count} of {replicas} replicas confirmed the write", in_doubt=True)


def meaning(reply: ReplyError, where: str, sharded: bool) -> Retry | MemFenceError:
    """Refusals that quote a key or an argument come first, since a user's text may spell any error code."""
    text = str(reply).split(" script: ")[0].rstrip(".")
    if damaged := damage_in(text):
        return damaged
    if re.search("unknown (redis |valkey )?command|syntax error", text, re.IGNORECASE):
        tip = "Use Redis 7.0 or later, or Valkey; for a sentinel, a redis+sentinel:// URL."
        return ConfigError(f"Redis at {where} does not know a command.", tip)
    if _FORBIDDEN.search(text):
        return ConfigError(f"Redis at {where} denied the call: {text}.", "Run `memfence doctor` for the ACL it needs.")
    if text.removeprefix("ERR ").startswith("CROSSSLOT"):
        return CrossSlot(f"Redis at {where} keeps the call's keys on different shards.", "Have it honour hash tags.")
    if text.startswith("MOVED") and not sharded:
        return ConfigError(f"Redis at {where} is part of a cluster.", "Use a redis+cluster:// URL.")
    if text.startswith(_MOVING):
        return Retry(f"A slot of Redis at {where} is still being moved", reroute=False, moving=True)
    if may_pass(text):
        refusal = Retry(f"Redis at {where} refused the call: {text}", reroute=bool(_WRONG_NODE.search(text)))
        if re.search(r"\bOOM\b", text):
            refusal.kind, refusal.tip = ServerFull, ServerFull.tip
        return refusal
    if text.startswith(("NOAUTH", "WRONGPASS")) or "Protocol error: unauthenticated" in text:
        return refused_login(where)
    if text.startswith("DENIED"):
        return ConfigError(f"Redis at {where} is in protected mode.", "Give it a password, and put that in the URL.")
    if "Protocol error" in text:
        return ConfigError(f"Redis at {where} refused a call this large.", "Raise its proto-max-bulk-len.")
    if "WRONGTYPE" in text:
        return Damaged("A key under this prefix has the wrong type.", "Give memfence a prefix that nothing else uses.")
    # Not Unavailable: a script that fails keeps its earlier writes. A step is blocked, with this as its reason.
    tip = "Check the host's quotas and limits, and run `memfence doctor`. If they are in order, report this as a bug."
    return ConfigError(f"Redis at {where} refused the call: {text}.", tip)


class Resending:
    """The retry policy of one call that has failed once."""

    def __init__(self, first: Retry, call: Call, patience: float, reached: bool, started: float) -> None:
        self._last, self._in_doubt, self._started = first, first.in_doubt, started
        self._fixed = call.patience is not None
        self._patience = (
            call.patience if call.patience is not None else patience if reached else min(patience, _FIRST_CONTACT)
        )
        self._began, self._reached = time.monotonic(), reached
        if not reached and time.time() - started > _SLOW_FIRST_CONTACT:
            self._patience = 0  # it has already waited out a time-out, and a wrong address is likelier than a blip
        log.emit(logging.DEBUG, "resend", error=str(first))
        self._waits_for_room = call.waits_for_room

    def options(self) -> dict[str, Any]:
        return {
            "retry": retry_if_exception_type(Retry),
            "stop": self._stop,
            "wait": self._wait,
            "reraise": True,
        }

    def before_each(self) -> None:
        """By the wall clock too, which runs on while a machine is suspended."""
        if self._patience == 0 or max(time.time() - self._started, time.monotonic() - self._began) > LONGEST_RESEND:
            raise self.final(self._last)

    def _stop(self, state: RetryCallState) -> bool:
        failure = state.outcome and state.outcome.exception()
        assert isinstance(failure, Retry)
        self._last, self._in_doubt = failure, self._in_doubt or failure.in_doubt
        if failure.kind is ServerFull and not (self._waits_for_room or self._in_doubt):
            return True
        patience = self._patience
        if not self._fixed:
            patience = max(patience, _MIGRATION) if failure.moving else patience * (2 if self._in_doubt else 1)
        return time.monotonic() - self._began >= patience

    def _wait(self, state: RetryCallState) -> float:
        return pause_after(state.attempt_number, 0.02, 0.3)

    def final(self, error: Retry | MemFenceError) -> MemFenceError:
        if isinstance(error, Retry):
            error.in_doubt |= self._in_doubt
            final = error.final()
            if not (self._reached or error.in_doubt or error.tip):
                final.tip = "Check that Redis is up, and the URL's host, port and scheme (rediss:// for TLS)."
            return final
        return OutcomeUnknown(error.args[0]) if self._in_doubt and not isinstance(error, OutcomeUnknown) else error


def damage_in(error: str) -> Damaged | None:
    """What a script's error means, if it is that a record could not be read."""
    found = re.search(r"DAMAGED <(.*?)>", error)
    return Damaged(f"The stored record {found[1]!r} is damaged.") if found else None
