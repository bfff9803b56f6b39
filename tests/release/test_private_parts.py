"""What memfence uses of its dependencies' private parts, and what happens when redis-py or pydantic changes one.

The guards for the agent frameworks are tested beside their other tests.
"""

import ast
import contextlib
import re
from collections import Counter
from pathlib import Path

import fakeredis
import pytest
import redis
import redis.asyncio
from pydantic import BaseModel

import memfence_redis
from memfence_redis import App, ConfigError, Entry, Limits
from memfence_redis._load.relays import Relays
from memfence_redis._redis import targets
from memfence_redis._redis.wire import SocketWire, Wire, pack
from memfence_redis._replay import running
from memfence_redis._store import canonical, seals
from memfence_redis.models import Branch
from memfence_redis.testing import run_to_end

# If one of these changes:
GUARDED = {
    "_sock": "redis-py's public methods are used",
    "_force_master_ip": "a Sentinel client is refused",
    "_AsyncGeneratorContextManager _todo _timeout_handle _wait_for_one": "an await counts as work, and parks later",
    "_connect": "the load test refuses to start",
    "__pydantic_fields_set__ __pydantic_extra__": "entries are made by model_construct()",
    "__pydantic_private__ __pydantic_generic_metadata__": "a model is refused",
    "__pregel_runtime __pregel_memfence_writer": "MemFenceSaver() fails its self-test",
    "__pregel_durability": "a tool gives up waiting for its checkpoint, and does not run",
    "__pregel_scratchpad": "a call that could be given another's answer is refused",
    "_Transcript _TranscriptEntry _TranscriptRef _TranscriptWrite": "a TranscriptChannel is refused",
    "_predicates _fetch_response _agents_control": "the model is asked without streaming",
    "_output_validators": "the agent's text is emitted once the turn has ended",
    "_dispatch _registry": "run_agent() refuses before it asks the model",
    "_capability": "a hook's events are not known to be its capability's",
    "_request_id _agents_sdk_raw_usage": "a streamed reply lacks them",
    "_output_type_adapter": "the SDK refuses the text for a denied call of a typed tool",
    "_approvals": "the integration cannot be imported",
    "_agent_instance _agent_ref _invoke_tool_impl _last_agent": "run_agent() refuses before it asks the model",
}
DOCUMENTED = {"_asdict", "_replace", "_fields", "_exit"}  # of named tuples and os
LOOK_ALIKES = {"_origin", "_output", "_type", "_error", "_until"}  # one of our own, and the ends of longer words
PRIVATE = re.compile(r"_[A-Za-z]\w+|__[a-z]\w*[a-z]|__(pydantic|dataclass|agents)_\w+")


def names_in(tree):
    """Each name that is looked up on another object, imported or spelled as text."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)) | ast.Constant(value=str(name)):
                yield name
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                yield from name.split(".")


def definitions_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def overrides_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                yield name


def test_each_private_name_is_our_own_or_has_a_guard():
    package = Path(memfence_redis.__file__).parent
    files = [*package.rglob("*.py"), *(package.parent / "workers").rglob("*.py")]
    trees = {file: ast.parse(file.read_bytes()) for file in files}
    own = Counter(name for tree in trees.values() for name in definitions_in(tree))
    own -= Counter(name for tree in trees.values() for name in overrides_in(tree))
    known = {
        *own,
        *DOCUMENTED,
        *LOOK_ALIKES,
        *" ".join(GUARDED).split(),
        *(part for file in files for part in file.with_suffix("").parts),
    }
    used = {(name, file.name) for file, tree in trees.items() for name in names_in(tree) if PRIVATE.fullmatch(name)}
    assert sorted(use for use in used if use[0] not in known) == []


def dialed(client):
    dialer = targets.from_client(client).dialer
    return contextlib.closing(dialer.dial(dialer.node))


def test_this_redis_py_and_this_pydantic_allow_the_shortcuts(client):
    with redis.Redis.from_url(client.url) as own, dialed(own) as wire:
        assert (type(wire), seals._CAN_FILL_SLOTS, running._every_look_taints()) == (SocketWire, True, True)


class Hiding(redis.Connection):
    """Shows its public methods, and no socket."""

    def __new__(cls, **settings):
        class Facade:
            def __getattr__(self, name):
                if name.startswith("_"):
                    raise AttributeError(name)
                return getattr(real, name)

        real = redis.Connection(**settings)
        return Facade()


def test_without_the_socket_a_long_wait_and_an_errors_code_still_come_through(client):
    pool = redis.ConnectionPool.from_url(client.url, connection_class=Hiding, socket_timeout=0.3)
    with dialed(redis.Redis(connection_pool=pool)) as wire:
        wire.send(pack([("BLPOP", f"{client.prefix}:none", 0.6), ("EVALSHA", "0" * 40, 0)]))
        replies = wire.receive(extra_time=30), wire.receive()
    assert (type(wire), replies[0], str(replies[1]).split()[0]) == (Wire, None, "NOSCRIPT")


def test_fakeredis_in_process_can_wait_for_longer_than_its_time_out():
    with dialed(fakeredis.FakeRedis(socket_timeout=0.1)) as wire:
        wire.send(pack([("BLPOP", "none", 1)]))
        assert wire.receive(extra_time=30) is None


@pytest.mark.parametrize("name", ["_force_master_ip", "sentinels", "sentinel_manager", "service_name"])
def test_a_sentinel_client_whose_settings_have_moved_is_refused(name):
    manager = redis.Sentinel([("127.0.0.1", 1)])
    theirs = manager.master_for("shop")
    for owner in manager, theirs.connection_pool:
        vars(owner).pop(name, None)
    with pytest.raises(ConfigError, match=rf"attribute {name}, which has changed in redis \d"):
        targets.from_client(theirs)


def test_a_cluster_client_whose_settings_have_moved_is_refused():
    with pytest.raises(ConfigError, match="attribute nodes_manager"):
        targets.from_client(object.__new__(redis.RedisCluster))


def test_a_connection_class_is_known_by_its_family_and_never_by_its_name():
    def twin_of(*bases):
        pool = redis.asyncio.ConnectionPool(connection_class=type("SSLConnection", bases, {}))
        return targets.from_client(redis.asyncio.Redis(connection_pool=pool)).dialer._class

    assert (twin_of(redis.asyncio.SSLConnection), twin_of(redis.asyncio.Connection)) == (
        redis.SSLConnection,
        redis.Connection,
    )
    with pytest.raises(ConfigError, match="none of redis-py's"):
        twin_of(object)


def test_the_load_test_does_not_run_without_its_relays(monkeypatch):
    for kind in redis.Connection.__mro__:
        if "_connect" in vars(kind):
            monkeypatch.delattr(kind, "_connect")
    with pytest.raises(ConfigError, match="attribute _connect"):
        Relays("redis://127.0.0.1:1")


def test_a_new_slot_of_pydantics_is_noticed(monkeypatch):
    class Later(Entry):
        __slots__ = ("__pydantic_new__",)

        @classmethod
        def model_construct(cls, **values):
            entry = super().model_construct(**values)
            object.__setattr__(entry, "__pydantic_new__", True)
            return entry

    monkeypatch.setattr(seals, "Entry", Later)
    assert not seals._can_fill_slots()


def test_entries_are_the_same_without_the_slots(client, monkeypatch):
    written = client.commit(client.head("t", "n"), {"a": 1}, agent_id="a")
    monkeypatch.setattr(seals, "_CAN_FILL_SLOTS", False)
    monkeypatch.delattr(seals, "_from_slots")
    assert (client.head("t", "n"), seals.reopened(written, b'{"a":1}')) == (written, written)


@pytest.mark.parametrize("name", ["__pydantic_private__", "__pydantic_generic_metadata__"])
def test_a_model_is_refused_if_what_it_hides_cannot_be_seen(name):
    class Order(BaseModel):
        def __getattribute__(self, wanted):
            if wanted == name:
                raise AttributeError(name)
            return super().__getattribute__(wanted)

        def __getattr__(self, wanted):
            raise AttributeError(wanted)

    with pytest.raises(ConfigError, match=f"attribute {name}"):
        canonical.encode(Order(), Limits(), "arguments")


def test_a_join_is_untrusted_at_once_if_a_look_at_a_result_could_go_unnoticed(client, monkeypatch):
    monkeypatch.setattr(Branch, "model_dump", lambda self: dict(object.__getattribute__(self, "__dict__")))
    monkeypatch.setattr(running, "_every_look_taints", running._every_look_taints.__wrapped__)
    app = App()
    app.role("a")(lambda step: step.fan_out("b", [0], join="join"))
    app.role("b", writes="n")(lambda step: step.distrust() or step.write("clean", trust="trusted") or "raw")
    app.role("join")(lambda step: step.branches[0].entry and step.untrusted)
    run_to_end(app, run := client.submit("a"))
    assert run.result() is True
