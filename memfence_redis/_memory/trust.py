"""How trust is inherited: whatever is computed from untrusted content is untrusted."""

from ..models import Entry, Trust

LEVELS: tuple[Trust, ...] = ("trusted", "untrusted")
Label = bool | str
"""Whether content is untrusted. If a user or an adapter has declared it so, the words for its source."""


class Taint:
    """What a writer has seen. Once that is untrusted, so is all that it writes, sends and calls."""

    def __init__(self, *labels: Label) -> None:
        self.label: Label = False
        self.declarations = 0
        for label in labels:
            self.add(label)

    @property
    def untrusted(self) -> bool:
        return bool(self.label)

    def add(self, label: Label) -> None:
        self.declarations += isinstance(label, str)
        if label and not isinstance(self.label, str):
            self.label = label

    def see(self, entry: Entry) -> Entry:
        self.add(entry._label)
        return entry


def lowest(*sources: Entry) -> Label:
    """The label of what was computed from these."""
    return Taint(*(source._label for source in sources)).label
