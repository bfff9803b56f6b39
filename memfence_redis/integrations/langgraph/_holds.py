"""Keeps a graph from going on past a tool call that is in doubt, or has yet to be approved.

A model that is told of such an error calls again under a new id, which is a second effect. ToolNode and LangChain's
middleware let a GraphBubbleUp pass, so the error is made one. In case other code catches it, the call also holds its
run: until that call has an outcome, nothing after it is saved, and no model or tool starts.
"""

from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from memfence_redis import ApprovalRequired, EffectUnknown, OutcomeUnknown


class GraphEffectUnknown(EffectUnknown, GraphBubbleUp):
    """An EffectUnknown that LangGraph's error handling lets pass."""


class GraphApprovalRequired(ApprovalRequired, GraphBubbleUp):
    """An ApprovalRequired that LangGraph's error handling lets pass."""


class GraphOutcomeUnknown(OutcomeUnknown, GraphBubbleUp):
    """An OutcomeUnknown that LangGraph's error handling lets pass."""


_PASSING: dict[type[Exception], type[Exception]] = {
    EffectUnknown: GraphEffectUnknown,
    ApprovalRequired: GraphApprovalRequired,
    OutcomeUnknown: GraphOutcomeUnknown,
}


def passing(error: Exception) -> Exception:
    """The error as one that is not retried or shown to the model. Any other kind may be tried again under its key."""
    for kind, passing_kind in _PASSING.items():
        if isinstance(error, kind):
            twin = passing_kind(*error.args)
            vars(twin).update(vars(error))
            return twin
    return error


def checkpoints_of(config: RunnableConfig) -> dict[str, str]:
    """The checkpoint that a node started from, and those of the graphs around it, by namespace."""
    return config.get("configurable", {}).get("checkpoint_map") or {}


class _Hold(NamedTuple):
    error: Exception
    checkpoints: dict[str, str]
    task_path: str  # holds the id of the call's task, and of each task around it


class Holds:
    """What stops one run, with its subgraphs."""

    def __init__(self) -> None:
        self._by_call: dict[str, _Hold] = {}
        self.failed_save: Exception | None = None

    def add(self, call: str, error: Exception, config: RunnableConfig) -> None:
        self._by_call[call] = _Hold(error, checkpoints_of(config), config["configurable"].get("checkpoint_ns", ""))

    def release(self, call: str) -> None:
        self._by_call.pop(call, None)

    def check(self, checkpoints: dict[str, str], task_id: str | None = None) -> None:
        """Raises a held call's error if these checkpoints come after that call, or if this task made it."""
        for hold in list(self._by_call.values()):
            is_later = any(id_ > hold.checkpoints.get(name, id_) for name, id_ in checkpoints.items())
            if is_later or (task_id and task_id in hold.task_path):
                raise hold.error
