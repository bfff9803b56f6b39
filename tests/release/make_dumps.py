"""Makes the dumps by running the old releases, which it takes from the project's history. No test runs it.

    python tests/release/make_dumps.py FOLDER [--scale N] [NAME ...]

The dumps in stores/ are evidence: make larger ones elsewhere. --scale repeats the resting cases under other task ids.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import redis

from memfence_redis import MemFence

HERE = Path(__file__).resolve().parent
COMMITS = {"0.1": "1726196", "0.2": "7a763a4", "0.3": None}  # without one, it is the working tree
SECRET = "not a real secret"


def filled_by(release):
    return [(release, "crash", 1), (release, "crash", 1), (release, "fill", 1)]


ROLLING = [("0.1", "first_turn", 1), *filled_by("0.1"), ("0.2", "second_turn", 2), ("0.1", "third_turn", 3)]
FILLED_BY_0_3 = [("0.3", stage, 1) for stage in ("fill", "go_on_without_workers", "read")]
# Each dump's secret and stages.
DUMPS = {
    "0.1": (SECRET, [*filled_by("0.1"), ("0.1", "read", 1)]),
    "0.2": (SECRET, [*filled_by("0.2"), ("0.2", "read", 1)]),
    "mixed_1": (None, [*ROLLING, ("0.2", "read", 3)]),
    "mixed_2": (None, [*ROLLING, ("0.2", "fourth_turn", 4), ("0.2", "read", 4)]),
    "0.3": (None, FILLED_BY_0_3),
    "0.3_encrypted": (SECRET, FILLED_BY_0_3),
}


def unpack(release, folder):
    if not COMMITS[release]:
        folder.symlink_to(HERE.parents[1])
        return
    folder.mkdir()
    command = ["git", "archive", COMMITS[release], "memfence_redis", "lua"]
    archive = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, check=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)


def text(value):
    """Bytes as they are, but for the folders that tracebacks name."""
    return re.sub(r'File "[^"]*/', 'File "', value.decode("latin-1"))


def texts(mapping):
    return {text(name): text(value) for name, value in sorted(mapping.items())}


def take_stream(raw, key):
    groups = {}
    for group in raw.xinfo_groups(key):
        pending = raw.xpending_range(key, group["name"], "-", "+", max(group["pending"], 1))
        assert all(each["consumer"] == b"worker" for each in pending)
        groups[text(group["name"])] = {
            "delivered": text(group["last-delivered-id"]),
            "pending": [text(each["message_id"]) for each in pending],
        }
    entries = {text(id): {text(name): text(item) for name, item in entry.items()} for id, entry in raw.xrange(key)}
    return {"entries": entries, "last": text(raw.xinfo_stream(key)["last-generated-id"]), "groups": groups}


def take_key(raw, key):
    kind, ttl = text(raw.type(key)), raw.pttl(key)
    if kind == "string":
        value = text(raw.get(key))
    elif kind == "hash":
        value = texts(raw.hgetall(key))
    elif kind == "zset":
        scored = raw.zrange(key, 0, -1, withscores=True)
        value = {text(member): int(score) if math.isfinite(score) else str(score) for member, score in scored}
    else:
        value = take_stream(raw, key)
    return {kind: value} | ({"ttl": ttl} if ttl > 0 else {})


def take(raw):
    """A key that is about to expire might do so while it is being read."""
    keys = [key for key in sorted(raw.keys("dump:*")) if raw.pttl(key) == -1 or raw.pttl(key) > 2000]
    return {text(key): take_key(raw, key) for key in keys}


def make(name, releases, scale):
    secret, stages = DUMPS[name]
    notes_file = releases / "notes.json"
    with MemFence.embedded() as server, redis.Redis.from_url(server.url, protocol=2) as raw:
        notes = {"url": server.url, "secret": secret, "scale": scale, "calls": [], "effect keys": {}}
        notes_file.write_text(json.dumps(notes))
        for release, stage, turn in stages:
            if stage == "read":
                taken_at, keys = raw.time()[0] * 1000, take(raw)
            script = "dump_stages_3.py" if release == "0.3" else "dump_stages.py"
            command = [sys.executable, HERE / script, notes_file, stage, str(turn)]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": str(releases / release)}, cwd=releases, check=True)
    notes = json.loads(notes_file.read_text())
    stored = set(re.findall("[0-9a-f]{32}", json.dumps(keys)))
    return {
        "taken at": taken_at,
        "secret": secret,
        "keys": keys,
        "effect keys": {key: json.dumps(parts) for key, parts in sorted(notes["effect keys"].items()) if key in stored},
        "calls": sorted(notes["calls"]),
        "read": notes["read"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(DUMPS))
    parser.add_argument("--scale", type=int, default=1)
    options = parser.parse_intermixed_args()
    options.folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for release in COMMITS:
            unpack(release, Path(scratch, release))
        for name in options.names:
            dump = make(name, Path(scratch), options.scale)
            (options.folder / f"{name}.json").write_text(json.dumps(dump, indent=1) + "\n")
