"""LangGraph on memfence: a checkpointer that refuses lost updates, and tools that run once."""

try:
    from ._saver import MemFenceSaver
    from ._tools import effect_tool
except ImportError as error:
    if not (error.name or "").startswith(("langgraph", "langchain")):
        raise
    raise ImportError(f'{error}. Install the extra: pip install ".[langgraph]"', name=error.name) from error

__all__ = ["MemFenceSaver", "effect_tool"]
