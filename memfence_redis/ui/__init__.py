"""The operator's web view."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from ..aio import AsyncMemFence
from ..client import MemFence
from ..errors import InvalidInput

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp

__all__ = ["asgi", "serve"]


def asgi(
    fence: MemFence | AsyncMemFence,
    *,
    user: "Callable[[Request], str | Awaitable[str | None] | None]",
    allow: Callable[[str, str], bool | Awaitable[bool]] | None = None,
) -> "ASGIApp":
    """The web view as an ASGI app, to mount at any path behind your own login. Raises ImportError without `ui`.

    user: is given each request, and returns the name under which decisions are recorded, or None to refuse it.
        Whoever has a name can read every task.
    allow: is given that name and one of "approve", "deny", "resolve", "answer", "retry", "cancel", "pause", "resume",
        "fork" and "delete". By default, all but "delete" are allowed.
    """
    from .._operator.asking import impatient
    from ._app import PATIENCE, View

    if not callable(user) or not (allow is None or callable(allow)):
        raise InvalidInput("user= and allow= take functions.", "Pass user=lambda request: the signed-in name, or None.")
    return View(impatient(fence, PATIENCE), user, allow or (lambda user, action: action != "delete"))


def serve(fence: MemFence, port: int = 0) -> AbstractContextManager[str]:
    """Serves the web view on loopback for as long as the `with` block lasts, and gives its URL.

    The URL holds the token: whoever has it can read and delete every task, and approve effects.
    Port 0 picks a free one. Raises ImportError without the `ui` extra.
    """
    from ._server import serving

    return serving(fence, port)
