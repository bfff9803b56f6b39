"""What a caller asks of a tool, fixed at the moment of asking."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .._store import canonical, forms, places, records
from .._store.store import Store
from .._util import checks
from .._util.outcomes import outcome_of, summary_of
from .._util.process import cached_property
from ..errors import InvalidInput
from .refusals import id_of
from .tools import BoundCall, as_tool

_SHOWN = 200


class Intent:
    """`data` is what is stored and shown to an approver. Whoever is handed the arguments gets a copy of
    their own, equal to that."""

    def __init__(
        self, tool: Callable[..., Any] | BoundCall[Any], arguments: Mapping[str, Any] | None, store: Store
    ) -> None:
        hints: dict[str, Any] = {}
        if isinstance(tool, BoundCall):
            if arguments is not None:
                raise InvalidInput("The call already has its arguments.", "Pass them all to bind().")
            arguments, hints, tool = tool._arguments, tool._hints, tool._tool
        if arguments is not None and not isinstance(arguments, Mapping):
            raise InvalidInput(f"The arguments are {checks.brief.repr(arguments)}.", "Pass a dict of them by name.")
        self.tool, self.result_type, self._store, self._limits = as_tool(tool), hints.get("return"), store, store.limits
        values = {**self.tool._preset, **(arguments or {})}
        typed = {
            name: forms.form_of(values[name], ("arguments", name), hints[name])
            for name in values.keys() & hints
            if type(values[name]) not in (int, float)  # 500 stays 500, whichever way it was passed
        }
        self.data, copy = canonical.encode(values | typed, store.limits, "arguments")
        self._in_order = canonical.in_order(copy)
        self.arguments: Callable[[], dict[str, Any]] = partial(canonical.own_copy, canonical.own_copy(values))

    @cached_property
    def hash(self) -> str:
        """For a store that has been opened."""
        return self._store.vault.hash(self._in_order).hex()

    @property
    def shown(self) -> str:
        return canonical.brief(self.data, _SHOWN)

    def stored_result(self, result: Any, record: records.Effect) -> tuple[bytes, str | None]:
        """The result's stored form, and why it is only null if it has none. The tool has run, so this never raises."""
        box = places.of_effect(self._store.vault, record, "result")
        for hint in (None,) if self.result_type is None else (self.result_type, None):
            encoded, error = outcome_of(self._encoded, result, hint)
            if error is None:
                return box.wrap(encoded, steady=True), None
        assert error is not None
        return box.wrap(b"null", steady=True), error.args[0] if isinstance(error, InvalidInput) else summary_of(error)

    def _encoded(self, result: Any, hint: Any) -> bytes:
        data, as_json = canonical.encode(result, self._limits, "result", hint)
        if hint is None:
            return data
        return canonical.settled(data, canonical.read_as(as_json, hint, "", ""), self._limits, "result", hint)

    def typed(self, result: Any, record: records.Effect) -> Any:
        """A stored result as the caller asked for it."""
        if self.result_type is None:
            return result
        tip = f"It will not run again. If it has no result: memfence resolve {id_of(record)} --applied --result JSON"
        return canonical.read_as(result, self.result_type, f"The result of {self.tool.name}", tip)
