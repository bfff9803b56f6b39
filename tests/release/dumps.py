"""Restores a dump of an old release's store into any server. README.md says what the dumps hold.

It spells out the little that it must know of formats 1 and 2, since those will never change.
"""

import contextlib
import json
import re
from binascii import crc32, crc_hqx
from hashlib import sha256
from pathlib import Path

from memfence_redis import MemFence
from memfence_redis._operator.migration import migrate_store

HERE = Path(__file__).parent
NAMES = "0.1", "0.2", "mixed_1", "mixed_2"
PREFIX = "dump"  # the one that they were made under
AGO = 900  # seconds: their leases and delays have passed, and their deadlines and retention periods have not
DAY = 86_400_000
RANK = 10**13  # some scores are a multiple of this plus a time


@contextlib.contextmanager
def opened(backend, dump, prefix):
    """A client of the restored store, migrated. Every test opens its dump through this."""
    url, secret = backend.url, dump["secret"]
    with restored(backend.raw, dump, prefix), MemFence.from_url(url, prefix=prefix, secret=secret) as fence:
        migrate_store(fence, lambda *progress: None)
        yield fence


@contextlib.contextmanager
def restored(raw, dump, prefix, ago=AGO):
    """The store as the old release left it, until the block ends."""
    try:
        restore(raw, dump, prefix, ago)
        yield
    finally:
        for key in list(raw.scan_iter(f"{prefix}:*", count=1000)):
            raw.delete(key)


def read(name, folder=HERE / "stores"):
    return json.loads(Path(folder, f"{name}.json").read_text())


def read_small(format):
    """Their times were moved ten years back when they were taken. They work only under their own prefix."""
    keys = {}
    for key, (kind, value) in json.loads((HERE / f"format_{format}.json").read_text()).items():
        if kind == "stream":
            entries = {id: {"step": entry} if isinstance(entry, str) else entry for id, entry in value.items()}
            value = {"entries": entries, "last": [*entries][-1], "groups": {}}
        keys[key] = {kind: value}
    return {"secret": "not a real secret", "keys": keys}


def restore(raw, dump, prefix=PREFIX, ago=AGO):
    """Writes it as if it had been taken `ago` seconds ago, under that prefix. Each TTL starts again as it was."""
    keys = dump["keys"]
    if "taken at" in dump:
        keys = _moved_in_time(keys, dump["taken at"], _now(raw) - ago * 1000)
    if prefix != PREFIX:
        keys = _with_effect_keys(keys, dump["effect keys"], prefix)
    pipeline = raw.pipeline(transaction=False)
    for name, stored in keys.items():
        key = prefix + name.removeprefix(PREFIX)
        if "string" in stored:
            pipeline.set(key, stored["string"].encode("latin-1"))
        elif "hash" in stored:
            pipeline.hset(key, mapping=_as_bytes(stored["hash"]))
        elif "zset" in stored:
            pipeline.zadd(key, {member.encode("latin-1"): score for member, score in stored["zset"].items()})
        else:
            _restore_stream(pipeline, key, **stored["stream"])
        if "ttl" in stored:
            pipeline.pexpire(key, stored["ttl"])
    pipeline.execute()


def _now(raw):
    return raw.time()[0] * 1000


def _as_bytes(fields):
    return {name.encode("latin-1"): value.encode("latin-1") for name, value in fields.items()}


def _restore_stream(pipeline, key, entries, last, groups):
    """A message that has been taken is pending, but no longer in the stream. So it is added, read and deleted."""
    gone = {last, *(id for group in groups.values() for id in group["pending"])} - {"0-0", *entries}
    for id in sorted([*entries, *gone], key=lambda id: tuple(map(int, id.split("-")))):
        pipeline.xadd(key, _as_bytes(entries.get(id, {"gone": ""})), id=id)
    for name, group in groups.items():
        pipeline.xgroup_create(key, name, "0", mkstream=True)
        if group["pending"]:  # they are the stream's first
            pipeline.xreadgroup(name, "worker", {key: ">"}, count=len(group["pending"]))
        pipeline.xgroup_setid(key, name, group["delivered"])
    if gone:
        pipeline.xdel(key, *gone)


def _moved_in_time(keys, taken_at, to):
    """Times are in records, scores, message ids and lines. Those in entries are text, and stay as they were sealed."""

    def moved(match):
        number = int(match[0])
        unit = 1000 if len(match[0]) == 16 else 1  # microseconds or milliseconds
        is_time = -DAY < number // unit % RANK - taken_at < 400 * DAY
        return str(number + (to - taken_at) * unit) if is_time else match[0]

    return json.loads(re.sub(r"\b(\d{13,14}|\d{16})\b", moved, json.dumps(keys)))


def _with_effect_keys(keys, hashed, prefix):
    """An effect's key is a hash that includes the prefix. Under a business key, it also chooses the partition."""
    new = {old: _effect_key(prefix, *json.loads(parts)) for old, parts in hashed.items()}
    keys = json.loads(re.sub(r"[0-9a-f]{32,}", lambda old: new.get(old[0], old[0]), json.dumps(keys)))
    tags = sorted({tag for key in keys for tag in re.findall(r"{(\d+)}", key)[:1]}, key=_slot)

    def beside(effect_key, name):
        return f"{PREFIX}:{{{tags[crc32(effect_key.encode()) % len(tags)]}}}:{name}"

    placed = {}
    for key, stored in keys.items():
        name = key.partition("}:")[2]
        if name == "open":
            for address, score in stored["zset"].items():
                index = key if "@" in address else beside(address, name)
                placed.setdefault(index, {"zset": {}})["zset"][address] = score
        else:
            placed[beside(name[-32:], name) if name.startswith("effect:") else key] = stored
    return placed


def _slot(tag):
    return crc_hqx(tag.encode(), 0) % 16384


def _effect_key(prefix, kind, *parts):
    framed = b"".join(b"%d:%b" % (len(part), part) for part in map(str.encode, (kind, prefix, *parts)))
    return sha256(framed).hexdigest()[:32]
