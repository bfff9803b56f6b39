"""Pydantic AI on memfence: an agent whose replies are paid for once, and whose tools run once.

What becomes of its features under `run_agent`:

- A call of any toolset is an effect, even with `durable=False`. ModelRetry, ToolFailed, CallDeferred, `ctx.emit` and
  `ctx.enqueue` are stored with the call, and replayed.
- A tool's `timeout`, and a ValidationError in its body, leave the call in doubt.
- `requires_approval` and ApprovalRequired become a request for approval, unless a handler of the agent's decides first.
- A run that ends in DeferredToolRequests leaves its calls open in the conversation, and later turns fail until one
  passes `deferred_tool_results=`. A tool that waits avoids that.
- `wait_for_external_event` parks the step. End it with `fence.signal(task_id, token, payload)`.
- `args_validator`, `@durable_operation` and workspace calls outside a tool are memos.
- A tool that calls `other.run(...)` is one effect. Call `run_agent` there to cover the other's calls one by one.
- A replay gets what hooks and event handlers returned or changed. It calls one again only if that is a live object, a
  context variable or a header, or if it is a `wrap_` hook or an event handler that did more than look. A call's
  `before_tool_execute` and `wrap_tool_execute` run after its approval, and its `before_tool_validate` before.
  Each attempt calls `wrap_run`, dynamic instructions and toolsets, and `prepare`.
- A FallbackModel that judges replies does not stream.
- An item of the conversation is a ModelMessage as JSON. A summary or a compaction is appended as a request with no
  parts, and the messages that it replaces stay in the list. The system prompt is put back if `last=` cuts it off.

`run_agent` is an engine of the `durable_exec` kit, and an agent can have only one engine.
"""

try:
    from ._run import run_agent
except ImportError as error:
    if not (error.name or "").startswith(("pydantic_ai", "anyio")):
        raise
    raise ImportError(f'{error}. Install the extra: pip install ".[pydantic-ai]"', name=error.name) from error

__all__ = ["run_agent"]
