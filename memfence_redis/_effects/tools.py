"""Tools: functions with effects in the outside world, and the rules for calling them."""

import copy
import functools
import inspect
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from .._util import checks
from .._util.callables import layers_of, refuse_generator, signature_of
from ..errors import Denied, InvalidInput, RetryLater
from .binding import bound_arguments

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
Verdict = Literal["allow", "ask", "never"]
Policy = Verdict | Callable[..., Verdict]
Harmless = type[Exception] | tuple[type[Exception], ...]
VERDICTS: tuple[Verdict, ...] = ("allow", "ask", "never")
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)

# While an effect's tool or a memo runs, this is told of each tool that it calls directly, and may refuse.
direct_calls: ContextVar[Callable[["Tool[..., Any]", tuple[Any, ...], dict[str, Any]], None] | None] = ContextVar(
    "direct_calls", default=None
)


def stricter(one: Verdict, other: Verdict) -> Verdict:
    return other if one == "allow" or other == "never" else one


@dataclass(frozen=True)
class BoundCall(Generic[R]):
    """What `Tool.bind` gives: a tool with its arguments, and the types that it declares, by name and as "return"."""

    _tool: "Tool[..., R]"
    _arguments: dict[str, Any]
    _hints: dict[str, Any]


if TYPE_CHECKING:

    class _KeyFirst(Protocol[P, R]):
        def __call__(self, effect_key: str, *args: P.args, **kwargs: P.kwargs) -> R: ...

    class _KeyAfter1(Protocol[R]):
        def __call__(self, a: Any, /, *, effect_key: str) -> R: ...

    class _KeyAfter2(Protocol[R]):
        def __call__(self, a: Any, b: Any, /, *, effect_key: str) -> R: ...

    class _KeyAfter3(Protocol[R]):
        def __call__(self, a: Any, b: Any, c: Any, /, *, effect_key: str) -> R: ...

    class _KeyAfter4(Protocol[R]):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, /, *, effect_key: str) -> R: ...

    class _KeyAfter5(Protocol[R]):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, e: Any, /, *, effect_key: str) -> R: ...

    class _KeyAfter6(Protocol[R]):
        def __call__(self, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, /, *, effect_key: str) -> R: ...

    _KeyLater: TypeAlias = _KeyAfter1[T] | _KeyAfter2[T] | _KeyAfter3[T] | _KeyAfter4[T] | _KeyAfter5[T] | _KeyAfter6[T]

    class _Bind:
        """The type of `Tool.bind`. An async tool's result is awaited.

        A type can leave out only a first parameter. So if `effect_key` comes later, the arguments are left to the
        check at run time.
        """

        @overload
        def __get__(self, tool: _KeyFirst[P, Awaitable[T]], owner: Any) -> Callable[P, BoundCall[T]]: ...
        @overload
        def __get__(self, tool: _KeyFirst[P, T], owner: Any) -> Callable[P, BoundCall[T]]: ...
        @overload
        def __get__(self, tool: _KeyLater[Awaitable[T]], owner: Any) -> Callable[..., BoundCall[T]]: ...
        @overload
        def __get__(self, tool: _KeyLater[T], owner: Any) -> Callable[..., BoundCall[T]]: ...
        @overload
        def __get__(self, tool: "Tool[P, Awaitable[T]]", owner: Any) -> Callable[P, BoundCall[T]]: ...
        @overload
        def __get__(self, tool: "Tool[P, T]", owner: Any) -> Callable[P, BoundCall[T]]: ...
        def __get__(self, tool: Any, owner: Any) -> Any: ...


class Tool(Generic[P, R]):
    """What `@tool` makes of a function. Outside an effect, calling it directly is just calling the function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        policy: Policy = "allow",
        roles: Iterable[str] | None = None,
        untrusted: Verdict | None = None,
        returns: Literal["trusted", "untrusted"] = "trusted",
        idempotent: bool = False,
        harmless: Harmless = (),
        timeout: float | None = 300,
        reconcile: Callable[..., Any] | None = None,
        settle: float = 60,
        was: Iterable[str] = (),
        ask_timeout: float | None = None,
        waits: bool = False,
    ) -> None:
        if not callable(function):
            raise InvalidInput(f"The tool {checks.brief.repr(function)} is not a function.", "Pass the function.")
        self._inner = inner = _tool_within(function)
        own_name = getattr(function, "__name__", "<") if name is None else name
        self._of: str | None = (inner._of if inner else _whose(function)) if name is None else None
        if inner and name is None:
            name = inner.name
        elif name is None and own_name.startswith("<"):
            raise InvalidInput(
                "The tool has no name, and its name is part of every effect's key.",
                "Define it with def, or wrap it: tool(function, name='send_mail').",
            )
        self.name: str = checks.name(own_name if name is None else name, "The tool's name")
        refuse_generator(function, f"The tool {self.name}")
        policy, untrusted, returns = map(checks.exact, (policy, untrusted, returns))
        _check_options(policy, untrusted, returns, reconcile)
        functools.update_wrapper(self, function, updated=())
        self.function, self.policy, self.untrusted, self.returns = function, policy, untrusted, returns
        self.roles = None if roles is None else checks.names(roles, "roles")
        self.idempotent, self.reconcile, self.waits = idempotent, reconcile, waits
        self.harmless: tuple[type[Exception], ...] = (RetryLater, *_exception_classes(harmless))
        self.timeout = None if timeout is None else checks.seconds(timeout, "timeout")
        self.settle = checks.seconds(settle, "settle", zero=True)
        self.ask_timeout = None if ask_timeout is None else checks.seconds(ask_timeout, "ask_timeout")
        self.was = tuple(checks.name(each, "A name in was=") for each in checks.names(was, "was"))
        # Version 0.1 stored a wrapped tool's effects under its function's name, and an enum's under its str().
        self._spelled = () if str(own_name) in (self.name, "<") else (str(own_name),)
        self._preset: dict[str, Any] = {}
        if inner:
            self._keep_safeguards(inner, unnamed=own_name == "<")
        self._signature = signature_of(self.function)
        self._register()

    def _keep_safeguards(self, inner: "Tool[..., Any]", unnamed: bool) -> None:
        """A tool made from another can add safeguards, but drops none."""
        self.policy = inner.policy if self.policy == "allow" else self.policy
        given = [each for each in (self.untrusted, inner.untrusted) if each]
        self.untrusted = functools.reduce(stricter, given) if given else None
        self.returns = "untrusted" if inner.returns == "untrusted" else self.returns
        if inner.roles is not None:
            self.roles = tuple(role for role in inner.roles if self.roles is None or role in self.roles)
        if self.name == inner.name:
            self.was = self.was or inner.was
        # What a partial has filled in becomes part of the arguments, for the policy and the approver to see.
        self._preset = dict(inner._preset)
        if unnamed or inner.policy != "allow" or inner.untrusted not in (None, "allow"):
            self._preset |= _filled_in(self.function, inner)

    def _register(self) -> None:
        _declared.add(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if check := direct_calls.get():
            check(self, args, kwargs)
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Rest], T]", instance: object, owner: type | None = None
    ) -> "Tool[Rest, T]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Binds as a method does."""
        if instance is None or not _binds(self.function):
            return self
        bound: Tool[..., R] = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        bound._signature, bound._of = signature_of(bound.function), self._of and _whose(bound.function)
        return bound

    if TYPE_CHECKING:
        bind = _Bind()
        """A call for effect() to make, with checked arguments and a result of the function's return type."""
    else:

        def bind(self, *args, **kwargs):
            """A call for effect() to make, with checked arguments and a result of the function's return type."""
            return BoundCall(self, *bound_arguments(self.function, self.name, args, kwargs))

    def _layers(self) -> list["Tool[..., Any]"]:
        """Itself, and the tools that it was made from."""
        return [self, *(self._inner._layers() if self._inner else ())]

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call, all by name."""
        names = [*self._signature.parameters] if self._signature else []
        return dict(zip(names, args, strict=False)) | kwargs

    def _applied_to(self, arguments: dict[str, Any], key: str) -> Callable[[], Any]:
        """Fails before the claim: a TypeError after it could not be told from one inside the tool."""
        if self._signature:
            accepted = self._signature.parameters
            if "effect_key" in accepted and "effect_key" in arguments:
                raise InvalidInput(f"{self.name} is given effect_key by memfence.", "Leave it out of the arguments.")
            if self._preset:  # a partial itself supplies those that it filled in by position
                arguments = {name: v for name, v in arguments.items() if name in accepted or name not in self._preset}
            if "effect_key" in accepted:
                arguments = {**arguments, "effect_key": key}
            try:
                if not _are_just_these(arguments, accepted):
                    self._signature.bind(**arguments)
            except TypeError as error:
                raise InvalidInput(f"{self.name}: {error}.", f"It takes {self._signature}.") from None
        return functools.partial(self.function, **arguments)

    def _verdict(
        self, arguments: Callable[[], dict[str, Any]], role: str | None, untrusted: bool | str
    ) -> tuple[Verdict, str]:
        """The policy for this call, and what to say if it is not "allow". Each policy gets a copy of the arguments."""
        role = checks.exact(role)
        if self.roles is not None and role not in self.roles:
            why = f"{self.name} may be called only by: {', '.join(self.roles)}; not by {role!r}."
            raise Denied(why, reason=why)
        verdict: Verdict = "allow"
        for policy in {id(layer.policy): layer.policy for layer in self._layers()}.values():
            if callable(policy):
                policy = checks.one_of(policy(**arguments()), f"What the policy of {self.name} returned", *VERDICTS)
            verdict = stricter(verdict, policy)
        source = f" ({untrusted})" if isinstance(untrusted, str) else ""
        after: Verdict = self.untrusted or ("ask" if source else "allow")
        if not untrusted or stricter(verdict, after) == verdict:
            return verdict, f"The policy of {self.name} forbids this call." if verdict == "never" else ""
        if after == "never":
            return after, f"{self.name} may not be called after untrusted content has been read{source}."
        return after, (
            f"Untrusted content has been read{source}. If the tool is safe whatever that says, "
            'give it untrusted="allow"; or have a role check the content, and write it with trust="trusted".'
        )


def _are_just_these(arguments: dict[str, Any], accepted: Mapping[str, inspect.Parameter]) -> bool:
    """Then they surely bind, which is slow to try."""
    return arguments.keys() == accepted.keys() and all(each.kind in _BY_NAME for each in accepted.values())


def _check_options(
    policy: Policy, untrusted: Verdict | None, returns: str, reconcile: Callable[..., Any] | None
) -> None:
    if not callable(policy):
        checks.one_of(policy, "policy", *VERDICTS)
    if untrusted is not None:
        checks.one_of(untrusted, "untrusted", *VERDICTS)
    checks.one_of(returns, "returns", "trusted", "untrusted")
    try:
        if reconcile and (expected := signature_of(reconcile)):
            refuse_generator(reconcile, "reconcile")
            expected.bind("effect key", "arguments")
    except TypeError:
        raise InvalidInput("reconcile cannot be called.", "Pass a function of (effect_key, arguments).") from None


def _exception_classes(harmless: Harmless) -> tuple[type[Exception], ...]:
    kinds: Any = harmless if isinstance(harmless, tuple | list) else (harmless,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise InvalidInput(f"harmless is {harmless!r}.", "Pass an exception class or a tuple of them.")
    return tuple(kinds)


def _whose(function: Any) -> str:
    """Tells it from other functions of its name: by its module, and a method by its object's class."""
    *_, core = layers_of(function)
    owner = getattr(function, "__self__", None)
    named = core if owner is None or inspect.ismodule(owner) else owner if isinstance(owner, type) else type(owner)
    module, name = getattr(named, "__module__", None) or "", getattr(named, "__qualname__", type(named).__name__)
    if module in ("__main__", "__mp_main__"):  # which other processes import by its name
        main = sys.modules.get(module)
        module = getattr(getattr(main, "__spec__", None), "name", None) or Path(getattr(main, "__file__", "")).stem
    return f"{module}:{name}"


def _binds(function: Any) -> bool:
    return inspect.isfunction(function) or (isinstance(function, Tool) and _binds(function.function))


def _tool_within(function: Any) -> Tool[..., Any] | None:
    return next((layer for layer in layers_of(function) if isinstance(layer, Tool)), None)


def _filled_in(function: Any, inner: Tool[..., Any]) -> dict[str, Any]:
    """The arguments that partials around `inner` supply."""
    args, keywords = tuple[Any, ...](), dict[str, Any]()
    for layer in layers_of(function):
        if layer is inner:
            break
        if isinstance(layer, functools.partial):
            args, keywords = layer.args + args, layer.keywords | keywords
    return inner._named(args, keywords)


def _inherited_options(function: Any) -> dict[str, Any]:
    """What a tool made from another keeps, besides its safeguards, unless it says otherwise."""
    inner = _tool_within(function)
    names = ("idempotent", "harmless", "timeout", "reconcile", "settle", "ask_timeout", "waits") if inner else ()
    return {name: getattr(inner, name) for name in names}


class _Options(TypedDict, total=False):
    name: str | None
    policy: Policy
    roles: Iterable[str] | None
    untrusted: Verdict | None
    returns: Literal["trusted", "untrusted"]
    idempotent: bool
    harmless: Harmless
    timeout: float | None
    reconcile: Callable[..., Any] | None
    settle: float
    was: Iterable[str]
    ask_timeout: float | None
    waits: bool


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Declares how a function is run as an effect. A parameter named `effect_key` receives the effect's key.

    name: part of every key. Defaults to the function's.
    was: its earlier names, oldest first, so that what was done under those is not done again.
    policy: "allow", "ask" (a person approves each call), "never", or a function of the arguments giving one.
    ask_timeout: seconds after which a request that nobody has decided is denied.
    roles: the only roles that may call it.
    untrusted: the policy for a step that has seen untrusted content; the stricter of the two applies. By
        default it asks, if somebody has declared the content untrusted.
    returns: "untrusted" if its result is outside content, such as a web page or a mail.
    idempotent: safe to run again under the same key, so doubt never needs a person.
    waits: it may wait, or block on an effect of its own. Like a handler, it then runs again from the top.
    harmless: exceptions that mean "surely not applied". Any other leaves the effect unknown.
    timeout: seconds before the effect is unknown. A plain function runs on another thread, so that it can be given
        up on; with None, a blocking caller runs it on its own thread.
    reconcile: called with (effect_key, arguments) about an unknown effect. Returns the result (or True) if
        it landed, False if it did not, and None if it cannot tell.
    settle: seconds to wait before asking. Too short, and a caller that was only paused lands a duplicate.
    """
    if function is None:
        return functools.partial(tool, **options)
    return Tool(function, **_inherited_options(function) | options)


class _Undeclared(Tool[..., Any]):
    """A function that was passed to effect() as it is: with the default rules, or those of the tool that it wraps."""

    def _register(self) -> None:
        pass


# What making a plain function's tool has worked out, less the function itself, which would then never be collected.
_worked_out: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def as_tool(function: Callable[..., Any]) -> Tool[..., Any]:
    if isinstance(function, Tool):
        return function
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return _Undeclared(function, **_inherited_options(function))
    known = _worked_out.get(function)
    if not known or known["name"] != function.__name__:
        known = _worked_out[function] = vars(_Undeclared(function)) | {"function": None, "__wrapped__": None}
    made = _Undeclared.__new__(_Undeclared)
    made.__dict__ = known | {"function": function, "__wrapped__": function}
    return made


_declared: weakref.WeakSet[Tool[..., Any]] = weakref.WeakSet()


def declared_tools() -> list[Tool[..., Any]]:
    """Every tool that this process has declared and still has, by name. Any handler can reach any of them."""
    return sorted(_declared, key=lambda tool: tool.name)
