"""`memfence mcp`."""

from typing import Annotated

import typer

from .._base import engine_of
from ..aio import AsyncMemFence
from . import common


def register(app: typer.Typer) -> None:
    common.add(app, "Run", mcp, "mcp --role assistant", "mcp --role assistant --task project:42 --submit solver")


def mcp(
    role: Annotated[str, typer.Option(help="The role under which the model writes.")],
    task_id: Annotated[str | None, typer.Option("--task", help="The only task that it may use.")] = None,
    submit: Annotated[list[str] | None, typer.Option(help="A role that it may start. Repeat it for more.")] = None,
    url: common.Url = None,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
) -> None:
    """Serve fenced memory to an MCP client, over standard input and output."""
    with common.needs_extra("mcp"):
        from ..integrations._mcp import server
    with common.connect(url, prefix) as fence:
        store = engine_of(fence).store
        roles = [store.role(name, "The role") for name in (role, *(submit or ()))]
        task_id = None if task_id is None else store.task_id(task_id)
        server(AsyncMemFence.sharing(fence), roles[0], task_id, roles[1:]).run()
