"""`tool_options`: the options of memfence's @tool, for tools that a framework has declared."""

import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeAlias

from pydantic_core import to_jsonable_python

from memfence_redis import InvalidInput, Tool, tool

ToolOptions: TypeAlias = Mapping[str, Mapping[str, Any]]

_THE_REST = "*"
_SAFEGUARDS = "policy", "untrusted", "roles"


class Options:
    def __init__(self, given: ToolOptions | None) -> None:
        self._given = {} if given is None else given
        if not isinstance(self._given, Mapping):
            raise InvalidInput("tool_options is not a dict.", 'Write {"refund": {"policy": "ask"}}.')
        for name, options in self._given.items():
            try:
                tool(dict, name="checked", **options)
            except (TypeError, InvalidInput) as error:
                flaw = f"tool_options[{name!r}] cannot be used: {error.args[0]}"
                raise InvalidInput(flaw, "Pass a dict of @tool's options, without name.") from None

    def of(self, name: str) -> Mapping[str, Any]:
        """A tool in a namespace also goes by its short name."""
        return next(
            (self._given[each] for each in (name, name.rpartition(".")[2], _THE_REST) if each in self._given), {}
        )

    def set_apart(self, name: str) -> None:
        """The entry for all other tools is not for this name."""
        self._given = {name: {}, **self._given}

    def declare(
        self,
        name: str,
        body: Callable[[], Awaitable[Any]],
        asks: bool,
        as_parsed: Mapping[str, Any] | None,
        defaults: Mapping[str, Any],
        also_harmless: tuple[type[Exception], ...],
    ) -> Tool[..., Any]:
        """With `asks`, the framework's own declaration wants an approval, which no option can waive."""
        options = {"waits": True, **defaults, **self.of(name)}
        if also_harmless:
            options["harmless"] = *also_harmless, *self._harmless(name)
        if callable(policy := options.get("policy")):
            options["policy"] = partial(_judged, policy, as_parsed)
        declared = tool(partial(_run, body), name=re.sub(r"[^A-Za-z0-9_.-]", "_", name), **options)
        return tool(declared, policy="ask") if asks else declared

    def may_repeat(self, name: str) -> bool:
        """Whether the user has said that it can run at any time, and more than once."""
        return bool(self.of(name).get("idempotent")) and not _guards(self.of(name))

    def is_harmless(self, name: str, error: BaseException) -> bool:
        return isinstance(error, self._harmless(name))

    def _harmless(self, name: str) -> tuple[type[Exception], ...]:
        kinds = self.of(name).get("harmless", ())
        return (kinds,) if isinstance(kinds, type) else tuple(kinds)

    def unknown(self, names: Collection[str]) -> list[str]:
        """The names that have a safeguard, and are not among these."""
        guarded = (name for name, each in self._given.items() if _guards(each) or each.get("returns") == "untrusted")
        return [name for name in guarded if name not in (_THE_REST, *names)]

    def require_known(self, names: Collection[str]) -> None:
        """A safeguard under a misspelt name would guard nothing, and nobody would notice."""
        if unknown := self.unknown(names):
            raise InvalidInput(
                f"tool_options has a safeguard for {unknown[0]!r}, and the agent runs no such tool.",
                f"It runs: {', '.join(sorted(names)) or 'none'}. If one of those runs another agent, it must do so "
                "with run_agent(current_step(), ...), and pass that agent's tool_options there.",
            )

    def require_unguarded(self, hosted: str) -> None:
        if _guards(self.of(hosted)):
            raise InvalidInput(
                f"{hosted} runs at the model's provider, where no policy of memfence can stop it.",
                f"Remove the tool, or accept that with tool_options={{{hosted!r}: {{}}}}.",
            )


def _guards(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) not in (None, "allow") for name in _SAFEGUARDS)


async def _run(body: Callable[[], Awaitable[Any]], /, **arguments: Any) -> Any:
    return await body()


def _judged(policy: Callable[..., Any], as_parsed: Mapping[str, Any] | None, /, **arguments: Any) -> Any:
    """A model may send any arguments, and a replay sends them again. A person judges those that do not fit."""
    try:
        if as_parsed is not None:
            arguments = json.loads(json.dumps(to_jsonable_python(as_parsed), allow_nan=False))
        return policy(**arguments)
    except (TypeError, ValueError, LookupError, AttributeError):
        return "ask"
