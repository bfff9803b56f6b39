"""One prefix in one Redis: its settings and its manifest."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import orjson

from .._redis.requests import Call, Op, slot_of
from .._util import checks
from ..errors import ConfigError, MemFenceError
from ..models import Limits
from . import files, keys
from .files import Archive
from .keys import Layout
from .seals import Sealer, Secret
from .vault import Encrypting, Vault

FORMAT = 3
DEFAULT_PARTITIONS = 16
_PREFIX = re.compile(r"[A-Za-z0-9_.:\-]{1,128}")
# The write that comes first takes no memory, so that a full server takes the next.
_REPLACE = """
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PERSIST', KEYS[1]) redis.call('SET', KEYS[1], ARGV[2]) end
"""
_DEFAULT_LIMITS = Limits.model_construct()


class Store:
    def __init__(
        self,
        prefix: str,
        secret: Secret | None,
        partitions: int | None,
        retention: float | None,
        max_chain: int | None,
        limits: Limits | None,
        encrypt: bool = False,
        archive: Any = None,
    ) -> None:
        if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
            raise ConfigError(
                f"The prefix {checks.brief.repr(prefix)} cannot start a key.",
                "Use up to 128 ASCII letters, digits, '_', '.', ':' and '-'.",
            )
        if partitions is not None and checks.count(partitions, "partitions") > 1024:
            raise ConfigError(f"{partitions} partitions are too many.", "Choose 1 to 1,024.")
        self.prefix: str = checks.exact(prefix)
        self.sealer, self.limits = Sealer(secret), limits or _DEFAULT_LIMITS
        if encrypt and not self.sealer.key_id:
            raise ConfigError("encrypt=True needs a secret.", "Pass secret=, or for a command set MEMFENCE_SECRET.")
        if encrypt:
            self.sealer.vault = Encrypting(self.sealer.secrets)
        self.retention = None if retention is None else checks.milliseconds(retention, "retention")
        # Only if it was given: a run keeps its history for the shorter time that its submitter or a worker names.
        self.history = (
            math.ceil(self.limits.history_kept * 1000) if "history_kept" in self.limits.model_fields_set else None
        )
        self.max_chain = None if max_chain is None else checks.count(max_chain, "max_chain")
        self.given_archive = None if archive is None else files.archive_location(archive)
        self.archive: Archive | None = None  # the one that was given, or else the one that the store remembers
        self.archives: list[str] = []  # all that have been written to
        self.layout: Layout | None = None
        self.sealed = self.was_migrated = self.has_unarchived = False
        self.review_due = 0.0
        self.lapses_due: dict[keys.Partition, float] = {}
        self.heads_seen: dict[tuple[str, str], tuple[str, int, str]] = {}
        self.contended: dict[tuple[str, str], Any] = {}
        self._partitions = partitions

    @property
    def vault(self) -> Vault:
        """Known once the store has been opened."""
        return self.sealer.vault

    def task_id(self, value: Any) -> str:
        return checks.identifier(value, "task_id", self.limits.identifier)

    def namespace(self, value: Any, *, writing: bool = False) -> str:
        return checks.namespace(value, self.limits.identifier, writing=writing)

    def role(self, value: Any, what: str = "agent_id") -> str:
        return checks.name(value, what, self.limits.identifier)

    def key(self, value: Any, what: str = "key") -> str:
        return checks.identifier(value, what, self.limits.identifier)

    def require_secret(self) -> None:
        """One plain entry in a sealed store would read as a forgery, and block its namespace for good."""
        if self.sealed and not self.sealer.key_id:
            raise ConfigError(
                f"The store under {self.prefix!r} is sealed with a secret, and this client has none.",
                "Pass secret=, or for a command set MEMFENCE_SECRET.",
            )

    def open(self, create: bool = False) -> Op[Layout]:
        return self.layout or (yield from self.adopt(create))

    def prepare(self) -> Op[None]:
        """Before an entry is sealed: only the manifest says whether to encrypt it."""
        if self.sealer.key_id:
            yield from self.open(create=True)

    def adopt(self, create: bool) -> Op[Layout]:
        """Takes the partition count from the manifest, which the first writer creates."""
        count = len(self.layout.partitions) if self.layout else self._partitions or DEFAULT_PARTITIONS
        new: dict[str, Any] = {"format": FORMAT, "partitions": count, "sealed": bool(self.sealer.key_id)}
        if create and isinstance(self.vault, Encrypting) and self.vault.hashing_key:
            new["hashing_key"] = self.vault.wrapped_key()
        if not (found := (yield from self.read_manifest(or_create=orjson.dumps(new) if create else None))):
            return Layout(self.prefix, count)
        _, manifest = found
        if manifest["format"] != FORMAT or "migrating_from" in manifest:
            what = "is only partly migrated" if manifest["format"] == FORMAT else "is from an earlier release"
            raise ConfigError(
                f"The store under {self.prefix!r} {what}.", "Stop all that uses it, and run `memfence migrate`."
            )
        self.sealed, self.was_migrated = bool(manifest.get("sealed")), "migrated" in manifest
        yield from self._adopt_encryption(manifest.get("hashing_key"))
        is_same = self.layout and len(self.layout.partitions) == manifest["partitions"]
        layout = self.layout if self.layout and is_same else Layout(self.prefix, manifest["partitions"])
        yield from self._adopt_archive(manifest, layout)
        self.layout = layout
        return layout

    def _adopt_archive(self, manifest: dict[str, Any], layout: Layout) -> Op[None]:
        location, self.archives = self.given_archive or manifest.get("archive"), manifest.get("archives", [])
        self.archive = Archive(location, self.prefix) if location else None
        if self.archive and location != manifest.get("archive") and not (self.layout and "archive" in manifest):
            self.archive.create()
            for partition in layout.partitions:  # from here on, no script lets a task expire before it is archived
                yield Call(
                    partition.slot, ("ZADD", partition.key("archiving"), "+inf", ""), confirm_key=partition.confirmation
                )
            yield from self.amend(lambda old: old | {"archive": location})

    def note_archive_in_use(self, location: str) -> Op[None]:
        yield from self.amend(lambda old: old | {"archives": list(dict.fromkeys([*old.get("archives", ()), location]))})
        self.archives = [*self.archives, location]

    def archives_in_use(self) -> Op[list[Archive]]:
        """Where a task's exports may be. Another client may only just have begun to use one."""
        found = yield from self.read_manifest()
        return [Archive(location, self.prefix) for location in (found[1].get("archives", ()) if found else ())]

    def _adopt_encryption(self, wrapped_keys: dict[str, str] | None) -> Op[None]:
        if wrapped_keys is None and self.vault.encrypts:
            raise ConfigError(
                f"The store under {self.prefix!r} was created without encryption.",
                "Use a new prefix, and let a client with encrypt=True be the first to write there.",
            )
        if wrapped_keys is None:
            return
        vault = Encrypting(self.sealer.secrets, wrapped_keys)
        if (vault.hashing_key, True) != (self.vault.hashing_key, self.vault.encrypts):
            self.sealer.vault = vault
        if vault.hashing_key and self.sealer.key_id not in wrapped_keys:  # for the day when the old secret is dropped
            with contextlib.suppress(MemFenceError):  # a user who may only read leaves it to the next
                yield from self.amend(lambda old: old | {"hashing_key": vault.wrapped_key() | old["hashing_key"]})

    def amend(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Op[None]:
        """Changes the manifest, with a function that changes nothing the second time."""
        while (found := (yield from self.read_manifest())) and (new := change(found[1])) != found[1]:
            yield from self.replace_manifest(found[0], orjson.dumps(new))

    def replace_manifest(self, old: bytes, new: bytes) -> Op[None]:
        key = keys.manifest(self.prefix)
        yield Call(slot_of(key), ("EVAL", _REPLACE, 1, key, old, new))

    def read_manifest(self, or_create: bytes | None = None) -> Op[tuple[bytes, dict[str, Any]] | None]:
        """As it is stored, and parsed."""
        key = keys.manifest(self.prefix)
        raw = yield Call(slot_of(key), ("GET", key))
        if raw is None and or_create:
            raw = (yield Call(slot_of(key), ("SET", key, or_create, "NX", "GET"))) or or_create
        if raw is None:
            return None
        try:
            manifest = orjson.loads(raw)
            if checks.count(manifest["format"], "format") > FORMAT:
                raise ConfigError(
                    f"The store under {self.prefix!r} has format {manifest['format']}; this client knows {FORMAT}.",
                    "Upgrade memfence, or use another prefix.",
                )
            checks.count(manifest["partitions"], "partitions")
        except (ValueError, LookupError, TypeError):
            raise ConfigError(f"{key!r} is not a memfence manifest.", "Use another prefix.") from None
        return raw, manifest

    def remove(self, roles: Iterable[str], effect_keys: Iterable[str]) -> Op[None]:
        """Removes what a store keeps even with no tasks."""
        layout = yield from self.open()
        for key in effect_keys:
            home = layout.partition_of(key)
            yield Call(home.slot, ("UNLINK", home.effect(key)))
        for partition in layout.partitions:
            own = [partition.task_key(name, role) for role in roles for name in ("queue", *keys.ROLE_KEYS)]
            lapsing = yield Call(partition.slot, ("ZRANGE", partition.key("lapses"), 0, -1))
            shared = (
                "counts",
                "open",
                "ready",
                "lines",
                "receipts",
                "replicas",
                "archiving",
                "declared",
                "notices",
                "attention",
                "lapses",
                *map(bytes.decode, lapsing),
            )
            yield Call(partition.slot, ("UNLINK", *map(partition.key, shared), *own))
        for key in f"{self.prefix}:replicas", keys.manifest(self.prefix):
            yield Call(slot_of(key), ("UNLINK", key))
