"""run_agent, and the conversation as a session of the SDK's."""

import dataclasses
from typing import Any

from agents import Agent, ItemHelpers, ModelBehaviorError, RunConfig, Runner, RunResult, SessionABC, TResponseInputItem

from memfence_redis import InvalidInput, Step
from memfence_redis._util.dependencies import unsupported

from .._agents.options import ToolOptions
from .._agents.turn import Turn
from ._agents import Copies, is_judged, refuse_outside_history
from ._features import require_known_run
from ._hooks import called_once, memoised
from ._messages import Messages


async def run_agent(
    step: Step[Any],
    agent: Agent[Any],
    input: str | list[TResponseInputItem],
    *,
    tool_options: ToolOptions | None = None,
    last: int | None = None,
    history: bool = True,
    stream: bool = True,
    **keywords: Any,
) -> RunResult:
    """`Runner.run(agent, input, **keywords)`, with each model call as a memo and each tool call as an effect.

    tool_options: @tool's options by tool name, and "*" for the rest.
    last: the most items of the conversation to show the model.
    history: whether the namespace that the role writes, if any, is the conversation.
    stream: whether to emit the model's text as it comes.
    """
    turn = Turn(step, Messages(), tool_options, keywords.get("context"), stream=stream, history=history)
    if not isinstance(input, str | list):
        raise InvalidInput(f"The agent's input is a {type(input).__name__}.", "Pass text, or a list of input items.")
    if not any(field.name == "_last_agent" and field.init for field in dataclasses.fields(RunResult)):
        raise unsupported("openai-agents", "the field RunResult._last_agent")
    require_known_run(keywords)
    refuse_outside_history(keywords)
    turn.history.refuse_another(keywords, "previous_response_id", "auto_previous_response_id")
    earlier = await turn.history.read(last, input)
    copies, session = Copies(turn), _Staged(step.task_id, earlier)
    keywords["run_config"] = copies.of_config(keywords.get("run_config") or RunConfig())
    turn.is_judged = is_judged(agent, keywords["run_config"])
    keywords["hooks"] = called_once(keywords.get("hooks"), turn)
    if handlers := keywords.get("error_handlers"):
        keywords["error_handlers"] = {name: memoised(each, turn, f"on {name}") for name, each in handlers.items()}
    keywords["session"] = session if turn.history.is_kept else None

    async def run() -> RunResult:
        await copies.check_options(agent, keywords.get("context"))
        return await Runner.run(copies.of(agent), input, **keywords)

    result = await turn.run(agent.name, input, run, ModelBehaviorError)
    answers = [item for item in result.new_items if item.type == "message_output_item"]
    turn.emit_judged(ItemHelpers.text_message_output(answers[-1]) if answers and turn.is_judged else "")
    turn.history.append(session.added)
    result._last_agent = copies.original_of(result.last_agent)
    result.__post_init__()
    return result


class _Staged(SessionABC):
    """The runner stores the input before it calls the model. In a session that lasts, a replay would add it again."""

    def __init__(self, session_id: str, earlier: list[Any]) -> None:
        self.session_id, self._earlier = session_id, earlier
        self.added: list[Any] = []

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        items = [*self._earlier, *self.added]
        return items if limit is None else items[max(len(items) - limit, 0) :]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        self.added += items

    async def pop_item(self) -> Any:
        return self.added.pop() if self.added else None

    async def clear_session(self) -> None:
        self.added.clear()
