"""An application: its roles, their handlers and its schedules."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from ._effects.tools import tool
from ._replay.claim import Rules
from ._runs import handlers
from ._runs.hooks import Hook
from ._runs.labels import checked_tags
from ._runs.schedules import LONGEST_NAME, Schedule
from ._runs.timing import timing_of
from ._store import canonical
from ._store.records import OUTBOX, PRIORITIES
from ._store.store import Store
from ._util import checks
from ._util.callables import is_async, refuse_generator
from ._util.hints import In, ScheduleOptions
from ._util.process import cached_property
from .errors import Denied, InvalidInput
from .models import Attention, Priority
from .step import AsyncHandler, AsyncStarter, RoleOf, SyncHandler, SyncStarter, SyncStep

Handler = TypeVar("Handler", bound=Callable[[Any], Any])
Notify = TypeVar("Notify", bound=Callable[[Attention], object])
Lifespan = Callable[[], contextlib.AbstractAsyncContextManager[Any] | contextlib.AbstractContextManager[Any]]


@dataclass(frozen=True)
class Limit:
    """For all workers together. One that has a name is shared by roles."""

    rate: float | None = None
    concurrency: int | None = None
    name: str | None = None

    def __bool__(self) -> bool:
        return bool(self.rate or self.concurrency)


def _limit(rate: float | None, concurrency: int | None, of: str = "") -> Limit:
    if rate is not None and not (isinstance(rate, int | float) and 1e-6 <= rate <= 1e6):
        raise InvalidInput(f"{of}rate is {rate!r}.", "Pass steps a second, such as 10, or 50 / 60 for 50 a minute.")
    return Limit(rate, None if concurrency is None else checks.count(concurrency, f"{of}concurrency"))


def _order_of_asking(limit: Limit) -> tuple[float, str]:
    """The same for all roles, so none waits for another in a ring. The fastest is first, since the later limits keep
    a role's place while it waits for the earlier ones' rates."""
    return -(limit.rate or 0), str(limit.name)


@dataclass(frozen=True)
class Role:
    rules: Rules
    handler: Callable[[Any], Any]
    is_async: bool
    timeout: float | None
    backoff: float
    limit: Limit = Limit()
    group_limit: Limit = Limit()
    declaration: handlers.Declaration | None = None
    shared: tuple[Limit, ...] = ()
    types: handlers.Types = handlers.UNTYPED

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        """Those of which a step needs a permit, whatever its group."""
        return (self.limit, *self.shared) if self.limit else self.shared

    def checked(self) -> "Role":
        """With its handler's types, so that one that cannot work stops a worker from starting, and kills no step."""
        return replace(self, types=self.declaration.types(self.handler)) if self.declaration else self


@dataclass(frozen=True)
class AttentionHook:
    function: Callable[[Attention], object]
    attempts: int
    backoff: float
    timeout: float | None


def _submit_if_approved(step: SyncStep) -> None:
    """For a fork's step.submit. Any other is delivered without a handler."""
    with contextlib.suppress(Denied):
        step.effect(tool(lambda **_: None, name="submit", policy="ask", idempotent=True), step.input)
        step.submit(**step.input)


# It never gives up, since what it submits has landed.
OUTBOX_ROLE = Role(Rules(OUTBOX, None, (), None, 10**12, False, None), _submit_if_approved, False, 300, 0.5)
# Stands in for the store, which an app does not know. A worker checks its schedules against its own.
_ANY_STORE = Store("memfence", None, None, None, None, canonical.NO_LIMITS)


class App:
    """Roles and schedules. It holds no connection, so it can be built at import and run against any store."""

    def __init__(self, *, lifespan: Lifespan | None = None) -> None:
        """lifespan: a function, such as one under `@asynccontextmanager`, that gives a context manager. Each worker
        enters one before its first step and leaves it after its last. `step.resources` is what it yields.
        """
        is_made = hasattr(lifespan, "__aenter__") or hasattr(lifespan, "__enter__")
        if lifespan is not None and (not callable(lifespan) or (is_made and not isinstance(lifespan, type))):
            raise InvalidInput(
                f"lifespan is {checks.brief.repr(lifespan)}, and each worker needs one of its own.",
                "Pass the function that makes it: lifespan=resources, not resources().",
            )
        self._lifespan, self._limits = lifespan, dict[str, Limit]()
        self._on_attention: AttentionHook | None = None
        self._roles: dict[str, Role] = {}
        self._schedules: dict[str, Schedule] = {}
        self._hooks: tuple[Hook, ...] = ()

    def limit(self, name: str, *, concurrency: int | None = None, rate: float | None = None) -> Limit:
        """A limit for roles to share, such as a provider's. Apps on one store share it if they give the same name.

        concurrency: the most steps running at once, of all those roles and in all workers together.
        rate: the most of their steps started a second.
        """
        name = checks.name(name, "The limit's name")
        if name in self._limits:
            raise InvalidInput(f"There is already a limit named {name}.", "Pass the first one to each role.")
        if not (limit := replace(_limit(rate, concurrency), name=name)):
            raise InvalidInput(f"The limit {name} limits nothing.", "Give it a concurrency=, a rate= or both.")
        return self._limits.setdefault(name, limit)

    @overload
    def on_attention(self, hook: Notify, /) -> Notify: ...
    @overload
    def on_attention(
        self, /, *, attempts: int = 1000, backoff: float = 0.5, timeout: float | None = 900
    ) -> Callable[[Notify], Notify]: ...
    def on_attention(
        self, hook: Any = None, /, *, attempts: int = 1000, backoff: float = 0.5, timeout: float | None = 900
    ) -> Any:
        """Registers a function, plain or async, that one worker calls with each thing that comes to need a person.

        If it raises or its worker dies, it is called again while the item is open. The options are as for a role.
        """
        if hook is None:
            return partial(self.on_attention, attempts=attempts, backoff=backoff, timeout=timeout)
        if self._on_attention or not callable(hook):
            raise InvalidInput("An app has one function for on_attention.", "Let that one call the others.")
        refuse_generator(hook, "The function for on_attention")
        timeout = None if timeout is None else checks.seconds(timeout, "timeout")
        backoff = checks.seconds(backoff, "backoff", zero=True)
        self._on_attention = AttentionHook(hook, checks.count(attempts, "attempts"), backoff, timeout)
        return hook

    def role(
        self,
        name: str,
        *,
        writes: str | None = None,
        reads: Iterable[str] | None = None,
        attempts: int = 5,
        backoff: float = 0.5,
        timeout: float | None = 900,
        rate: float | None = None,
        concurrency: int | None = None,
        limit: Limit | Iterable[Limit] = (),
        group_rate: float | None = None,
        group_concurrency: int | None = None,
        echo_guard: bool = False,
        max_chain: int | None = None,
    ) -> Callable[[Handler], Handler]:
        """Registers a handler: `async def` gets a Step, and plain `def` a SyncStep, on a thread.

        With `step: Step[Question]`, its input is validated as a Question. The handler can stand for the role's name.

        writes: the namespace it writes, whose lock it holds while it runs.
        reads: the only other namespaces it may read, each with those below it. By default, all.
        attempts: how many times a step may fail before it is a dead letter.
        backoff: seconds before the first retry. It doubles each time, up to a minute, with jitter.
        timeout: seconds after which an attempt has failed. With None, a hung handler holds its lane for ever.
        rate: the most steps started a second, by all workers together.
        concurrency: the most steps running at once, in all workers together.
        limit: one from `app.limit()`, or several, which it shares with other roles.
        group_rate, group_concurrency: rate and concurrency for each group that runs are submitted with.
        echo_guard: refuse a message or a tool call that comes round a third time without a bridge.
        max_chain: the most revisions its namespace may have since the last bridge.
        """
        if callable(name):
            raise InvalidInput("A role needs a name.", 'Write @app.role("name").')
        name = checks.name(name, "The role's name")
        rules = Rules(
            name=name,
            writes=None if writes is None else checks.namespace(writes, writing=True),
            owners=(name,),
            reads=None if reads is None else tuple(map(checks.namespace, checks.names(reads, "reads"))),
            attempts=checks.count(attempts, "attempts"),
            echo_guard=echo_guard,
            max_chain=None if max_chain is None else checks.count(max_chain, "max_chain"),
        )
        settings = (
            None if timeout is None else checks.seconds(timeout, "timeout"),
            checks.seconds(backoff, "backoff", zero=True),
            _limit(rate, concurrency),
            _limit(group_rate, group_concurrency, "group_"),
        )
        shared = (limit,) if isinstance(limit, Limit) else checks.names(() if limit is None else limit, "limit")
        if not all(isinstance(each, Limit) and each.name for each in shared):
            raise InvalidInput(f"limit is {checks.brief.repr(limit)}.", "Pass what app.limit() returned.")
        shared = tuple(sorted(set(shared), key=_order_of_asking))

        def register(handler: Handler) -> Handler:
            if name in self._roles:
                raise InvalidInput(f"The role {name} already has a handler.", "Give each role one name.")
            refuse_generator(handler, f"The handler of {name}")
            self._roles[name] = Role(
                rules, handler, is_async(handler), *settings, handlers.declare(handler, name), shared
            )
            self._share(rules.writes)
            return handler

        return register

    @overload
    def schedule(
        self, name: str, role: AsyncStarter[Any] | SyncStarter[Any], **options: Unpack[ScheduleOptions]
    ) -> None: ...
    @overload
    def schedule(
        self, name: str, role: AsyncHandler[In, Any], input: In, **options: Unpack[ScheduleOptions]
    ) -> None: ...
    @overload
    def schedule(
        self, name: str, role: SyncHandler[In, Any], input: In, **options: Unpack[ScheduleOptions]
    ) -> None: ...
    @overload
    def schedule(self, name: str, role: str, input: Any = None, **options: Unpack[ScheduleOptions]) -> None: ...
    def schedule(
        self,
        name: str,
        role: RoleOf[Any],
        input: Any = None,
        *,
        cron: str | None = None,
        tz: str | None = None,
        every: float | None = None,
        priority: Priority = "normal",
        group: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Starts one run of `role` on a new task at each instant, however many workers run this app.

        An instant is skipped while the last run is still running. After a downtime, the latest one is made up.

        role: a name, or a handler. The input is then checked against the handler's type.
        cron: five fields, such as "0 3 * * *".
        tz: the time zone of `cron`, such as "Europe/Berlin". By default, UTC.
        every: seconds between instants, counted from the Unix epoch, in place of `cron`.
        priority, group, tags: as in `submit`.
        """
        name = checks.name(name, "The schedule's name", LONGEST_NAME)
        if name in self._schedules:
            raise InvalidInput(f"There is already a schedule named {name}.", "Give each schedule its own name.")
        role, types = handlers.resolve(_ANY_STORE, role)
        data, value = canonical.encode(input, _ANY_STORE.limits, "input", types.input)
        if types.input is not None:  # or every run would be a dead letter
            canonical.read_as(value, types.input, f"The input of the schedule {name}", "Pass one that is.")
        priority = checks.one_of(priority, "priority", *PRIORITIES)
        group = None if group is None else _ANY_STORE.key(group, "group")
        options: dict[str, Any] = (
            {} if priority == "normal" and group is None else {"priority": priority, "group": group}
        )
        options["tags"] = checked_tags(tags)
        self._schedules[name] = Schedule(name, role, data, timing_of(cron, tz, every), options)

    def _share(self, mem_ns: str | None) -> None:
        """Roles that declare the same namespace own it together."""
        peers = tuple(name for name, role in self._roles.items() if mem_ns and role.rules.writes == mem_ns)
        for name in peers:
            self._roles[name] = replace(self._roles[name], rules=replace(self._roles[name].rules, owners=peers))


def roles_of(app: App) -> Mapping[str, Role]:
    return app._roles


def with_hook(app: App, hook: Hook) -> App:
    """A copy of the app, whose steps the hook sees."""
    hooked = copy.copy(app)
    hooked._hooks += (hook,)
    return hooked
