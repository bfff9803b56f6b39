"""Prompts whose structure no stored text can change. Nothing here needs Redis."""

from ._echo import EchoFilter
from ._items import ToolResult
from ._parse import ParsedPrompt
from ._prompt import Prompt
from ._writing import envelope_tool, write_instructions

__all__ = ["EchoFilter", "ParsedPrompt", "Prompt", "ToolResult", "envelope_tool", "write_instructions"]
