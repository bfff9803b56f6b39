"""memfence as an engine of Pydantic AI's `durable_exec` kit, for one run of one agent."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import timedelta
from functools import cache, partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import (
    AbstractToolset,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRequestContext,
    ModelResponse,
    NativeToolCallPart,
    RunContext,
    RunUsage,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, OutputContext
from pydantic_ai.durable_exec import (
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    ExternalEventError,
    ExternalEventWaiter,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
    conversation_id_from_run_id,
    record_durable_unit,
)
from pydantic_ai.models import Model

from memfence_redis import Suspended

from .._agents.checks import Checks
from .._agents.hooks import Declined
from .._agents.turn import Turn, Unstorable
from ._features import require_known_capabilities
from ._hooks import call_once
from ._messages import Messages, dumped
from ._models import Emitting, with_unique_call_ids
from ._outputs import has_a_function, processed
from ._tools import AllTools, Gate, is_gated, not_an_effect, passing

_call: ContextVar[tuple[ToolCallPart, RunUsage] | tuple[None, None]] = ContextVar("call", default=(None, None))
_USED = "memfence_usage"
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class _Codec:
    """The kit's own drops aliases, by which the model is shown a tool's result."""

    def dump(self, tp: Any, value: Any) -> Any:
        return _adapter(tp).dump_python(value, mode="json", by_alias=True)

    def load(self, tp: Any, payload: Any) -> Any:
        return _adapter(tp).validate_python(payload)


class Durability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="memfence",
        durable_unit_noun="call",
        durable_container_noun="step",
        codec=_Codec(),
        serialization_failure=Unstorable,
        control_flow_error_types=(Suspended,),
    )

    def __init__(self, turn: Turn, model: Model | str | None, output_type: Any) -> None:
        super().__init__(name="agent")
        self._turn, self._model, self._tools = turn, model, AllTools()
        self._output_type = output_type
        self._checks = Checks(turn)
        self._backend, self._ungated = _Backend(turn, self._tools, self._checks), set[str]()

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> "_Backend":
        return self._backend

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        return super().for_agent(_AsTheKitSeesIt(agent, self._model, self._tools))

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        durable = super().get_wrapper_toolset(self._tools)
        assert durable is not None
        return Gate(toolset, self._tools, durable, self._turn.options, self._checks)

    def get_wrapper_model(self, model: Model) -> Model | None:
        return Emitting(model, self._turn) if self._turn.emits else None

    def get_default_run_id(self) -> str:
        step = self._turn.step
        return conversation_id_from_run_id(f"{step.task_id} {step.run_id} {step.step_id} {self._turn.name}")

    def get_default_conversation_id(self, run_id: str) -> str:
        return conversation_id_from_run_id(run_id)

    def _accept(self, model: object) -> None:
        """The kit wants models registered, for engines that call them in another process. Here, any will do."""
        if isinstance(model, Model):
            self.register_model(f"instance {id(model)}", model)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        assert ctx.root_capability is not None
        require_known_capabilities(ctx.root_capability)
        hooks = call_once(ctx.root_capability, self._turn, self._checks)
        self._backend.judges_results = bool(hooks & {"after_tool_execute", "wrap_tool_execute"})
        self._turn.is_judged |= any(hook.startswith(("after_output", "before_output", "wrap_output")) for hook in hooks)
        return await super().wrap_run(ctx, handler=handler)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self._accept(ctx.model)
        await super().before_run(ctx)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        self._accept(request_context.model)
        await self._turn.note_results(_last_results(ctx))
        if self._turn.unused_reply and any(part.part_kind.startswith("retry") for part in ctx.messages[-1].parts):
            await self._turn.journal.retract(self._turn.unused_reply)  # the model is told to answer again
        self._backend.texts.clear()
        response = await super().wrap_model_request(ctx, request_context=request_context, handler=handler)
        for name, text in self._backend.texts.items() if len(self._backend.texts) > 1 else ():
            if text not in "".join(part.content for part in response.parts if isinstance(part, TextPart)):
                await self._turn.journal.retract(name)  # a try that was rejected, or a summary
        if any(isinstance(part, NativeToolCallPart) for part in response.parts):
            self._turn.step.distrust("a tool at the model's provider")
        response.parts = list(with_unique_call_ids(response.parts))
        return response

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._accept(request_context.model)
        return await super().before_model_request(ctx, request_context)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._accept(request_context.model)
        for hosted in request_context.model_request_parameters.native_tools:
            self._turn.options.require_unguarded(hosted.kind)
        for tool in request_context.model_request_parameters.function_tools:
            if not (is_gated(tool) or tool.tool_kind):  # those with a kind, such as the search for tools, only look
                if tool.kind != "function" or not self._turn.options.may_repeat(tool.name):
                    raise not_an_effect(tool.name)
                self._ungated.add(tool.name)
        return await super().prepare_model_request(ctx, request_context)

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, call: ToolCallPart, **rest: Any) -> Any:
        outer = _call.set((call, ctx.usage))
        try:
            return await super().wrap_tool_execute(ctx, call=call, **rest)
        finally:
            _call.reset(outer)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        if not ((acts := has_a_function(output_context, self._output_type)) or self._turn.is_judged):
            return await handler(output)
        return await processed(
            self._turn, ctx, output_context, output, partial(handler, output), acts, self._tools.used
        )

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        """Lets through the calls that want an approval, and that no handler of the agent's has decided. Their effects
        ask for it."""
        for name in self._ungated.intersection(call.tool_name for call in requests.approvals):
            raise not_an_effect(name)
        self._checks.to_ask.update(self._turn.name_of(call.tool_call_id) for call in requests.approvals)
        return DeferredToolResults(approvals={call.tool_call_id: True for call in requests.approvals})

    async def durable_sleep(self, seconds: float) -> None:
        await self._turn.step.sleep(self._turn.name, max(seconds, 0))

    def external_event_waiter(self) -> ExternalEventWaiter:
        return _Signals(self._turn)


def _last_results(ctx: RunContext[Any]) -> dict[str, Any]:
    messages = Messages()
    parts = [part for item in dumped(ctx.messages[-1:]) for part in item["parts"]]
    return {part["tool_call_id"]: part for part in parts if messages.describe(part).kind == "result"}


class _AsTheKitSeesIt(WrapperAgent[Any, Any]):
    """The kit makes durable only some kinds of toolset, and only if they have ids. So it is shown one for them all."""

    def __init__(self, agent: AbstractAgent[Any, Any], model: Model | str | None, tools: AllTools) -> None:
        super().__init__(agent)
        self._model, self._tools = model, tools

    @property
    def model(self) -> Any:
        return self.wrapped.model or self._model or "given by an override"

    @property
    def toolsets(self) -> list[AbstractToolset[Any]]:
        return [self._tools]


class _Backend(JournalCallableOperationBackend[None]):
    """A tool call is an effect, and every other unit of the kit's is a memo."""

    def __init__(self, turn: Turn, tools: AllTools, checks: Checks) -> None:
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name="agent", config=config)
        self._turn, self._tools, self._checks = turn, tools, checks
        self.texts: dict[str, str] = {}  # of the replies to the present request, by their names
        self.judges_results = False

    async def execute(
        self, *, operation_id: DurableOperationId, name: str, body: Callable[[], Awaitable[object]], **_: Any
    ) -> object:
        turn, (call, usage), executed = self._turn, _call.get(), False

        async def unit() -> object:
            nonlocal executed
            executed = True
            return await body()

        if isinstance(operation_id, ModelRequestId):
            result = await turn.reply(unit)
            if turn.emits:
                self.texts[turn.position] = "".join(part[key] for part, key in Messages().texts(result))
        elif isinstance(operation_id, ToolsetCallToolId):
            assert call is not None and usage is not None
            asks, passed = self._checks.asks(call.tool_call_id), passing.get()

            async def counted() -> object:
                await passed.due.run()
                stored: Any = await unit()
                return {**stored, _USED: _Codec().dump(RunUsage, passed.used)} if passed.used != RunUsage() else stored

            result = await turn.call(
                passed.name,
                call.tool_call_id,
                call.args_as_dict(),
                counted,
                asks=asks,
                is_judged=self.judges_results,
                also_harmless=(Declined,) if passed.due.checks else (),
                **passed.options,
            )
            await passed.due.repeat()
            if _USED in result:
                usage.incr(used := _Codec().load(RunUsage, result.pop(_USED)))
                self._tools.used.incr(used)
        else:
            within = turn.name_of(call.tool_call_id) if call else turn.name
            result = await turn.memo(turn.step.numbered(f"{within} {name}"), unit)
        record_durable_unit(executed=executed)
        return result


class _Signals(ExternalEventWaiter):
    """A wait's token is the name of the signal that ends it."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    async def wait(self, name: str, *, ask: Callable[[str], Awaitable[Any]], timeout: timedelta | None) -> Any:
        turn, step = self._turn, self._turn.step
        token = step.numbered(f"{step.run_id} {step.step_id} {turn.name} {name}")
        if (answer := await turn.memo(token, lambda: ask(token))) is not None:
            return answer
        try:
            return await step.wait(token, timeout=timeout.total_seconds() if timeout else None)
        except TimeoutError as late:
            raise ExternalEventError(str(late)) from None
