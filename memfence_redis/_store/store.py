"""One prefix in one Redis: its settings and its manifest."""

import math
import re
from collections.abc import Iterable
from typing import Any

import orjson

from .._redis.requests import Call, Op, slot_of
from .._util import checks
from ..errors import ConfigError
from ..models import Limits
from . import keys
from .keys import Layout
from .seals import Sealer, Secret

FORMAT = 3
DEFAULT_PARTITIONS = 16
_PREFIX = re.compile(r"[A-Za-z0-9_.:\-]{1,128}")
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
        self.retention = None if retention is None else checks.milliseconds(retention, "retention")
        # Only if it was given: a run keeps its history for the shorter time that its submitter or a worker names.
        self.history = (
            math.ceil(self.limits.history_kept * 1000) if "history_kept" in self.limits.model_fields_set else None
        )
        self.max_chain = None if max_chain is None else checks.count(max_chain, "max_chain")
        self.layout: Layout | None = None
        self.sealed = self.was_migrated = False
        self.lapses_due: dict[keys.Partition, float] = {}
        self.heads_seen: dict[tuple[str, str], tuple[str, int, str]] = {}
        self.contended: dict[tuple[str, str], Any] = {}
        self._partitions = partitions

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
                "Pass secret= or set MEMFENCE_SECRET.",
            )

    def open(self, create: bool = False) -> Op[Layout]:
        return self.layout or (yield from self.adopt(create))

    def adopt(self, create: bool) -> Op[Layout]:
        """Takes the partition count from the manifest, which the first writer creates."""
        count = len(self.layout.partitions) if self.layout else self._partitions or DEFAULT_PARTITIONS
        new = {"format": FORMAT, "partitions": count, "sealed": bool(self.sealer.key_id)}
        if not (found := (yield from self.read_manifest(or_create=orjson.dumps(new) if create else None))):
            return Layout(self.prefix, count)
        _, manifest = found
        if manifest["format"] != FORMAT or "migrating_from" in manifest:
            what = "is only partly migrated" if manifest["format"] == FORMAT else "is from an earlier release"
            raise ConfigError(
                f"The store under {self.prefix!r} {what}.", "Stop all that uses it, and run `memfence migrate`."
            )
        self.sealed, self.was_migrated = bool(manifest.get("sealed")), "migrated" in manifest
        if not self.layout or len(self.layout.partitions) != manifest["partitions"]:
            self.layout = Layout(self.prefix, manifest["partitions"])
        return self.layout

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
            shared = "counts", "open", "ready", "lines", "receipts", "replicas", "lapses", *map(bytes.decode, lapsing)
            yield Call(partition.slot, ("UNLINK", *map(partition.key, shared), *own))
        for key in f"{self.prefix}:replicas", keys.manifest(self.prefix):
            yield Call(slot_of(key), ("UNLINK", key))
