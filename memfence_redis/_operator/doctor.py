"""Checks whether a deployment can keep memfence's guarantees. It stores nothing, and needs no admin rights."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .._base import Client, engine_of
from .._engine import Engine
from .._redis.dialer import Node
from .._redis.failures import LoginRefused, Retry
from .._redis.replicas import Replicas
from .._redis.requests import SLOTS, Call, Op, for_each
from .._redis.topology import Topology
from .._runs import archiving
from .._store import keys
from .._store.files import Archive, on_files
from .._store.keys import Partition
from .._store.store import DEFAULT_PARTITIONS, Store
from .._worker import offers
from ..errors import ConfigError, MemFenceError
from .findings import counted

Status = Literal["ok", "unknown", "warning", "failed"]

# Every command that a client or a worker sends, well formed, since Redis finds a command's keys by position.
COMMANDS = (
    *("GET KEY", "SET KEY 1 NX GET", "DECRBY KEY 1", "EXISTS KEY", "UNLINK KEY", "PEXPIRE KEY 1", "PERSIST KEY"),
    *("PTTL KEY", "HLEN KEY", "RENAME KEY KEY", "ZCOUNT KEY 0 1"),
    *("HGET KEY f", "HMGET KEY f", "HEXISTS KEY f", "HKEYS KEY", "HGETALL KEY", "HSCAN KEY 0"),
    *("HSET KEY f 1", "HSETNX KEY f 1", "HINCRBY KEY f 1", "HDEL KEY f"),
    *("ZADD KEY 1 m", "ZREM KEY m", "ZREMRANGEBYSCORE KEY 0 1", "ZRANGE KEY 0 1", "ZSCORE KEY m", "ZCARD KEY"),
    *("HRANDFIELD KEY", "ZLEXCOUNT KEY - +", "ZSCAN KEY 0", "XTRIM KEY MINID 1"),
    *("XADD KEY * f 1", "XDEL KEY 1", "XLEN KEY", "XRANGE KEY - +", "XPENDING KEY g"),
    *("XGROUP CREATE KEY g 0", "XREAD STREAMS KEY 0", "XREADGROUP GROUP g c STREAMS KEY >"),
    *("XREVRANGE KEY + -", "SCAN 0", "EVAL script 1 KEY", "EVALSHA sha 1 KEY", "TIME", "PING"),
)
# Asks the ACL about each command without running any. Returns those it denies.
_DENIED = """
local denied = {}
for _, line in ipairs(ARGV) do
  local words = {}
  for word in line:gmatch('%S+') do words[#words + 1] = word end
  local known, allowed = pcall(redis.acl_check_cmd, unpack(words))
  if not (known and allowed) then denied[#denied + 1] = words[1] end
end
return redis.acl_check_cmd and denied or false
"""
# What every step's script relies on. A host may allow a command, and still refuse it to scripts.
_TRIAL_SCRIPT = "return cjson.encode({ redis.call('TIME')[1], redis.call('XLEN', KEYS[1]) })"
_SETTINGS = ("maxmemory-policy", "appendonly", "appendfsync", "cluster-require-full-coverage")
_NEARLY_FULL = 0.9


class Verdict(NamedTuple):
    status: Status
    detail: str
    remedy: str | None = None


class CheckResult(NamedTuple):
    """One verdict, and the primaries that it holds for."""

    check: str
    verdict: Verdict
    nodes: list[str]


@dataclass
class _Primary:
    topology: Topology
    node: Node
    prefix: str
    partition: Partition | None  # any partition on this primary, to try commands on
    replicas: Replicas

    def __post_init__(self) -> None:
        self.facts: dict[str, str] = {}
        for section in "server", "memory", "persistence", "replication", "cluster":  # some hosts deny only some
            lines = (self.ask("INFO", section) or b"").decode(errors="replace").splitlines()
            self.facts.update(line.partition(":")[::2] for line in lines)
        words = [word.decode(errors="replace") for word in self.ask("CONFIG", "GET", *_SETTINGS) or ()]
        self.facts.update(zip(words[::2], words[1::2], strict=True))
        has_shards = not self.topology.sharded and self.facts.get("cluster_enabled") == "1"
        self.in_unexpected_cluster = has_shards and self.ask("CLUSTER", "SLOTS") is not None  # a proxy hides them
        if self.in_unexpected_cluster:
            self.partition = None

    def ask(self, *command: Any) -> Any:
        """The reply, or None if the server refuses the command."""
        try:
            return self.topology.dialer.ask(self.node, *command)
        except ConfigError:
            return None


def _hidden(what: str, wanted: str) -> Verdict:
    return Verdict("unknown", f"The server does not reveal {what}.", f"Check with whoever runs it that {wanted}.")


def _version(primary: _Primary) -> Verdict:
    name = "Valkey" if "valkey_version" in primary.facts else "Redis"
    version = primary.facts.get(f"{name.lower()}_version", "")
    major = version.partition(".")[0]
    if not major.isdecimal():
        return _hidden("its version", "it is Redis 7.0 or later, or Valkey")
    if int(major) < 7:
        return Verdict("failed", f"{name} {version} is too old.", "Upgrade to Redis 7.0 or later, or to Valkey.")
    return Verdict("ok", f"{name} {version}.")


def _eviction(primary: _Primary) -> Verdict:
    facts = primary.facts
    policy = facts.get("maxmemory_policy") or facts.get("maxmemory-policy")
    if not policy:
        return _hidden("its eviction policy", "maxmemory-policy is noeviction or a volatile policy")
    used, limit = int(facts.get("used_memory", 0)), int(facts.get("maxmemory", 0))
    if policy.startswith("allkeys") and limit:
        detail = f"Under {policy}, a full server drops any key, so memfence takes no new work."
        return Verdict("failed", detail, "Set maxmemory-policy to noeviction, or to a volatile policy.")
    if 0 < limit * _NEARLY_FULL < used:
        detail = f"Memory is {used / limit:.0%} full; at 100% writes are refused."
        return Verdict("warning", detail, "Raise maxmemory, or delete, prune or expire tasks.")
    return Verdict("ok", f"{policy}: nothing that the guarantees rest on is dropped to make room.")


def _persistence(primary: _Primary) -> Verdict:
    facts = primary.facts
    if "err" in (facts.get("aof_last_write_status"), facts.get("rdb_last_bgsave_status")):
        return Verdict("failed", "The last write to disk failed.", "Check the server's log and its free disk space.")
    logged, fsync = facts.get("aof_enabled") or facts.get("appendonly"), facts.get("appendfsync")
    if not logged:
        return _hidden("whether it keeps an append-only file", "appendonly is yes")
    if logged in ("0", "no"):
        detail = "No append-only file: a crash loses all since the last snapshot, so effects can run again."
        return Verdict("warning", detail, "Set appendonly yes and appendfsync always.")
    if not fsync:
        return _hidden("how often its append-only file is synced", "appendfsync is always")
    if fsync != "always":
        detail = f"With appendfsync {fsync}, a power cut loses the last acknowledged writes."
        return Verdict("warning", detail, "Set appendfsync always, or add a replica.")
    return Verdict("ok", "Every write is on disk before it is acknowledged.")


def _replication(primary: _Primary) -> Verdict:
    if primary.facts.get("role", "master") != "master":
        return Verdict("failed", "This server is a replica.", "Use the primary's URL, or redis+sentinel://.")
    survey, fixed = primary.replicas.survey(primary.node, store=False), primary.replicas.fixed
    if survey.limit and not fixed:
        detail = f"{survey.limit}, so writes go on unconfirmed, and a failover can lose the last ones."
        return Verdict("warning" if survey.online else "unknown", detail, "Ask whoever runs it what a failover keeps.")
    if survey.limit and not survey.online:
        return _hidden("its replicas", f"{fixed} could be promoted")
    online, wanted = survey.online, survey.needed if fixed is None else fixed
    standing = max(survey.needed, primary.topology.standing_replicas(primary.node) or 0)
    if online < wanted:
        detail = f"Replicas online: {online} of {wanted}, so writes are refused."
        return Verdict("failed", detail, "Bring the replicas back" + (", or lower replicas=." if fixed else "."))
    if standing > wanted:
        detail = (
            f"Replicas that could be promoted: {standing}; confirming each write: {wanted}. A failover can lose writes."
        )
        return Verdict("warning", detail, "Leave replicas= out." if online > wanted else "Bring the replicas back.")
    return Verdict("ok", f"Every replica ({online}) confirms each write." if online else "No replica has been seen.")


def _acl_remedy(prefix: str) -> str:
    return f"Give the user this ACL rule: {keys.acl_rule(prefix)}"


def _permissions(primary: _Primary) -> Verdict | None:
    if not primary.partition:
        return None
    key, remedy = primary.partition.scratch, _acl_remedy(primary.prefix)
    lines = [command.replace(" KEY", f" {key}") for command in COMMANDS]
    lines += [f"SET {keys.manifest(primary.prefix)} 1 NX GET", *(["WAIT 1 1"] if primary.replicas.fixed else [])]
    try:
        primary.topology.dialer.ask(primary.node, "EVAL", "return 1", 1, key)
    except ConfigError:
        return Verdict("failed", "The user may not run scripts on this prefix's keys.", remedy)
    if denied := primary.ask("EVAL", _DENIED, 1, key, *lines):
        names = ", ".join(dict.fromkeys(name.decode() for name in denied))
        return Verdict("failed", f"Denied on this prefix, or missing from the server: {names}.", remedy)
    if denied is None:
        return Verdict("unknown", "Scripts run, but the server does not reveal what else is allowed.", remedy)
    return Verdict("ok", "Every command that memfence sends is allowed on this prefix.")


def _writes(primary: _Primary) -> Verdict | None:
    if not primary.partition:
        return None
    try:  # the key does not exist, so XX stores nothing
        primary.topology.dialer.ask(primary.node, "SET", primary.partition.scratch, 1, "XX")
    except (Retry, ConfigError) as error:
        return Verdict("failed", f"{error.args[0].rstrip('.')}.", "Mend that; workers then resume by themselves.")
    return Verdict("ok", "The server takes writes.")


def _cluster(primary: _Primary) -> Verdict | None:
    if primary.in_unexpected_cluster:
        return Verdict("failed", "This server is part of a cluster.", "Use a redis+cluster:// URL.")
    if not primary.topology.sharded:
        return None
    setting = primary.facts.get("cluster-require-full-coverage")
    if not setting:
        return _hidden("what happens when a shard is down", "cluster-require-full-coverage is no")
    if setting == "yes":
        return Verdict("warning", "A shard that is down stops all the others.", "Set cluster-require-full-coverage no.")
    return Verdict("ok", "A shard that is down stalls only its own partitions.")


_CHECKS: dict[str, Callable[[_Primary], Verdict | None]] = {
    "version": _version,
    "eviction": _eviction,
    "persistence": _persistence,
    "replication": _replication,
    "permissions": _permissions,
    "writes": _writes,
    "cluster": _cluster,
}


def _placement(owners: list[Node | None], nodes: list[Node]) -> Verdict:
    if homeless := owners.count(None):
        detail = f"No node serves {homeless} of the {len(owners)} partitions."
        return Verdict("failed", detail, "Assign every slot: redis-cli --cluster fix.")
    if len(nodes) == 1:
        return Verdict("ok", f"All {len(owners)} partitions are on one server.")
    counts = Counter(owners)
    shares = [counts[node] for node in nodes]
    detail = f"Partitions on each primary: {', '.join(map(str, shares))}."
    if len(nodes) > len(owners):
        return Verdict("warning", detail, f"To use every shard, start a new prefix with partitions={4 * len(nodes)}.")
    if min(shares) < len(owners) // len(nodes) - 1 or not min(shares):
        return Verdict("warning", detail, "Give each primary one contiguous range of slots, of equal size.")
    return Verdict("ok", detail)


def _rehearsal(engine: Engine, partitions: tuple[Partition, ...]) -> Op[Verdict]:
    """A worker's calls, by a worker's route, on keys that do not exist."""
    try:
        groups = yield from offers.waiting_groups(partitions, engine.topology.sharded)
        keys = [each.scratch for each in groups[0]]
        yield Call(partitions[0].slot, ("XREAD", "BLOCK", 1, "STREAMS", *keys, *["0"] * len(keys)), patience=0.5)
        for partition in partitions:
            yield Call(partition.slot, ("EVAL", _TRIAL_SCRIPT, 1, partition.scratch), patience=0)
        if engine.replicas.fixed:
            yield Call(partitions[0].slot, ("WAIT", 0, 1), patience=0)
    except MemFenceError as error:
        remedy = "Workers need XREAD with BLOCK, scripts that call TIME and, with replicas=, WAIT, on every shard."
        return Verdict("failed", error.args[0], remedy)
    waits = "in one wait" if len(groups) == 1 else f"in {len(groups)} waits, since Redis has shards"
    return Verdict("ok", f"Scripts run, and workers can watch the queues {waits}.")


def _secret(store: Store) -> Verdict:
    """Unless the store is encrypted, its manifest records only that it has a secret, so a wrong one goes unnoticed."""
    try:
        store.require_secret()
    except ConfigError as error:
        return Verdict("failed", error.args[0], error.tip)
    if store.vault.encrypts and store.vault.hashing_key is None:
        detail = "The store is encrypted, and none of these secrets opens it."
        return Verdict("failed", detail, "Check MEMFENCE_SECRET and MEMFENCE_OLD_SECRETS.")
    if store.vault.encrypts:
        when = "is" if store.layout else "will from its first write be"
        return Verdict("ok", f"The store {when} sealed and encrypted, and this secret opens it.")
    if not store.sealer.key_id:
        return Verdict("ok", "None is set: plain seals catch accidents, but not forgery.")
    if store.sealed:
        return Verdict("ok", "The store is sealed, not encrypted; `memfence verify` tells if this is the right secret.")
    if store.layout is None:
        return Verdict("ok", "A secret is set, and will seal the store from its first write.")
    detail = "A secret is set, but the store was created without one: entries with plain seals are rejected."
    return Verdict("warning", detail, "Unset MEMFENCE_SECRET, or use the secret on a new prefix.")


def _archive(archive: Archive, partitions: tuple[Partition, ...]) -> Op[Verdict]:
    backlog = sum((yield from for_each(archiving.backlog, partitions)))
    held = f"{counted(backlog, 'expired task')} cannot go until {'it is' if backlog == 1 else 'they are'} archived."
    try:
        yield from on_files(archive.exports_of, "doctor")
    except MemFenceError as error:
        return Verdict("failed", f"{error.args[0]} {held}" if backlog else error.args[0], error.tip)
    if backlog:
        remedy = "Run `memfence sweep`, which logs what goes wrong. Workers need to write there too."
        return Verdict("warning", f"{archive.location} can be read. {held}", remedy)
    return Verdict("ok", f"{archive.location} can be read, and no task waits for it.")


def _partitions(client: Client) -> tuple[tuple[Partition, ...], Verdict | None]:
    """The store's partitions; or else those that a new one would get, and why its own cannot be read."""
    try:
        return engine_of(client).blocking.run(engine_of(client).store.open()).partitions, None
    except MemFenceError as error:
        topology = engine_of(client).topology
        found_cluster = topology.sharded and any(map(topology.known, range(SLOTS)))
        if not (topology.reached or found_cluster) or isinstance(error, LoginRefused):
            raise
        remedy = _acl_remedy(client.prefix) if "memfence doctor" in (error.tip or "") else error.tip
        return keys.Layout(client.prefix, DEFAULT_PARTITIONS).partitions, Verdict("failed", error.args[0], remedy)


def examine(client: Client) -> list[CheckResult]:
    """Raises if there is no server to examine: none answers, or it refuses the login."""
    engine, topology = engine_of(client), engine_of(client).topology
    partitions, unreadable = _partitions(client)
    try:
        nodes = topology.primaries()
    except Retry as error:
        raise error.final() from None
    owners = [topology.known(p.slot) if topology.sharded else nodes[0] for p in partitions]
    served = dict(zip(owners, partitions, strict=True))
    found: dict[tuple[str, Verdict], list[str]] = {}
    for node in nodes:
        where = topology.dialer.describe(node)
        try:
            primary = _Primary(topology, node, client.prefix, served.get(node), engine.replicas)
            verdicts = {name: check(primary) for name, check in _CHECKS.items()}
        except Retry as error:
            verdicts = {"connection": Verdict("failed", error.final().args[0], "Bring it back, or promote a replica.")}
        for name, verdict in verdicts.items():
            if verdict:
                found.setdefault((name, verdict), []).append(where)
    order = ["connection", *_CHECKS]
    results = [CheckResult(name, verdict, places) for (name, verdict), places in found.items()]
    results.sort(key=lambda result: order.index(result.check))
    if unreadable:
        return [*results, CheckResult("store", unreadable, [])]
    if archive := engine.store.archive:
        results.append(CheckResult("archive", engine.blocking.run(_archive(archive, partitions)), []))
    return [
        *results,
        CheckResult("workers", engine.blocking.run(_rehearsal(engine, partitions)), []),
        CheckResult("secret", _secret(engine.store), []),
        CheckResult("placement", _placement(owners, nodes), []),
    ]
