import asyncio
import gc

import pytest
from harness import unwrapped

from memfence_redis import AsyncMemFence, Damaged, InvalidInput, MemFence


def write(fence, count, payload="x"):
    entries = [fence.head("t", "notes")]
    for number in range(1, count + 1):
        entries.append(fence.commit(entries[-1], [number, payload], agent_id="a", key=f"key {number}"))
    return entries


def test_find_gives_entries_by_revision_and_by_key_in_the_order_asked(fence):
    assert fence.find("t", "notes", [1, "key 1"]) == [None, None]
    _, first, second, third = write(fence, 3)
    assert fence.find("t", "notes", [3, "key 1", 4, "2", 2, 3]) == [third, first, None, None, second, third]
    assert fence.find("t", "notes", "key 2") == [second]
    assert fence.find("t", "other", [1, "key 1"]) == [None, None]
    assert fence.find("t", "notes", []) == []
    fence.prune("t", "notes", keep=1)
    assert fence.find("t", "notes", [1, "key 2", 3]) == [None, None, third]


def test_find_pages_by_count_and_by_size(client):
    entries = write(client, 3, "x" * 700_000)
    assert client.find("t", "notes", [1, 2, 3, *range(4, 450), 1]) == [*entries[1:], *[None] * 446, entries[1]]


def test_find_tells_a_lost_entry_from_an_absent_one(fence, backend):
    write(fence, 3)
    backend.raw.hdel(backend.key(fence, "data", "t"), "2:notes")
    for wanted in (2, "key 2"):
        with pytest.raises(Damaged, match=r"Revision 2 .* is missing"):
            fence.find("t", "notes", [wanted])


@pytest.mark.parametrize("wanted", [[0], [1.5], [None], [""], [True], 3])
def test_find_refuses_what_is_neither_revision_nor_key(client, wanted):
    with pytest.raises(InvalidInput):
        client.find("t", "notes", wanted)


def test_a_shared_client_has_the_same_store_and_secret_and_keeps_its_origin_alive(connect):
    origin = connect(secret="s3cret")
    entry = write(origin, 1)[-1]
    twin = AsyncMemFence.sharing(MemFence.sharing(unwrapped(origin)))
    gc.collect()
    assert MemFence.sharing(twin).head("t", "notes") == entry
    assert asyncio.run(twin.head("t", "notes")) == entry
    origin.delete("t")


def test_sharing_needs_a_client():
    with pytest.raises(InvalidInput, match="str is not a memfence client"):
        MemFence.sharing("redis://")
