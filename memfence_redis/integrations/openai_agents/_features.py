"""The features of the SDK whose behaviour on a replay is known. Any other is refused."""

import inspect
from collections.abc import Mapping
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunConfig

from .._agents.features import names, require_known_fields, require_known_keywords

KEYWORDS = names("""
    auto_previous_response_id context conversation_id error_handlers hooks max_turns previous_response_id run_config
    session
""")
OF_AS_TOOL = names("""
    conversation_id custom_output_extractor failure_error_function hooks include_input_schema input_builder
    is_enabled max_turns needs_approval on_stream on_stream_max_pending_events parameters previous_response_id
    run_config self session tool_description tool_name
""")
FIELDS = {
    Agent: names("""
        handoff_description handoffs hooks input_guardrails instructions mcp_config mcp_servers model model_settings
        name output_guardrails output_type prompt reset_tool_choice tool_use_behavior tools
    """),
    FunctionTool: names("""
        allowed_callers custom_data_extractor defer_loading description is_enabled name needs_approval
        on_invoke_tool output_json_schema params_json_schema strict_json_schema timeout_behavior
        timeout_error_function timeout_seconds tool_input_guardrails tool_output_guardrails
    """),
    Handoff: names("""
        agent_name failure_error_function input_filter input_json_schema is_enabled nest_handoff_history
        on_invoke_handoff strict_json_schema tool_description tool_name
    """),
    RunConfig: names("""
        call_model_input_filter group_id handoff_history_mapper handoff_input_filter input_guardrail_input_format
        input_guardrails model model_provider model_settings nest_handoff_history output_guardrail_blocked_message
        output_guardrails reasoning_item_id_policy run_handoff_input_guardrails sandbox session_input_callback
        session_settings tool_error_formatter tool_execution tool_name_collision_policy tool_not_found_behavior
        trace_id trace_include_sensitive_data trace_metadata tracing tracing_disabled workflow_name
    """),
}


def require_known(value: Any) -> None:
    known = next(fields for kind, fields in FIELDS.items() if isinstance(value, kind))
    require_known_fields(value, known, "agents", "openai-agents")


def require_known_run(keywords: Mapping[str, Any]) -> None:
    require_known_keywords(keywords, KEYWORDS, "openai-agents")


def require_known_as_tool(held: Mapping[str, Any]) -> None:
    """Takes the closure of an agent's tool."""
    declared = inspect.signature(Agent.as_tool).parameters
    changed = {name: held[name] for name in held.keys() & declared if held[name] != declared[name].default}
    require_known_keywords(changed, OF_AS_TOOL, "openai-agents")
