"""Which tests `make test` runs. `make test-all` runs them all.

A test that takes every server and both clients runs two of those pairs, one with each client: behind the ACL or on
one of the other real servers, and on either a Cluster or fakeredis.

A test that starts a server of each kind itself runs with one of them.

With `--few` it runs one pair. The test's name decides, so a run is always the same.
"""

import zlib
from collections import defaultdict

from harness import BINARIES, CLIENTS, PLAIN_SERVERS


def left_out(items, few):
    alike = defaultdict(list)
    for item in items:
        spec = getattr(item, "callspec", None)
        if spec and "backend" in spec.params:
            variant = spec.id.replace(spec.params["backend"], "", 1).replace(spec.params.get("connect", "\0"), "", 1)
            alike[f"{item.path.name} {item.originalname} {variant}"].append(item)
    choose = _all_but_one if few else _spare
    spare = {item for name, group in alike.items() for item in choose(group, zlib.crc32(name.encode()))}
    spare |= {item for item in items if not _has_its_binary(item)}
    return [item for item in items if item in spare or item.get_closest_marker("wide")]


def _has_its_binary(item):
    given = getattr(getattr(item, "callspec", None), "params", {})
    binary = given.get("each_binary", given.get("binary"))
    return binary not in BINARIES or binary == BINARIES[zlib.crc32(item.originalname.encode()) % len(BINARIES)]


def _all_but_one(group, turn):
    return [item for place, item in enumerate(group) if place != turn % len(group)]


def _spare(group, turn):
    if len({item.callspec.params["backend"] for item in group} & {"fakeredis", "cluster", "acl"}) < 3:
        return []  # -k has already chosen
    others = PLAIN_SERVERS[1:] or PLAIN_SERVERS  # the Cluster and the ACL are on the first
    one, other = CLIENTS if turn % 2 else reversed(CLIENTS)
    real = "acl" if turn // 8 % 2 else others[turn // 2 % len(others)]
    chosen = {real: one, "fakeredis" if turn // 4 % 2 else "cluster": other}
    return [item for item in group if not _is_among(chosen, **item.callspec.params)]


def _is_among(chosen, /, backend, connect=None, **_):
    return backend in chosen and connect in (None, chosen[backend])
