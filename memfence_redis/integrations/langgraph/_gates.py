"""What must be true of a graph's run before a tool or a model starts in it."""

import asyncio
import time
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.prebuilt import ToolRuntime

from memfence_redis import AsyncMemFence, ConfigError, Unavailable
from memfence_redis._util.dependencies import unsupported

from ._drive import Rule
from ._holds import Holds, checkpoints_of
from ._writers import writer_in

_DURABILITY = "__pregel_durability"
_PATIENCE = 60  # seconds for LangGraph to save a checkpoint
_OR_A_KEY = "Or give effect_tool a business key, with key=."


def holds_of(config: RunnableConfig) -> Holds:
    """Only a MemFenceSaver can tell one run from another. Under any other saver, a hold stops nothing."""
    return writer.holds if (writer := writer_in(config)) else Holds()


def await_saved(runtime: ToolRuntime[Any, Any]) -> Rule[None]:
    """Returns once the model's message is saved, which by default LangGraph does while the tool runs.

    The effect's key names that message. If a crash lost it, the model would be asked again, and its call would be new.
    """
    config, names = runtime.config, runtime.config.get("configurable", {})
    if CONFIG_KEY_CHECKPOINTER not in names and runtime.execution_info and runtime.execution_info.thread_id:
        raise unsupported("langgraph", "the place where a node finds its checkpointer")
    if not (saver := names.get(CONFIG_KEY_CHECKPOINTER)):
        return  # such a graph is never resumed
    checkpoints, writer, holds = checkpoints_of(config), writer_in(config), holds_of(config)
    if writer and not writer.namespaces.issuperset(checkpoints):
        raise ConfigError(
            "This tool is called in a subgraph with checkpointer=False, so a crash could make it run twice.",
            f"Compile the subgraph without that. {_OR_A_KEY}",
        )
    give_up, pause = time.monotonic() + _PATIENCE, 0.002
    for checkpoint_ns, checkpoint_id in checkpoints.items():
        address = {"thread_id": names["thread_id"], "checkpoint_ns": checkpoint_ns, "checkpoint_id": checkpoint_id}
        while not (yield partial(_load, saver, {"configurable": address})):
            if holds.failed_save:
                raise holds.failed_save
            if names.get(_DURABILITY) == "exit":
                raise ConfigError(
                    'With durability="exit" the model\'s call is not saved, so a crash could make the tool run twice.',
                    f"Leave durability= out. {_OR_A_KEY}",
                )
            if time.monotonic() > give_up:
                raise Unavailable(
                    f"The model's call was not saved within {_PATIENCE} s, so the tool was not run.",
                    "Check the graph's checkpointer, and that no subgraph around the tool has checkpointer=False.",
                )
            yield partial(_sleep, pause := min(pause * 2, 0.2))


def _load(saver: Any, config: RunnableConfig, fence: Any) -> Any:
    return (saver.aget_tuple if isinstance(fence, AsyncMemFence) else saver.get_tuple)(config)


def _sleep(seconds: float, fence: Any) -> Any:
    return asyncio.sleep(seconds) if isinstance(fence, AsyncMemFence) else time.sleep(seconds)


class _HeldRunGate(BaseCallbackHandler):
    raise_error = run_inline = True

    def _check(self, *_: Any, **__: Any) -> None:
        config = ensure_config()
        holds_of(config).check(checkpoints_of(config))

    on_chat_model_start = on_llm_start = on_tool_start = _check


@cache
def gate_models_and_tools() -> None:
    """From now on, none starts in a run that is held.

    LangGraph begins the next node without waiting to hear that a save was refused. A run that has begun takes no new
    callbacks, so this one is for the whole process. It does nothing in any other run.
    """
    register_configure_hook(ContextVar("memfence_gate", default=_HeldRunGate()), inheritable=False)  # noqa: B039
