"""Where checkpoints live: a thread is a task, and each checkpoint namespace is one of its namespaces."""

from hashlib import sha256
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from langchain_core.runnables import RunnableConfig

from memfence_redis import Entry, InvalidInput

ROOT = "langgraph"
_LONGEST = 512  # bytes in a memfence identifier


class Place(NamedTuple):
    thread_id: str
    checkpoint_ns: str
    task_id: str
    mem_ns: str

    @classmethod
    def at(cls, thread_id: object, checkpoint_ns: str = "") -> Self:
        thread = str(thread_id)
        encoded = thread.encode(errors="replace")
        task_id = thread if 0 < len(encoded) <= _LONGEST and encoded.decode() == thread else _hashed(thread)
        mem_ns = f"{ROOT}/{_escaped(checkpoint_ns)}" if checkpoint_ns else ROOT
        return cls(thread, checkpoint_ns, task_id, mem_ns if len(mem_ns) <= _LONGEST else _hashed(checkpoint_ns))

    @classmethod
    def of(cls, config: RunnableConfig) -> Self:
        names = config.get("configurable", {})
        if names.get("thread_id") is None:
            raise InvalidInput("The config names no thread.", 'Pass {"configurable": {"thread_id": ...}}.')
        return cls.at(names["thread_id"], names.get("checkpoint_ns") or "")

    @classmethod
    def holding(cls, entry: Entry) -> Self:
        names = entry.payload.get("names") or (_escaped(entry.task_id), entry.mem_ns[len(ROOT) + 1 :])
        return cls.at(*(unquote(name, errors="surrogatepass") for name in names))

    def names(self) -> dict[str, list[str]]:
        """What an entry must carry for `holding` to undo a hash."""
        if self.task_id == self.thread_id and "=" not in self.mem_ns:
            return {}
        return {"names": [_escaped(self.thread_id), _escaped(self.checkpoint_ns)]}

    def config(self, checkpoint_id: str) -> RunnableConfig:
        names = {"thread_id": self.thread_id, "checkpoint_ns": self.checkpoint_ns, "checkpoint_id": checkpoint_id}
        return {"configurable": names}


def holds_checkpoints(mem_ns: str) -> bool:
    return mem_ns.partition("/")[0] == ROOT


def _escaped(text: str) -> str:
    return quote(text, safe=":|", errors="surrogatepass")


def _hashed(text: str) -> str:
    return f"{ROOT}/={sha256(_escaped(text).encode()).hexdigest()}"
