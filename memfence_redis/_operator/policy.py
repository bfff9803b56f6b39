"""The operator's note: what each role may do, must ask about and must never do, read from the code."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

from .._effects.tools import Tool, declared_tools
from ..app import App, Role, roles_of

_HEADINGS = {"allow": "may", "ask": "must_ask", "never": "never"}


def policy_note(app: App) -> dict[str, Any]:
    tools = declared_tools()
    return {
        "roles": [_about_role(role, tools) for role in roles_of(app).values()],
        "tools": [
            {
                "name": tool.name,
                "policy": _rule(tool.policy) if callable(tool.policy) else tool.policy,
                "roles": tool.roles,
                "untrusted": tool.untrusted,
                "returns": tool.returns,
                "idempotent": tool.idempotent,
                "reconciles": tool.reconcile is not None,
                "timeout": tool.timeout,
            }
            for tool in tools
        ],
    }


def _about_role(role: Role, tools: list[Tool[..., Any]]) -> dict[str, Any]:
    rules = role.rules
    calls: dict[str, list[dict[str, str | None]]] = {"may": [], "depends": [], "must_ask": [], "never": []}
    for tool in tools:
        for heading, when in _verdicts(tool, rules.name):
            calls[heading].append({"tool": tool.name, "when": when})
    return {
        "name": rules.name,
        "writes": rules.writes,
        "shared_with": [owner for owner in rules.owners if owner != rules.name],
        "reads": rules.reads,
        "limits": {
            "attempts": rules.attempts,
            "timeout": role.timeout,
            "rate": role.limit.rate,
            "concurrency": role.limit.concurrency,
            "group_rate": role.group_limit.rate,
            "group_concurrency": role.group_limit.concurrency,
            "shared": [limit.name for limit in role.shared],
            "max_chain": rules.max_chain,
            "echo_guard": rules.echo_guard,
        },
        **calls,
    }


def _verdicts(tool: Tool[..., Any], role: str) -> list[tuple[str, str | None]]:
    if tool.roles is not None and role not in tool.roles:
        return [("never", f"only for {', '.join(tool.roles) or 'no role'}")]
    usual = ("depends", _rule(tool.policy)) if callable(tool.policy) else (_HEADINGS[tool.policy], None)
    after = tool.untrusted or "ask"
    if after == "allow" or tool.policy in ("never", after):
        return [usual]
    return [
        usual,
        (_HEADINGS[after], "after untrusted content" if tool.untrusted else "after content labelled untrusted"),
    ]


def _rule(policy: Callable[..., Any]) -> str:
    """The expression it returns, if that is all it does; else its name and the first line of its docstring."""
    if inspect.isfunction(policy) and (expression := _sole_expression(policy)):
        return ast.unparse(expression)
    name = getattr(policy, "__qualname__", type(policy).__name__)
    summary = (inspect.getdoc(policy) or "").partition("\n")[0]
    return f"{name}(): {summary}" if summary else f"{name}()"


def _sole_expression(function: Any) -> ast.expr | None:
    try:
        tree = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError):
        return None
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda | ast.FunctionDef)
        and (node.lineno, getattr(node, "name", "<lambda>")) == (function.__code__.co_firstlineno, function.__name__)
    ]
    # Of several lambdas on one line, it is the one whose body holds this code.
    places = {(line, column) for line, _, column, end in function.__code__.co_positions() if end}
    found = [node for node in found if not isinstance(node, ast.Lambda) or places & _starts(node.body)]
    if len(found) != 1:
        return None
    if isinstance(found[0], ast.Lambda):
        return found[0].body
    first, *rest = found[0].body[bool(ast.get_docstring(found[0])) :] or found[0].body
    return first.value if isinstance(first, ast.Return) and not rest else None


def _starts(expression: ast.expr) -> set[tuple[int, int]]:
    return {(node.lineno, node.col_offset) for node in ast.walk(expression) if isinstance(node, ast.expr)}
