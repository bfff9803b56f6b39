"""Which of an attempt's failures a replay raises again, and which a retry tries again.

A failure that the handler has gone on from stays: a second try might work, on top of the fallback.
"""

from collections.abc import Iterator

from .._util.outcomes import chain_of
from .underway import Underway
from .unmatched import Recorded, Unmatched


class Failures:
    def __init__(self, failed_attempts: int) -> None:
        self._failed_attempts = failed_attempts
        self._raised: list[tuple[Recorded, BaseException]] = []
        self.asked: list[tuple[Recorded, Underway]] = []

    def note(self, item: Recorded, error: BaseException) -> None:
        self._raised.append((item, error))

    def is_left_over(self, error: BaseException) -> bool:
        """Whether it is a replay of what a sibling raised in an attempt that has already been counted as failed."""
        now = self._failed_attempts
        return any(raised is error and item.entry.get("attempt", now) < now for item, raised in self._raised)

    def forget(self, escaped: BaseException, unmatched: Unmatched) -> Iterator[Recorded]:
        """Undoes what the exception that ended the attempt has led to. Gives the items that it has changed."""
        chain, causes = chain_of(escaped), chain_of(escaped, context=False)
        acts = [call for _, call in self.asked if call.kind != "memo"]
        last_act = max((call.asked for call in acts), default=-1)
        is_followed = {id(error) for item, error in self._raised if item.entry.get("ended", last_act + 1) <= last_act}
        chain -= is_followed - causes  # it was only being handled when the fallback failed
        went_on = [(item, call) for item, call in self.asked if call.kind != "memo" and id(call.handling) not in chain]
        places = (call.asked if item.has_failed else item.entry.get("ended", call.asked) for item, call in went_on)
        last_fallback = max(places, default=-1)
        died_of_a_wait = any("wait" in item.entry and id(error) in chain for item, error in self._raised)

        def is_tried_again(item: Recorded, error: BaseException) -> bool:
            if id(error) in chain or "ended" not in item.entry:
                return True
            if "cancelled" in item.entry:  # a TaskGroup may have cancelled it for the failure
                return item.entry["ended"] > last_fallback
            return id(error) not in is_followed and ("memo" in item.entry or ("wait" in item.entry and died_of_a_wait))

        forgotten = [item for item, error in self._raised if is_tried_again(item, error)]
        since = min((item.entry["ended"] for item in forgotten if "ended" in item.entry), default=None)
        for item in forgotten:
            if item.wait and item.wait["state"] == "timed_out" and "cancelled" not in item.entry:
                item.entry["again"] = True
            failure = item.entry.get("failure")
            passed_on = [each for each in unmatched.within(item) if failure == each.entry.get("failure", "")]
            for each in item, *passed_on:
                for name in "failure", "cancelled", "ended":
                    each.entry.pop(name, None)  # type: ignore[misc]
                yield each
        for item, call in self.asked:  # such as a notice, which a retry that goes well will not send
            if (since is not None and call.asked >= since) or any(id(c.handling) in chain for c in call.and_outer()):
                for each in item, *unmatched.within(item):
                    each.entry["aside"] = True
                    yield each
