"""The features of Pydantic AI whose behaviour on a replay is known. Any other is refused."""

import sys
from collections.abc import Mapping
from functools import cache
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability

from .._agents.features import names, require_known_keywords, unclassified
from ._hooks import AROUND, PLAIN, is_the_frameworks, within

_DISTRIBUTION = "pydantic-ai-slim"
KEYWORDS = names("""
    cancellation_token capabilities compact conversation conversation_id deferred_tool_results deps
    event_stream_handler infer_name instructions message_history metadata model model_settings output_type retries
    run_id spec timeout toolsets usage usage_limits user_id workspace
""")
CAPABILITIES = names("""
    AbstractCapability AnthropicCompaction BaseDurabilityCapability BatchModelRequests Caching Capability Citations
    CombinedCapability CompactionThreshold DynamicCapability FileUnderstanding HandleDeferredToolCalls Hooks
    ImageGeneration IncludeToolReturnSchemas Instrumentation LocalWorkspace MCP ModelFallback ModelFromCredentials
    ModelInstructions NativeCompaction NativeOrLocalTool NativeTool OpenAICompaction PrefixTools PrepareOutputTools
    PrepareTools ProcessEventStream ProcessHistory RaiseContentFilterError ReinjectSystemPrompt RequestInput
    ResolveModelId RetryOnModelErrors SelectModel SetToolMetadata Thinking ToolSearch Toolset UseThreadExecutor
    WebFetch WebSearch WindowsWorkspace WrapperCapability XSearch
""")
# These set a run up, clean up after it or describe it, so each attempt needs them.
_OF_EACH_ATTEMPT = names("""
    for_run get_run_start_time on_activate on_deactivate on_node_run_error on_run_error prepare_output_tools
    prepare_tools resolve_model_id resolve_model_settings wrap_run wrap_run_event_stream
""")
HOOKS = {*PLAIN, *AROUND, *_OF_EACH_ATTEMPT}


def require_known_run(agent: AbstractAgent[Any, Any], keywords: Mapping[str, Any]) -> None:
    require_known_keywords(keywords, KEYWORDS, _DISTRIBUTION)
    while isinstance(agent, WrapperAgent):
        agent = agent.wrapped
    if not isinstance(agent, Agent):  # whose run may pass every capability by
        raise unclassified(f"{type(agent).__name__} as an agent", _DISTRIBUTION)


def require_known_capabilities(root: AbstractCapability[Any]) -> None:
    for capability in within(root):
        for kind in type(capability).__mro__:
            if not is_the_frameworks(kind):
                for name in vars(kind).keys() & hooks_of_this_version() - HOOKS:
                    raise unclassified(f"the hook {name}", _DISTRIBUTION)
            elif kind.__name__ not in CAPABILITIES and is_offered(kind):
                raise unclassified(f"the capability {kind.__name__}", _DISTRIBUTION)
        for name in getattr(capability, "_registry", {}).keys() & hooks_of_this_version() - HOOKS:
            raise unclassified(f"the hook {name}", _DISTRIBUTION)


def hooks_of_this_version() -> set[str]:
    methods = vars(AbstractCapability).items()
    return {
        name for name, each in methods if name[0] != "_" and (iscoroutinefunction(each) or isasyncgenfunction(each))
    }


def is_offered(kind: type) -> bool:
    """Whether it is one for users to add, and not one that Pydantic AI adds by itself."""
    modules = (sys.modules.get(name) for name in ("pydantic_ai.capabilities", kind.__module__.partition("._")[0]))
    is_public = any(kind.__name__ in getattr(module, "__all__", ()) for module in modules)
    return is_public and kind.__module__.startswith("pydantic_ai.") and kind not in _of_every_agent()


@cache
def _of_every_agent() -> set[type]:
    return {type(each) for each in within(Agent().root_capability)}
