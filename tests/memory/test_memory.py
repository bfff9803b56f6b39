import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from memfence_redis import ConfigError, Damaged, GuardTripped, InvalidInput, MemFence, NotOwner, StaleHead
from memfence_redis._memory import updates


def sha(data):
    return hashlib.sha256(data).hexdigest()


def write(fence, mem_ns, payload, task_id="t", agent_id="a", **options):
    return fence.commit(fence.head(task_id, mem_ns), payload, agent_id=agent_id, **options)


def test_an_entry_exposes_the_state_keys(fence):
    empty = fence.head("user:42", "plan")
    assert (empty.mem_rev, empty.payload, empty.mem_hash) == (0, None, sha(b""))

    entry = fence.commit(empty, {"b": 1.0, "a": "é"}, agent_id="planner")

    assert (entry.task_id, entry.mem_ns, entry.agent_id) == ("user:42", "plan", "planner")
    assert (entry.step_id, entry.mem_rev, entry.prev_hash) == (1, 1, empty.mem_hash)
    assert entry.mem_hash == sha('{"b":1.0,"a":"é"}'.encode())
    assert entry.dedupe_key == sha(f"user:421{empty.mem_hash}".encode())
    assert datetime.fromisoformat(entry.timestamp).tzinfo == UTC
    assert fence.head("user:42", "plan") == entry == fence.read("user:42", "plan", expect=entry.mem_hash)


def test_a_stalled_writer_is_refused_and_told_the_real_head(fence):
    seen = write(fence, "notes", ["one"])
    appended = fence.commit(seen, ["one", "two"], agent_id="a")

    with pytest.raises(StaleHead) as refused:
        fence.commit(seen, "a summary of one", agent_id="a")

    assert refused.value.head == appended == fence.head("t", "notes")
    assert refused.value.tip
    assert [incident.kind for incident in fence.incidents("t")] == ["stale"]
    with pytest.raises(StaleHead):
        fence.read("t", "notes", expect=seen.mem_hash)


def test_a_head_from_before_a_delete_matches_no_later_chain(fence):
    old = write(fence, "plan", "same")
    assert fence.delete("t") and not fence.delete("t")
    new = write(fence, "plan", "same")

    assert (old.mem_rev, old.mem_hash) == (new.mem_rev, new.mem_hash)
    with pytest.raises(StaleHead):
        fence.commit(old, "late", agent_id="a")


def test_concurrent_updates_lose_nothing(fence):
    def count(_):
        for _ in range(10):
            fence.update("t", "n", lambda old: (old or 0) + 1, agent_id="a")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))

    assert [entry.payload for entry in fence.history("t", "n")] == list(range(1, 41))


def test_a_slow_update_is_not_starved_by_quick_ones(client):
    stop, calls = threading.Event(), []

    def quick():
        while not stop.is_set():
            client.update("t", "n", lambda old: 0, agent_id="a")

    def slow(old):
        calls.append(old)
        stop.wait(0.05)
        return "slow"

    with ThreadPoolExecutor(2) as pool:
        rivals = [pool.submit(quick) for _ in range(2)]
        try:
            assert client.update("t", "n", slow, agent_id="a").payload == "slow"
        finally:
            stop.set()
    assert [rival.result() for rival in rivals] and len(calls) < 10


def test_a_key_applies_a_redelivered_message_once(fence):
    first = fence.update("t", "n", lambda old: 1, agent_id="a", key="m1")
    fence.update("t", "n", lambda old: old + 1, agent_id="a", key="m2")

    assert fence.update("t", "n", lambda old: 1 / 0, agent_id="a", key="m1") == first
    assert fence.commit(first, "again", agent_id="a", key="m1") == first
    assert fence.head("t", "n").payload == 2


def test_only_owners_write(fence):
    entry = write(fence, "plan", 1, agent_id="planner")
    with pytest.raises(NotOwner, match="belongs to planner") as refused:
        fence.commit(entry, 2, agent_id="solver")
    assert refused.value.head == entry

    fence.grant("t", "plan", "solver")
    assert fence.commit(entry, 2, agent_id="solver").mem_rev == 2


def test_history_pages_both_ways_and_pruning_leaves_it_verifiable(client):
    head = client.head("t", "n")
    for number in range(1, 451):
        head = client.commit(head, number, agent_id="a")

    def payloads(**options):
        return [entry.payload for entry in client.history("t", "n", **options)]

    assert payloads() == list(range(1, 451))
    assert payloads(after=447) == [448, 449, 450]
    assert payloads(reverse=True, limit=2) == [450, 449]
    assert payloads(after=10, limit=0) == []
    assert client.prune("t", "n", keep=3) == 447
    assert payloads() == [448, 449, 450]
    assert (client.verify("t").ok, client.verify("t").entries) == (True, 3)


def test_a_bridge_checks_and_records_every_parent(fence):
    a, b = write(fence, "a", 1), write(fence, "b", 2)
    into = fence.head("t", "merged")
    moved = fence.commit(b, 3, agent_id="a")

    with pytest.raises(StaleHead) as refused:
        fence.bridge([a, b], into=into, payload=0, agent_id="bridge")
    assert refused.value.head == moved

    entry = fence.bridge([a, moved], into=into, payload=4, agent_id="bridge", reason="fan-in")
    assert [(p.mem_ns, p.mem_rev, p.mem_hash) for p in entry.parents] == [
        ("a", 1, a.mem_hash),
        ("b", 2, moved.mem_hash),
    ]
    assert fence.head("t", "merged") == entry and entry.reason == "fan-in"
    assert fence.verify("t").ok and fence.namespaces("t") == ["a", "b", "merged"]
    with pytest.raises(InvalidInput, match="within one task"):
        fence.bridge([write(fence, "a", 1, task_id="other")], into=entry, payload=0, agent_id="bridge")


def test_a_capped_chain_needs_a_bridge(connect):
    fence = connect(max_chain=2)
    write(fence, "n", 1)
    head = write(fence, "n", 2)
    with pytest.raises(GuardTripped, match="Boundary fade"):
        write(fence, "n", 3)
    fence.bridge([head], into=head, payload="summary", agent_id="a")
    assert write(fence, "n", 3).mem_rev == 4


def test_models_go_in_and_come_out(fence):
    class Note(BaseModel):
        text: str
        at: datetime

    note = Note(text="hi", at=datetime(2030, 1, 2, tzinfo=UTC))
    assert write(fence, "n", note).payload == {"text": "hi", "at": "2030-01-02T00:00:00Z"}
    assert fence.head("t", "n", model=Note).payload == note
    louder = fence.update("t", "n", lambda old: old.model_copy(update={"text": "HI"}), agent_id="a", model=Note)
    assert louder.payload.text == "HI"


@pytest.mark.parametrize("task_id", ["{a}b", "}{", "a b:c\n\x00", "کار ۱ 👩‍👩‍👧", "*"])
def test_any_text_is_a_task_id(fence, task_id):
    entry = write(fence, "tool/mail", 1, task_id=task_id)
    assert fence.head(task_id, "tool/mail") == entry
    assert list(fence.tasks()) == [task_id]


def test_a_corrupt_entry_is_named_and_never_none(fence, backend):
    for number in range(3):
        write(fence, "plan", {"n": number})
    key = backend.key(fence, "data", "t")
    backend.raw.hset(key, "2:plan", backend.raw.hget(key, "2:plan").replace(b'"n":1', b'"n":7'))

    entries = fence.history("t", "plan")
    assert next(entries).mem_rev == 1
    with pytest.raises(Damaged, match="Revision 2 of 'plan'"):
        next(entries)
    assert [(problem.mem_ns, problem.mem_rev) for problem in fence.verify("t").problems] == [("plan", 2)]


@pytest.mark.parametrize("head_record", [None, "not json", '{"rev":1,"seal":"00"}'])
def test_a_lost_head_is_damage_until_rebuilt(fence, backend, head_record):
    empty = fence.head("t", "plan")
    write(fence, "plan", 1)
    latest = write(fence, "plan", 2)
    key = backend.key(fence, "memory", "t")
    backend.raw.hset(key, "ns:plan", head_record) if head_record else backend.raw.hdel(key, "ns:plan")

    with pytest.raises(Damaged, match="plan"):
        fence.head("t", "plan")
    with pytest.raises(Damaged, match="rebuild"):
        fence.commit(empty, "overwrite", agent_id="a")
    assert not fence.verify("t").ok
    assert fence.rebuild("t", "plan") == latest
    assert fence.commit(latest, 3, agent_id="a").mem_rev == 3


def test_an_envelope_is_applied_or_refused_with_the_real_head(fence):
    envelope = {"task_id": "t", "mem_ns": "plan", "agent_id": "planner", "mem_rev": 0, "payload": 1, "op_id": "x"}
    first = fence.apply(envelope)
    head = {"mem_ns": "plan", "mem_rev": 1, "mem_hash": sha(b"1")}

    assert first == {"ok": True, "why": "committed", "next": head, "λ_state": None, "ΔS": None}
    assert fence.apply(envelope) == first
    for change in {"op_id": None}, {"op_id": "y", "mem_rev": 1, "mem_hash": "0" * 64}:
        refused = fence.apply(envelope | change)
        assert (refused["ok"], refused["next"]) == (False, head)
    assert "payload" in fence.apply({"task_id": "t", "mem_ns": "n", "agent_id": "a", "mem_rev": 0})["why"]
    assert not fence.apply({**envelope, **head, "op_id": None}, agent_id="solver")["ok"]
    assert fence.apply({**envelope, **head, "op_id": None})["ok"]


def test_a_client_adopts_the_partition_count_and_refuses_an_unknown_format(connect, backend, prefix):
    entry = write(connect(partitions=3), "n", 1)
    assert connect(partitions=8).head("t", "n") == entry

    backend.raw.set(f"{prefix}x:manifest", '{"format":99,"partitions":3}', ex=60)
    with MemFence.from_url(backend.url, prefix=f"{prefix}x") as newer, pytest.raises(ConfigError, match="format 99"):
        newer.head("t", "n")


def test_listings_page_through_every_task_once(client):
    names = [f"t{number}" for number in range(350)]
    for name in names:
        client.submit("role", task_id=name)

    assert sorted(client.tasks()) == sorted(names) == sorted(run.task_id for run in client.runs(state="running"))
    assert list(client.runs(state="done")) == []
    assert [(queue.role, queue.queued) for queue in client.queues()] == [("role", 350)]


def test_a_client_without_the_secret_cannot_spoil_a_sealed_store(connect):
    sealed = connect(secret="s")
    write(sealed, "n", 1)
    with pytest.raises(ConfigError, match="MEMFENCE_SECRET"):
        write(connect(), "n", 1, task_id="new")
    assert write(sealed, "n", 1, task_id="new").mem_rev == 1


def test_an_update_on_a_contended_head_never_fails_on_a_guessed_payload(client, monkeypatch):
    monkeypatch.setattr(updates, "_FRESH_FOR", 600)
    monkeypatch.setattr(updates, "_HOT_FOR", 600)
    interfere = [lambda: write(client, "n", 1)]
    client.update("t", "n", lambda old: interfere.pop()() and 0 if interfere else 0, agent_id="a")
    write(client, "n", 5)

    seen = []
    assert client.update("t", "n", lambda old: seen.append(old) or 10 // old, agent_id="a").payload == 2
    assert seen == [0, 5]

    client.update("t", "n", lambda old: [old], agent_id="a").payload.append("the caller's own")
    assert client.update("t", "n", lambda old: [*old, 3], agent_id="a").payload == [2, 3]
    assert client.verify("t").ok
