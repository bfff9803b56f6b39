"""When a schedule's instants are. Times are milliseconds since the Unix epoch."""

import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime, tzinfo
from typing import Any

from .._util import checks
from ..errors import InvalidInput

_SHORTEST = 0.01
_CRON_TIP = 'Give the minute, hour, day of the month, month and day of the week, as in "0 3 * * *". Or use every=.'


class Timing(ABC):
    text: str
    """The same for two that were written alike, and fit to be shown."""

    @abstractmethod
    def after(self, moment: int) -> int:
        """The first instant that is later than the moment."""

    def latest(self, instant: int, now: int) -> int:
        """The last instant up to now, given one of them. It bisects, since a downtime may hold millions."""
        bound = now
        while (following := self.after(instant)) <= now:  # each turn moves on, even where cronsim contradicts itself
            middle = (following + bound) // 2
            if (found := self.after(middle)) <= now:
                instant = max(following, found)
            else:
                instant, bound = following, middle
        return instant


class Every(Timing):
    def __init__(self, seconds: Any) -> None:
        if checks.seconds(seconds, "every") < _SHORTEST:
            raise InvalidInput(f"every is {seconds!r}.", f"Pass {_SHORTEST} seconds or more.")
        self._period: int = round(seconds * 1000)
        self.text = f"every {self._period / 1000:.14g} s"

    def after(self, moment: int) -> int:
        return (moment // self._period + 1) * self._period


class Cron(Timing):
    def __init__(self, expression: Any, tz: Any) -> None:
        from cronsim import CronSimError

        fields = checks.identifier(expression, "cron").upper().split()
        self._expression, self._zone = " ".join(fields), UTC if tz is None else _zone_named(tz)
        self.text = f"{self._expression} in {self._zone}"
        what = f"cron {checks.brief.repr(expression)}"
        if len(fields) != 5:  # cronsim takes a sixth, for seconds, but then drops its rules for daylight saving
            raise InvalidInput(f"{what} does not have five fields.", _CRON_TIP)
        try:
            self.after(int(time.time() * 1000))
        except (CronSimError, ValueError) as error:
            raise InvalidInput(f"{what} is not valid: {str(error).lower()}.", _CRON_TIP) from None
        except StopIteration:
            raise InvalidInput(f"{what} names no day that ever comes.", _CRON_TIP) from None

    def after(self, moment: int) -> int:
        from cronsim import CronSim

        times = CronSim(self._expression, datetime.fromtimestamp(moment // 1000, self._zone))
        # In the second pass of a repeated hour, cronsim may offer a fixed time of the first.
        return next(instant for each in times if (instant := int(each.timestamp()) * 1000) > moment)


def _zone_named(tz: Any) -> tzinfo:
    from zoneinfo import ZoneInfo

    name = checks.identifier(tz, "tz")
    try:
        if name != "localtime":  # which differs from worker to worker
            return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        pass
    raise InvalidInput(
        f"tz {checks.brief.repr(name)} is not a known time zone.",
        'Pass a name such as "Europe/Berlin". If that is refused too, install the tzdata package.',
    )


def timing_of(cron: Any, tz: Any, every: Any) -> Timing:
    if (cron is None) == (every is None):
        raise InvalidInput("A schedule needs one of cron= and every=.", 'Pass cron="0 3 * * *", or every=60.')
    if cron is None and tz is not None:
        raise InvalidInput("every= counts from the Unix epoch, in no time zone.", "Leave out tz=, or use cron=.")
    return Every(every) if cron is None else Cron(cron, tz)
