"""The OpenAI Agents SDK on memfence: an agent whose replies are paid for once, and whose tools run once.

What becomes of its features under `run_agent`:

- Handoffs and `agent.as_tool()` are covered too, with the same `tool_options`. An inner agent's text is not emitted,
  and `on_stream` gets whole items. Each turn starts with the agent that you pass.
- Hooks, guardrails, filters, dynamic instructions and `is_enabled` are memos. A tool's input guardrails look again
  after an approval. An `output_info` that cannot be stored is None on a replay.
- `needs_approval` becomes a request for approval, and the run has no `interruptions`.
- `failure_error_function` handles bad arguments, harmless exceptions and an inner agent's other errors. Any other
  exception, and a tool's `timeout`, leave the call in doubt.
- A tool in a namespace goes by its whole name, such as `customers.delete`. A call's id that is empty or was used
  before is made unique.
- If the model calls a tool that does not exist, or gives output that is not valid, the step's retry asks it again.
- A reply with a `configuration_update` is refused, since a replay would lose it. So is a HostedMCPTool that wants
  approvals and has no `on_approval_request`.
- A streamed request asks for its usage. For a server that refuses that, set `ModelSettings(include_usage=False)`.
- The run uses copies of your agents, which hooks and `result.new_items` show, so compare agents by name.
  `result.last_agent` is your own object. An item of the conversation is one of the SDK's input items.
"""

from memfence_redis._util.dependencies import unsupported

try:
    from ._run import run_agent
except ImportError as error:
    if not (error.name or "").startswith(("agents", "openai", "anyio")):
        raise
    if not isinstance(error, ModuleNotFoundError) or "." in (error.name or ""):  # some helpers are not documented
        raise unsupported("openai-agents", f"a name in {error.name}") from error
    raise ImportError(f'{error}. Install the extra: pip install ".[openai-agents]"', name=error.name) from error

__all__ = ["run_agent"]
