"""What a fork is told of its first run: the effects that it need not repeat, and the signals that it took.

Equal effects stand in a list, as do signals of one name, and a call takes the next. Each is listed for the step that
it was in, which is known by its role and its input, and once more for any step. So parallel branches get their own.
"""

from collections import defaultdict
from typing import Any

import orjson

from .._redis.requests import Op
from .._store import canonical, messages, places, reads, records, seals
from .._store.addresses import Address
from .._store.vault import Vault
from .drafts import Draft
from .history import StoredCall, StoredStep

TOOLS = "precedents:tools"  # the functions that each tool's name stood for
_OUTCOME = ("tool", "args", "state", "runs", "owner", "idempotent", "untrusted")


def likeness(vault: Vault, role: str, input: Any) -> str:
    return vault.keyed(seals.digest_of(role, canonical.in_order(input)))


def lists_of(like: str, *what: str) -> list[str]:
    """For an effect, `what` is its tool, its function and the hash of its arguments; for a signal, its name."""
    return [seals.digest_of(scope, *what)[:32] for scope in (like, "")]


class Precedents:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._vault, self._task_id = draft, draft.store.vault, draft.task_id
        self._lists, self._spare = defaultdict[str, list[str]](list), dict[str, list[str]]()
        self._tools, self._signals = defaultdict[str, set[str]](set), 0

    def add(self, step: StoredStep, *, runs_again: bool, skipped: set[int]) -> Op[None]:
        """A call that the fork will not come to, such as one in a `skipped` memo, has no place in the order."""
        like = likeness(self._vault, step.record["role"], step.inputs.unwrap(step.input, "input of a step"))
        skipped = skipped.copy()
        for call in step.calls:
            is_reached = runs_again and call.entry.get("inside") not in skipped
            has_happened = call.effect and call.effect["state"] in ("running", "done", "unknown")
            if not is_reached or has_happened:
                skipped.add(call.number)
            if call.effect and has_happened and "business" not in call.entry:
                of = call.entry.get("of", "")
                yield from self._add_effect(call.effect, of, call.arguments, call.result, like if is_reached else None)
            elif call.wait and call.entry["wait"].startswith("signal:") and is_reached:
                yield from self._add_signal(step, call, like)

    def _add_effect(
        self, effect: records.Effect, of: str, arguments: bytes | None, result: bytes | None, like: str | None
    ) -> Op[None]:
        twin = effect.get("twin") or effect["address"].partition("@")[0]
        record: Any = {name: value for name, value in effect.items() if name in _OUTCOME}
        record |= {"twin": twin, "of": of, "address": str(Address(twin, self._task_id))}
        if effect["state"] == "running":
            record["state"], effect["error"] = "unknown", "it was running when the run was forked"
        if "error" in effect:
            record["error"] = self._vault.hide(self._task_id, effect["error"])
        yield from self._draft.put("data", f"precedent:{twin}", orjson.dumps(record))
        for part, stored in ("arguments", arguments), ("result", result):
            data = stored and places.of_effect(self._vault, effect, part).data_of(stored, f"{part} of {effect['tool']}")
            wrapped = data and places.of_effect(self._vault, record, part).wrap(data, steady=True)
            yield from self._draft.put("data", f"precedent:{part}:{twin}", wrapped)
        self._tools[effect["tool"]].add(of)
        own, anywhere = lists_of(like or "", effect["tool"], of, effect["args"])
        if like is None:
            self._spare[anywhere] = [twin]
        elif self._lists[own][-1:] != [twin]:  # a try that raised has an entry of its own
            self._lists[own].append(twin)
            self._lists[anywhere].append(twin)

    def _add_signal(self, step: StoredStep, call: StoredCall, like: str) -> Op[None]:
        name = call.entry["wait"].partition(":")[2]
        lists = [self._lists[each] for each in lists_of(like, name)]  # even if empty, or it would take another step's
        if call.result:
            wrapped, untrusted = messages.opened_signal(call.result)
            data = places.signals(self._vault, step.run.task_id, name).data_of(wrapped, f"signal {name!r}")
            self._signals += 1
            signal = messages.stored_signal(places.signals(self._vault, self._task_id, name).wrap(data), untrusted)
            yield from self._draft.put("data", field := f"precedent:signal:{self._signals}", signal)
            for each in lists:
                each.append(field)

    def inherit(self, task_id: str) -> Op[None]:
        """For the fork of a fork, which may not have come to all of its own first run's effects."""
        found = yield from reads.fields(self._draft.store, task_id, "data", "precedent:*")
        for field, raw in found.items():
            if field.count(":") == 1:
                effect: records.Effect = records.parse(raw, "an effect of the first run")
                arguments, result = (
                    found.get(f"precedent:{part}:{effect['twin']}") for part in ("arguments", "result")
                )
                yield from self._add_effect(effect, effect.get("of") or "", arguments, result, None)

    def finish(self) -> Op[None]:
        for name, items in (self._spare | self._lists).items():
            yield from self._draft.put("data", f"precedents:{name}", orjson.dumps({"count": len(items), "taken": 0}))
            for number, item in enumerate(items, 1):
                yield from self._draft.put("data", f"precedents:{name}:{number}", item.encode())
        yield from self._draft.put("data", TOOLS, orjson.dumps({name: sorted(of) for name, of in self._tools.items()}))
