"""The operator's web view."""

from contextlib import AbstractContextManager

from ..client import MemFence

__all__ = ["serve"]


def serve(fence: MemFence, port: int = 0) -> AbstractContextManager[str]:
    """Serves the web view on loopback for as long as the `with` block lasts, and gives its URL.

    The URL holds the token: whoever has it can read and delete every task, and approve effects.
    Port 0 picks a free one. Raises ImportError without the `ui` extra.
    """
    from ._server import serving

    return serving(fence, port)
