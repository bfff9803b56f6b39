"""Appends and items, from clients and from steps."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import unwrapped
from pydantic import BaseModel

from memfence_redis import App, Damaged, GuardTripped, InvalidInput, LockBusy, MemFence, NotOwner, RetryLater, Worker
from memfence_redis._memory import history
from memfence_redis.models import Limits


class Message(BaseModel):
    text: str


def add(fence, *items, ns="chat", **options):
    return fence.append("t", ns, list(items), agent_id="a", **options)


def run_once(fence, handler, **options):
    app = App()
    app.role("a", **{"writes": "chat", "backoff": 0} | options)(handler)
    with Worker(app, unwrapped(fence)):
        run = fence.submit("a", task_id="t")
        run.wait(30)
    return run


def test_items_are_the_last_whole_write_and_every_append_since(fence):
    assert fence.items("t", "chat") == []
    first, second = add(fence, 1, 2, key="m"), add(fence, 3)
    assert (second.payload, second.appended, second.mem_rev) == ([3], True, 2)
    assert add(fence, 1, 2, key="m") == first and add(fence).payload == []
    assert [fence.items("t", "chat", last=n) for n in (None, 0, 2, 9)] == [[1, 2, 3], [], [2, 3], [1, 2, 3]]
    assert fence.prune("t", "chat", keep=1) == 0

    compacted = fence.update("t", "chat", lambda items: [sum(items)], agent_id="a")
    add(fence, 2**70), add(fence, 8)
    assert not compacted.appended and fence.prune("t", "chat", keep=1) == 3
    assert fence.items("t", "chat") == [6, 2**70, 8] and fence.verify("t").ok


def test_a_step_of_either_kind_reads_items_and_appends_one_revision(fence):
    def plain(step):
        step.append([len(step.items("chat"))]), step.append([]), step.append(["plain"], reason="why")

    async def awaited(step):
        step.append(await step.items("chat", last=2))

    add(fence, "hi")
    assert [run_once(fence, handler).status().state for handler in (plain, awaited)] == ["done", "done"]
    assert fence.items("t", "chat") == ["hi", 1, "plain", 1, "plain"]
    assert [entry.reason for entry in fence.history("t", "chat")] == [None, "why", None] and fence.verify("t").ok


def test_bad_input_is_refused_and_nothing_is_lost(client):
    add(client, Message(text="hi"), 5)
    client.update("t", "plan", lambda old: {}, agent_id="a")
    for call, message in [
        (lambda: add(client, 1, ns="plan"), "holds a dict, not a list"),
        (lambda: client.items("t", "plan"), "holds a dict, not a list"),
        (lambda: client.append("t", "chat", {"a": 1}, agent_id="a"), r"pass \[item\]"),
        (lambda: client.items("t", "chat", last=-1), "last"),
        (lambda: client.items("t", "chat", model=Message), "Item 1 from the end of 'chat' is not a Message"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            call()
    with pytest.raises(NotOwner):
        client.append("t", "chat", [1], agent_id="stranger")
    with client.lock("t", "chat", agent_id="a"), pytest.raises(LockBusy):
        add(client, 1, wait=0)
    assert client.items("t", "chat", model=Message | int) == [Message(text="hi"), 5]


def test_a_step_is_refused_where_it_appends_too_much_or_also_writes(client):
    def handler(step):
        step.append(["x" * 60])
        with pytest.raises(InvalidInput, match="appends come to 127 bytes"):
            step.append(["y" * 60])
        with pytest.raises(InvalidInput, match="writes or appends"):
            step.write([])

    with MemFence.from_url(client.url, prefix=client.prefix, limits=Limits(payload=100)) as small:
        run_once(small, handler, attempts=1).result()
    assert client.items("t", "chat") == ["x" * 60]


def test_concurrent_appenders_all_land_once_and_in_their_own_order(client):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda writer: [add(client, [writer, n]) for n in range(20)], range(12)))
    found = client.items("t", "chat")
    assert sorted(found, key=lambda item: item[0]) == [[writer, n] for writer in range(12) for n in range(20)]


def test_the_last_items_cost_the_same_however_long_the_list_is(client, monkeypatch):
    pages, read = [], history.stored_page
    monkeypatch.setattr(history, "stored_page", lambda *args: pages.append(len(args[3])) or read(*args))
    for n in range(50):
        add(client, n, n)
    assert client.items("t", "chat", last=5) == [47, 48, 48, 49, 49] and pages == [3]


def test_trust_is_the_lowest_among_all_the_items_until_a_whole_write(client):
    add(client, "planted", trust="untrusted", internal=True), add(client, "fine", trust="trusted", internal=False)
    assert run_once(client, lambda step: step.append(["blind"]) or step.untrusted).result() is False
    assert run_once(client, lambda step: [step.items("chat", last=1), step.untrusted]).result() == [["blind"], True]
    assert client.head("t", "chat").internal
    client.update("t", "chat", lambda items: items[1:], agent_id="a", trust="trusted")
    assert add(client, "more").trust == "trusted"
    run_once(client, lambda step: step.distrust() or step.append([1]) or step.append([2], trust="trusted"))
    assert client.head("t", "chat").trust == "untrusted"


def test_a_prompt_shows_all_the_items(client):
    add(client, "first"), add(client, "second")
    run = run_once(client, lambda step: [step.prompt(memory=[each]).text() for each in ("chat", step.head)])
    assert all("first" in text and "second" in text for text in run.result())


def test_a_bridge_compacts_a_list_that_has_reached_max_chain(client):
    with MemFence.from_url(client.url, prefix=client.prefix, max_chain=2) as capped:
        add(capped, 1)
        head = add(capped, 2)
        with pytest.raises(GuardTripped):
            add(capped, 3)
        capped.bridge([head], into=head, payload=["summary"], agent_id="a", replace=True)
        add(capped, 3)
    assert client.items("t", "chat") == ["summary", 3]


def test_items_are_watched(client):
    def handler(step):
        if not (seen := step.items("news")):
            add(client, "late", ns="news")
        step.append(seen)

    run_once(client, handler)
    assert client.items("t", "chat") == ["late"]


@pytest.mark.parametrize(("whole", "expected"), [(False, [1, 2, [1]]), (True, [[1, 2]])])
def test_a_replay_reads_its_own_items_as_pinned_and_loses_none_that_came_since(client, whole, expected):
    def handler(step):
        seen = step.items("chat")
        step.memo("reply", list)
        if not others:
            others.append(pool.submit(add, client, 2))  # it lands when the step lets go of the lock
        if client.head("t", "chat").mem_rev == 1:
            raise RetryLater(0.05)
        (step.write if whole else step.append)([seen])

    add(client, 1)
    with ThreadPoolExecutor(1) as pool:
        others = []
        run_once(client, handler).result()
    assert client.items("t", "chat") == expected


@pytest.mark.parametrize("reader", ["items", "update", "step"])
def test_a_list_that_is_compacted_and_pruned_during_a_read_is_read_again(client, monkeypatch, reader):
    def compact_first(*args, read=history.stored_page):
        monkeypatch.undo()
        client.commit(client.head("t", "news"), [3], agent_id="a", replace=True)
        client.prune("t", "news", keep=1)
        return read(*args)

    add(client, 1, ns="news"), add(client, 2, ns="news")
    monkeypatch.setattr(history, "stored_page", compact_first)
    readers = {
        "items": lambda: client.items("t", "news"),
        "update": lambda: client.update("t", "news", list, agent_id="a").payload,
        "step": lambda: run_once(client, lambda step: step.items("news"), attempts=1).result(),
    }
    assert readers[reader]() == [3]


def test_a_lost_head_is_rebuilt_and_lost_items_are_damage(client, one_backend):
    raw, data = one_backend.raw, one_backend.key(client, "data", "t")
    first = [add(client, n) for n in range(3)]
    raw.hdel(one_backend.key(client, "memory", "t"), "ns:chat")
    assert client.rebuild("t", "chat") == first[2] and client.items("t", "chat") == [0, 1, 2]

    raw.hdel(data, "1:chat")
    raw.hset(data, "floor:chat", client._store.sealer.floor("t", "chat", 2, first[1].seal))  # as version 0.1 prunes
    with pytest.raises(Damaged, match="Revision 1"):
        client.items("t", "chat")
    assert [(problem.mem_rev, problem.kind) for problem in client.verify("t").problems] == [(1, "missing")]
