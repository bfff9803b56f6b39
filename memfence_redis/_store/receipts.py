"""Random ids, and the receipts that make calls safe to re-send. See lua/lib/transition.lua."""

import itertools
import os
import time

from .._util.process import PerProcess

_numbers = itertools.count(1)
_free_receipts = PerProcess(list[str])


def new_id() -> str:
    """An id that no other process, and no other call of this one, will have. Drawn anew, so no fork can copy it."""
    return f"{os.urandom(8).hex()}.{next(_numbers)}"


def next_number() -> str:
    """Rises with each call, so that Redis can tell a re-send from a stray copy of an older call.

    Its fraction, the nanoseconds, tells it from the same call in a copy of this process, such as a restored snapshot.
    """
    return f"{next(_numbers)}.{time.perf_counter_ns() % 10**9}"


def borrow() -> str:
    """A receipt that no call in flight is using. Reuse makes their number grow with concurrency, not with traffic."""
    try:
        return _free_receipts().pop()
    except IndexError:
        return new_id()


def give_back(receipt: str) -> None:
    _free_receipts().append(receipt)
