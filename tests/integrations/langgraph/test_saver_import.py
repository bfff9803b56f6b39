import re
from pathlib import Path

import pytest

pytest.importorskip("langgraph")

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from saver_graphs import Delta, Plain, Transcript, ask, calling, chain, note, reply, stored, thread

from memfence_redis import InvalidInput
from memfence_redis.integrations.langgraph import MemFenceSaver


def import_thread(old, new):
    """As the manual says."""
    manual, names = (Path(__file__).parents[3] / "docs" / "langgraph.md").read_text("utf-8"), {}
    exec(re.search(r"def import_thread.*?(?=```)", manual, re.S)[0], names)
    names["import_thread"](old, new, "t")


@pytest.mark.parametrize("state", [Plain, Delta])
def test_an_imported_thread_goes_on_as_it_would_have(client, state):
    old, new = InMemorySaver(), MemFenceSaver(client)
    before, after = (chain(saver, reply, calling(chain(None, reply, ask)), state=state) for saver in (old, new))
    for given in note("one"), Command(resume="yes"), note("two"):
        before.invoke(given, thread())
    import_thread(old, new)
    assert new.get_tuple(thread()).checkpoint == old.get_tuple(thread()).checkpoint
    assert after.get_state(thread()).interrupts == before.get_state(thread()).interrupts != ()

    for graph in before, after:
        first = list(graph.get_state_history(thread()))[-3].config
        for given in Command(resume="no"), note("three"):
            graph.invoke(given, thread())
    assert stored(after) == stored(before) and "sub answer no" in stored(after)

    for graph in before, after:
        graph.invoke(None, graph.update_state(first, note("fork")))
    assert stored(after) == stored(before) == ["one", "re one", "fork"]


def test_a_transcript_is_refused(client):
    chain(old := InMemorySaver(), reply, state=Transcript).invoke(note("one"), thread())
    with pytest.raises(InvalidInput, match="no transcript"):
        import_thread(old, MemFenceSaver(client))
