"""Pausing and resuming a role."""

from .._store import queues
from ..client import MemFence
from .asking import ask
from .lookups import NotFound


def set_paused(fence: MemFence, role: str, paused: bool, *, force: bool = False) -> tuple[bool, str]:
    """Whether that changed anything, and a sentence. A mistyped role would leave the real one running."""
    known = {*ask(fence, queues.roles_and_pauses)}.union(*ask(fence, queues.live_workers).values())
    if role not in known and not (force and paused):
        tip = "Check it against `memfence queues`" + (", or add --force to pause it beforehand." if paused else ".")
        raise NotFound(f"The role {role!r} has no worker, and has never had a step.", tip)
    if not (fence.pause(role) if paused else fence.resume(role)):
        return False, f"{role} was {'paused already' if paused else 'not paused'}."
    return True, f"Paused {role}. Its running steps finish, and no other begins." if paused else f"Resumed {role}."
