"""Stored bytes and key names are permanent, and bad input writes nothing."""

import datetime
import enum
import json
import uuid
from functools import partial

import pytest
from harness import stored_keys
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from memfence_redis import InvalidInput, Limits, MemFence
from memfence_redis._store import canonical, keys, seals

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ({"b": [], "a": {}, "é": None, "Z": True}, '{"b":[],"a":{},"é":null,"Z":true}'),
        ({"\U0001f600": 1, "\uff5e": 2}, '{"\U0001f600":1,"\uff5e":2}'),
        (
            [1.0, -0.0, 0.1, 1e-5, 1e-7, 1e15, 1e16, 1.5e300],
            "[1.0,-0.0,0.1,0.00001,1e-7,1000000000000000.0,1e+16,1.5e+300]",
        ),
        ([2**64, -(2**63) - 1, 1e-5], "[18446744073709551616,-9223372036854775809,0.00001]"),
        ('"\\/\n\x00\x7f\u2028', '"\\"\\\\/\\n\\u0000\x7f\u2028"'),
    ],
)
def test_stored_bytes_are_frozen(value, stored):
    assert canonical.encode(value, Limits())[0] == stored.encode()


@given(json_values)
def test_values_come_back_with_their_types(value):
    data, copy = canonical.encode(value, Limits())
    for read in copy, canonical.decode(data):
        assert json.dumps(read, sort_keys=True) == json.dumps(value, sort_keys=True)


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize("leaf", ["text", 1.0, True, 2**70, (1, 2), Colour.RED, bytearray(b"x"), uuid.UUID(int=1)])
def test_a_copy_keeps_types_and_order_and_shares_nothing(leaf):
    twice = [leaf]
    copy_of = partial(canonical.own_copy, canonical.own_copy({"z": twice, "a": twice}))
    twice.clear()
    copy = copy_of()
    copy["z"].clear()
    assert list(copy) == ["z", "a"] and copy["a"] == [leaf] and type(copy["a"][0]) is type(leaf)
    assert copy_of() == {"z": [leaf], "a": [leaf]}


def test_an_integer_of_any_size_stays_exact():
    assert canonical.decode(canonical.encode([10**5000 + 1], Limits())[0]) == [10**5000 + 1]
    for offset in range(6):
        assert canonical.decode(b" " * offset + b"-9223372036854775809") == -(2**63) - 1


def test_key_names_are_frozen():
    layout = keys.Layout("shop", 16)
    partition = layout.partition_of("t")
    assert partition.task_key("memory", "t") == "shop:{265}:memory:t"
    assert partition.queue("solver") == "shop:{265}:queue:solver"
    assert partition.effect("ab") == "shop:{265}:effect:ab"
    assert keys.manifest("shop") == "shop:manifest"
    assert [partition.slot * 16 // 16384 for partition in layout.partitions] == list(range(16))


def test_the_seal_is_frozen():
    import hashlib

    head, metadata = seals.empty_head("t", "n"), b'{"by":"a","at":"x","rev":1}'
    _, seal, stored = seals.Sealer(None).seal(head, b"1", {"by": "a", "at": "x"})
    link = bytes(32) + hashlib.sha256().digest()
    message = b"5:entry1:t1:n64:%b32:%b27:%b" % (link, hashlib.sha256(b"1").digest(), metadata)
    assert seal == hashlib.sha256(message).hexdigest()
    assert stored == bytes.fromhex(seal) + link + metadata + b"\n1"


class Reading(BaseModel):
    value: float


def nested(depth):
    return [nested(depth - 1)] if depth else 0


loop = []
loop.append(loop)


@pytest.mark.parametrize(
    ("payload", "named"),
    [
        ({"a": [1, float("nan")]}, "payload['a'][1]"),
        (Reading(value=float("inf")), "payload['value']"),
        ({1: "x"}, "key 1"),
        ({"a": (1, 2)}, "tuple"),
        ([{1}], "set"),
        (b"x", "bytes"),
        ({"id": uuid.UUID(int=0)}, "UUID"),
        ({"at": datetime.date(2030, 1, 1)}, "isoformat"),
        ({"a": "\ud800"}, "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        (nested(101), "nested"),
        (loop, "contains itself"),
        ("x" * 2**24, "over the limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and value.isascii() else "",
)
def test_a_bad_payload_is_named_and_nothing_is_written(client, one_backend, payload, named):
    with pytest.raises(InvalidInput) as refused:
        client.commit(client.head("t", "n"), payload, agent_id="a")
    with pytest.raises(InvalidInput):
        client.submit("role", payload)
    assert named in str(refused.value) and refused.value.tip
    assert stored_keys(one_backend, client.prefix) == []


@pytest.mark.parametrize(
    ("task_id", "mem_ns", "agent_id"),
    [
        *[(task_id, "n", "a") for task_id in ("", "é" * 257, None, 7, "\ud800")],
        *[("t", mem_ns, "a") for mem_ns in ("", "a b", "/a", "a//b", "a/", "a#b", "a/#1", "a\n", None)],
        *[("t", "n", agent_id) for agent_id in ("", "a:b", None)],
    ],
    ids=ascii,
)
def test_a_bad_name_is_refused(client, one_backend, task_id, mem_ns, agent_id):
    with pytest.raises(InvalidInput):
        client.update(task_id, mem_ns, lambda old: 1, agent_id=agent_id)
    assert stored_keys(one_backend, client.prefix) == []


def test_limits_can_be_reached_and_changed(client):
    for payload in nested(100), "x" * (2**24 - 2):
        client.commit(client.head("t", "n"), payload, agent_id="a")
        assert client.head("t", "n").payload == payload
    with MemFence.from_url(client.url, limits=Limits(payload=3)) as strict, pytest.raises(InvalidInput, match="of 3"):
        strict.submit("role", "four")
