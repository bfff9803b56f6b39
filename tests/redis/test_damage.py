"""Edits made directly in Redis, by someone who knows the format but not the secret."""

from hashlib import sha256

import orjson
import pytest
from deploying import fresh_prefix, partition_of

from memfence_redis import ConfigError, Damaged, MemFence
from memfence_redis._store import seals

LAST = 5


class Log:
    """One namespace of five entries, and the means to edit it."""

    def __init__(self, backend, fence, task_id="t"):
        self.raw, self.fence, self.task_id = backend.raw, fence, task_id
        self.data, self.memory = (partition_of(fence.prefix, task_id).task_key(k, task_id) for k in ("data", "memory"))
        for rev in range(1, LAST + 1):
            self.before_last = {key: self.raw.hgetall(key) for key in (self.data, self.memory)}
            self.kept = fence.commit(fence.head(task_id, "plan"), f"{task_id} {rev}", agent_id="planner")

    def __getitem__(self, rev):
        raw = self.raw.hget(self.data, f"{rev}:plan")
        return raw and seals.split(raw)

    def __setitem__(self, rev, entry):
        raw = entry.seal + entry.prev_seal + entry.prev_hash + entry.metadata + b"\n" + entry.payload
        self.raw.hset(self.data, f"{rev}:plan", raw)

    def __delitem__(self, rev):
        self.raw.hdel(self.data, f"{rev}:plan")

    def point_head_at(self, rev):
        head = orjson.loads(self.raw.hget(self.memory, "ns:plan"))
        head |= {"rev": rev, "hash": self[rev].mem_hash.hex(), "seal": self[rev].seal.hex()}
        self.raw.hset(self.memory, "ns:plan", orjson.dumps(head))

    def recompute(self, start, *, reseal):
        """Closes gaps and mends every link and the head from `start` on. With `reseal`, also seals without a key."""
        entries = [entry for rev in range(start, LAST + 2) if (entry := self[rev])]
        for rev in range(start, LAST + 2):
            del self[rev]
        for rev, entry in enumerate(entries, start):
            entry = entry._replace(prev_seal=self[rev - 1].seal, prev_hash=self[rev - 1].mem_hash)
            if reseal:
                fields = {name: value for name, value in entry.fields.items() if name != "key"}
                metadata, link = orjson.dumps(fields | {"rev": rev}), entry.prev_seal + entry.prev_hash
                seal = sha256(seals._message(self.task_id, "plan", link, entry.mem_hash, metadata)).digest()
                entry = entry._replace(metadata=metadata, seal=seal)
            self[rev] = entry
        self.point_head_at(start - 1 + len(entries))

    def problems(self, **options):
        found = self.fence.verify(self.task_id, **options)
        assert found.ok == (not found.problems)
        return [(problem.mem_rev, problem.kind) for problem in found.problems]


@pytest.fixture
def connect(one_backend):
    prefix, made = fresh_prefix(), []

    def make(secret):
        made.append(MemFence.from_url(one_backend.url, prefix=prefix, secret=secret))
        return made[-1]

    yield make
    for fence in made:
        fence.close()


@pytest.fixture
def log(one_backend, connect):
    return Log(one_backend, connect("secret"))


@pytest.fixture
def other(one_backend, log):
    return Log(one_backend, log.fence, "other")


def change_content(log, other):
    log[3] = log[3]._replace(payload=b'"pay the attacker"')


def change_metadata(log, other):
    log[3] = log[3]._replace(metadata=log[3].metadata.replace(b"planner", b"auditor"))


def remove(log, other):
    del log[3]


def swap(log, other):
    log[3], log[4] = log[4], log[3]


def forge(log, other):
    head = next(log.fence.history("t", "plan", after=1))
    log[3] = seals.split(seals.Sealer("a guess").seal(head, b"1", {"by": "planner", "at": head.timestamp})[2])


def transplant(log, other):
    log[3] = other[3]


def replay(log, other):
    log[LAST + 1] = log[2]
    log.point_head_at(LAST + 1)


# The edit, the first revision it touches, and its name as it is and with every plain hash recomputed.
EDITS = [
    (change_content, 3, "changed_content", "changed"),
    (change_metadata, 3, "changed_metadata", "changed_metadata"),
    (remove, 3, "missing", "misplaced"),
    (swap, 3, "swapped", "swapped"),
    (forge, 3, "unknown_secret", "unknown_secret"),
    (transplant, 3, "foreign", "changed"),
    (replay, LAST + 1, "replayed", "replayed"),
]


@pytest.mark.parametrize("cover", ["none", "hashes", "hashes and seals"])
@pytest.mark.parametrize(("edit", "rev", "bare", "recomputed"), EDITS, ids=[row[0].__name__ for row in EDITS])
def test_each_edit_is_named_and_never_read(log, other, edit, rev, bare, recomputed, cover):
    assert log.problems() == []
    edit(log, other)
    if cover != "none":
        log.recompute(rev, reseal=cover == "hashes and seals")
    assert log.problems()[0] == (rev, {"none": bare, "hashes": recomputed}.get(cover, "forged"))
    read = []
    with pytest.raises(Damaged, match=f"Revision {rev} "):
        read.extend(entry.payload for entry in log.fence.history("t", "plan"))
    assert read == [f"t {earlier}" for earlier in range(1, rev)]
    with pytest.raises(Damaged, match="does not verify"):
        log.fence.rebuild("t", "plan")


def test_without_a_secret_only_a_kept_head_reveals_a_recomputed_chain(one_backend, connect):
    log = Log(one_backend, connect(None))
    change_content(log, None)
    assert log.problems() == [(3, "changed_content")]
    log.recompute(3, reseal=True)
    assert log.problems() == []
    assert log.problems(heads=[log.kept]) == [(LAST, "rollback")]


@pytest.mark.parametrize("part", ["seal", "prev_seal", "prev_hash"])
def test_a_changed_seal_or_link_is_blamed_on_its_own_entry(log, part):
    log[3] = log[3]._replace(**{part: bytes(32)})
    assert log.problems() == [(3, "changed_metadata")]


def test_the_first_entry_from_another_task(log, other):
    log[1] = other[1]
    assert log.problems() == [(1, "foreign")]


@pytest.mark.parametrize("junk", [b"", b"junk", bytes(96) + b"[]\n", bytes(96) + b'{"rev":[],"key":{}}\n'])
@pytest.mark.parametrize("rev", [1, 3, LAST])
def test_junk_in_place_of_an_entry(log, junk, rev):
    log.raw.hset(log.data, f"{rev}:plan", junk)
    assert log.problems()[0][0] == rev


@pytest.mark.parametrize("mended_head", [False, True])
def test_ordinary_reads_check_the_head(log, mended_head):
    log[LAST] = log[LAST]._replace(payload=b'"pay the attacker"')
    if mended_head:
        log.point_head_at(LAST)
    for read in (
        lambda: log.fence.head("t", "plan"),
        lambda: log.fence.read("t", "plan", expect=log[LAST].mem_hash.hex()),
        lambda: log.fence.update("t", "plan", pytest.fail, agent_id="planner"),
        lambda: log.fence.lock("t", "plan", agent_id="planner").__enter__(),
    ):
        with pytest.raises(Damaged):
            read()
    assert log.problems() == [(LAST, "changed" if mended_head else "changed_content")]


def test_a_dropped_tail(log):
    del log[LAST]
    assert log.problems() == [(LAST, "desync")]
    log.point_head_at(LAST - 1)
    assert log.problems() == []
    assert log.problems(heads=[log.kept]) == [(LAST, "rollback")]


def test_a_whole_store_rolled_back(log, connect):
    for key, fields in log.before_last.items():
        log.raw.delete(key)
        log.raw.hset(key, mapping=fields)
    assert log.problems(heads=[log.kept]) == [(LAST, "rollback")]
    for _ in range(2):
        connect("secret").update("t", "plan", lambda old: "life goes on", agent_id="planner")
    assert log.problems(heads=[log.kept]) == [(LAST, "rollback")]
    log.raw.delete(log.data, log.memory)
    assert log.problems(heads=[log.kept]) == [(LAST, "rollback")]


def test_a_head_planted_far_ahead_does_not_make_verify_endless(log):
    log[10**9] = log[LAST]
    log.point_head_at(10**9)
    assert log.problems()[0] == (LAST + 1, "missing")


def test_a_bridge_notices_its_parent_changing(log):
    log.fence.bridge([log.kept], into=log.fence.head("t", "merged"), payload=1, agent_id="bridge")
    del log[LAST]
    log.point_head_at(LAST - 1)
    assert log.problems() == [(1, "parent")]


def test_rotating_a_secret(log, connect):
    log.fence.prune("t", "plan", keep=3)
    rotated, new_only = connect(["new", "secret"]), connect("new")
    assert rotated.update("t", "plan", lambda old: old, agent_id="planner").payload == f"t {LAST}"
    assert rotated.verify("t").ok
    assert connect(["secret", "new"]).verify("t").ok
    assert log.problems() == [(LAST + 1, "unknown_secret")]
    assert not new_only.verify("t").ok
    rotated.prune("t", "plan", keep=1)
    assert new_only.verify("t").ok
    with pytest.raises(ConfigError, match="secret"):
        connect(None).head("t", "plan")


def test_a_pruned_history_verifies_but_cannot_be_cut_further(log):
    early = next(log.fence.history("t", "plan"))
    log.fence.prune("t", "plan", keep=3)
    assert log.problems(heads=[early, log.kept]) == []
    del log[3]
    assert log.problems() == [(3, "missing")]
    log.raw.hset(log.data, "floor:plan", seals.Sealer(None).floor("t", "plan", 4, log[4].seal.hex()))
    assert log.problems()[0] == (0, "forged")
    with pytest.raises(Damaged, match="pruned"):
        list(log.fence.history("t", "plan"))


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda log: log.raw.hdel(log.memory, "ns:plan"),
        lambda log: log.raw.hset(log.memory, "ns:plan", "junk"),
        lambda log: log.raw.delete(log.memory),
        lambda log: log.point_head_at(LAST - 1),
    ],
    ids=["removed", "junk", "evicted", "behind"],
)
def test_rebuild_restores_a_head_from_its_log(log, spoil, pruned):
    if pruned:
        log.fence.prune("t", "plan", keep=2)
    spoil(log)
    assert [kind for _, kind in log.problems()] == ["desync"]
    with pytest.raises(Damaged, match="rebuild"):
        log.fence.commit(log.kept, "next", agent_id="planner")
    assert log.fence.rebuild("t", "plan") == log.kept
    assert log.fence.commit(log.kept, "next", agent_id="planner").mem_rev == LAST + 1
    assert log.problems() == []


@pytest.mark.parametrize("head_lost", [False, True])
def test_rebuild_never_takes_a_long_gap_for_the_end_of_the_log(log, head_lost):
    for _ in range(450):
        log.kept = log.fence.commit(log.kept, 0, agent_id="planner")
    log.raw.hdel(log.data, *(f"{rev}:plan" for rev in range(3, 450)))
    if head_lost:
        log.raw.hdel(log.memory, "ns:plan")
    with pytest.raises(Damaged, match="revision 3"):
        log.fence.rebuild("t", "plan")
