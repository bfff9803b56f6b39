"""What a failure means, and for how long a call is sent again. The same for both drivers."""

import logging
import random
import re
import time
from typing import TYPE_CHECKING, Any

from hiredis import ReplyError

from .. import _events
from .._ops.requests import Call
from ..errors import ConfigError, Damaged, MemFenceError, OutcomeUnknown, Unavailable

if TYPE_CHECKING:
    from tenacity import RetryCallState

# Receipts last five minutes. The margin is for a last re-send that is slow to arrive.
LONGEST_RESEND = 240.0
_FIRST_CONTACT = 1.0
_MIGRATION = 60.0
_WAIT_MILLISECONDS = 1000
_PASSING = re.compile(r"\b(CLUSTERDOWN|LOADING|BUSY|MASTERDOWN|NOREPLICAS|MISCONF|OOM)\b|max number of clients")
_WRONG_NODE = re.compile(r"\b(READONLY|UNBLOCKED|MOVED)\b|read.only replica|non local key")
_FORBIDDEN = re.compile(r"NOPERM|ACL failure|user executing the script|no permissions", re.IGNORECASE)


class Retry(Exception):
    """A failure that may pass. `in_doubt`: the call may have been applied. `reroute`: ask anew who has the slot."""

    def __init__(self, message: str, *, in_doubt: bool = False, reroute: bool = True, moving: bool = False) -> None:
        super().__init__(message)
        self.in_doubt, self.reroute, self.moving = in_doubt, reroute, moving

    def final(self) -> MemFenceError:
        message = f"{str(self).rstrip('.')}."
        return OutcomeUnknown(message) if self.in_doubt else Unavailable(message)


def lost_connection(where: str, error: BaseException, call: Call) -> Retry:
    return Retry(f"No reply from Redis at {where}: {str(error) or 'it timed out'}", in_doubt=call.writes)


def lacks_script(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and str(reply).startswith("NOSCRIPT")


def with_source(call: Call) -> tuple[Any, ...]:
    """The same call for a server that has lost its scripts, which this also loads."""
    assert call.script
    return (b"EVAL", call.script.source, *call.command[2:])


def confirmation(call: Call, replicas: int) -> list[tuple[Any, ...]]:
    """WAIT confirms only its own connection's writes, and a replay writes nothing: so write something first."""
    assert call.confirm_in
    return [
        ("SET", call.confirm_in.key("receipt:wait"), 1, "PX", 1000),
        ("WAIT", replicas, _WAIT_MILLISECONDS),
    ]


def require_confirmed(written: Any, count: Any, replicas: int) -> None:
    if isinstance(count, ReplyError) and str(count).startswith(("NOPERM", "ERR unknown")):
        raise OutcomeUnknown(f"Redis refused WAIT: {count}.", "Allow WAIT for this user, or drop replicas=.")
    if isinstance(written, ReplyError) or isinstance(count, ReplyError) or count < replicas:
        confirmed = count if isinstance(count, int) and not isinstance(written, ReplyError) else 0
        raise Retry(f"Only {confirmed} of {replicas} replicas confirmed the write", in_doubt=True)


def meaning(reply: ReplyError, where: str, sharded: bool) -> Retry | MemFenceError:
    text = str(reply).split(" script: ")[0]
    if text.startswith(("MOVED", "CROSSSLOT")) and not sharded:
        return ConfigError(f"Redis at {where} is part of a cluster.", "Use a redis+cluster:// URL.")
    if damaged := re.search(r"DAMAGED <(.*?)>", text):
        return Damaged(f"The stored record {damaged[1]!r} is damaged.")
    if text.startswith(("ASK", "TRYAGAIN")):
        return Retry(f"A slot of Redis at {where} is still being moved", reroute=False, moving=True)
    if _WRONG_NODE.search(text) or _PASSING.search(text):
        return Retry(f"Redis at {where} refused the call: {text}", reroute=bool(_WRONG_NODE.search(text)))
    if text.startswith(("NOAUTH", "WRONGPASS")):
        return ConfigError(f"Redis at {where} wants a password.", "Give it in the URL, percent-encoded.")
    if _FORBIDDEN.search(text):
        return ConfigError(f"Redis at {where} denied the call: {text}.", "Run `memfence doctor` for the ACL it needs.")
    if "WRONGTYPE" in text:
        return Damaged("A key under this prefix has the wrong type.", "Give memfence a prefix that nothing else uses.")
    if "unknown command" in text.lower() or "syntax error" in text:
        return ConfigError(f"Redis at {where} does not know a command.", "Use Redis 7.0 or later, or Valkey.")
    return Damaged(f"A script could not work with what Redis holds: {text}.")


class Resending:
    """The retry policy of one call that has failed once."""

    def __init__(self, first: Retry, call: Call, patience: float, reached: bool, started: float) -> None:
        self._last, self._in_doubt, self._started = first, first.in_doubt, started
        self._fixed = call.patience is not None
        self._patience = (
            call.patience if call.patience is not None else patience if reached else min(patience, _FIRST_CONTACT)
        )
        self._began = time.monotonic()
        _events.emit(logging.DEBUG, "resend", error=str(first))

    def options(self) -> dict[str, Any]:
        from tenacity import retry_if_exception_type  # only the unlucky pay for the import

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

    def _stop(self, state: "RetryCallState") -> bool:
        failure = state.outcome and state.outcome.exception()
        assert isinstance(failure, Retry)
        self._last, self._in_doubt = failure, self._in_doubt or failure.in_doubt
        patience = self._patience
        if not self._fixed:
            patience = max(patience, _MIGRATION) if failure.moving else patience * (2 if self._in_doubt else 1)
        return time.monotonic() - self._began >= patience

    def _wait(self, state: "RetryCallState") -> float:
        return random.uniform(0.5, 1) * min(0.01 * 2.0 ** min(state.attempt_number, 10), 0.3)

    def final(self, error: Retry | MemFenceError) -> MemFenceError:
        if isinstance(error, Retry):
            error.in_doubt |= self._in_doubt
            return error.final()
        return OutcomeUnknown(error.args[0]) if self._in_doubt and not isinstance(error, OutcomeUnknown) else error
