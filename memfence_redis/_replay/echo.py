"""The echo guard: refuses a message or a tool call that keeps coming round."""

from .._store import seals
from .._store.vault import Vault
from ..errors import GuardTripped

_LONGEST_TRAIL = 16


class Trail:
    """Marks of the last messages and tool calls that led to a step. Follow-ups inherit it, and a bridge clears it."""

    def __init__(self, marks: list[str], vault: Vault) -> None:
        self.marks, self._vault = marks, vault

    def add(self, kind: str, name: str, content: bytes | None) -> None:
        mark = self._vault.keyed(seals.digest_of(kind, name, content))[:12]
        if self.marks.count(mark) >= 2:
            raise GuardTripped(
                f"Echo loop: the same {kind} for {name} has come round a third time.",
                "Break the loop with a bridge that sums up what is known, or change the request.",
                guard="echo_loop",
            )
        self.marks = [*self.marks, mark][-_LONGEST_TRAIL:]
