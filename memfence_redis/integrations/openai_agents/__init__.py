"""The OpenAI Agents SDK on memfence: an agent whose replies are paid for once, and whose tools run once."""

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
