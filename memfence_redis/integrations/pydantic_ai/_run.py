"""run_agent, and the conversation as Pydantic AI's messages."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_ai import AgentRunResult, ModelMessagesTypeAdapter, UnexpectedModelBehavior, UserContent
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.durable_exec import replay_scope

from memfence_redis import Step

from .._agents.options import ToolOptions
from .._agents.turn import Turn
from ._durability import Durability
from ._features import require_known_run
from ._hooks import given_new_events
from ._messages import Messages, dumped, lacks_its_system_prompt, to_append

Output = TypeVar("Output")


async def run_agent(
    step: Step[Any],
    agent: AbstractAgent[Any, Output],
    prompt: str | Sequence[UserContent] | None = None,
    *,
    tool_options: ToolOptions | None = None,
    last: int | None = None,
    history: bool = True,
    stream: bool = True,
    **keywords: Any,
) -> AgentRunResult[Output]:
    """`agent.run(prompt, **keywords)`, with each model call as a memo and each tool call as an effect.

    tool_options: @tool's options by tool name, and "*" for the rest.
    last: the most messages of the conversation to show the model.
    history: whether the namespace that the role writes, if any, is the conversation.
    stream: whether to emit the model's text as it comes.
    """
    turn = Turn(step, Messages(), tool_options, keywords.get("deps"), stream=stream, history=history)
    require_known_run(agent, keywords)
    turn.is_judged = _has_validators(agent)
    turn.history.refuse_another(keywords, "message_history", "conversation")
    durability = Durability(turn, keywords.get("model"), keywords.get("output_type") or agent.output_type)
    capabilities, shown = [*(keywords.pop("capabilities", None) or ()), durability], []
    if earlier := await turn.history.read(last, prompt):
        try:
            keywords["message_history"] = ModelMessagesTypeAdapter.validate_python(earlier)
        except ValidationError:
            raise turn.history.foreign() from None
        shown = dumped(keywords["message_history"])
    if reinjects := bool(earlier) and (last is not None or lacks_its_system_prompt(earlier)):
        capabilities.insert(0, ReinjectSystemPrompt(id=None))

    async def run() -> AgentRunResult[Output]:
        if handler := keywords.get("event_stream_handler") or agent.event_stream_handler:
            keywords["event_stream_handler"] = given_new_events(handler, turn)
        with replay_scope():
            return await agent.run(prompt, capabilities=capabilities, **{"infer_name": False, **keywords})

    result = await turn.run(agent.name, prompt, run, UnexpectedModelBehavior)
    turn.emit_judged(result.response.text or "" if turn.is_judged else "")
    if turn.history.is_kept:
        turn.history.append(to_append(earlier, shown, dumped(result.all_messages()), result.run_id, reinjects))
    return result


def _has_validators(agent: AbstractAgent[Any, Any]) -> bool:
    """They are private, so an agent that does not show them counts as having some."""
    if isinstance(agent, WrapperAgent):
        return _has_validators(agent.wrapped)
    return bool(getattr(agent, "_output_validators", True))
