"""An entry's stored form, and the seal that ties it to its place in the chain.

    seal (32 bytes) | previous seal (32) | previous hash (32) | metadata (JSON) | newline | payload

The payload's own hash is not stored: it is recomputed on every read, and the seal covers it. In an encrypted store the
payload and the reason are encrypted, and the hash is keyed.
"""

import hmac
import time
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from inspect import ismemberdescriptor
from typing import Any, NamedTuple

import orjson

from ..errors import ConfigError, Damaged
from ..models import EMPTY_HASH, Entry, Parent, Trust
from . import canonical
from .vault import PLAIN, Vault, framed

NO_SEAL = bytes(32)
Secret = str | bytes | Sequence[str | bytes]
_ENTRY_FIELDS = set(Entry.model_fields)
_set = object.__setattr__


def digest_of(*parts: object) -> str:
    return sha256(framed(*map(str.encode, map(str, parts)))).hexdigest()


def dedupe_key(task_id: str, step_id: int, mem_hash: str) -> str:
    return sha256(f"{task_id}{step_id}{mem_hash}".encode()).hexdigest()


def timestamp(milliseconds: float | None = None) -> str:
    seconds, micros = divmod(time.time_ns() // 1000 if milliseconds is None else round(milliseconds * 1000), 10**6)
    return f"{_second(seconds)}.{micros:06}+00:00"


@lru_cache(64)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


class Stored(NamedTuple):
    """An entry's parts, before anything vouches for them."""

    seal: bytes
    prev_seal: bytes
    prev_hash: bytes
    metadata: bytes
    payload: bytes
    fields: dict[str, Any]
    mem_hash: bytes

    @property
    def mem_rev(self) -> Any:
        return self.fields.get("rev")

    @property
    def key_id(self) -> Any:
        return self.fields.get("key")

    @property
    def agent_id(self) -> Any:
        return self.fields.get("by")

    @property
    def items_from(self) -> Any:
        return self.fields.get("items_from")

    @property
    def parents(self) -> list[tuple[str, int, str, str]]:
        """Each one's namespace, revision, hash and seal."""
        return self.fields.get("parents") or []


class Labels(NamedTuple):
    """What is recorded of a write besides its payload."""

    agent_id: str
    trust: Trust | None = None
    internal: bool | None = None
    reason: str | None = None
    step_id: int | None = None
    timestamp: str | None = None
    start_hash: str | None = None  # the head's hash at the step's first attempt, from which its dedupe key is made
    append: bool = False
    replace: bool = False  # the writer means to replace a list's items


def metadata(
    labels: Labels, inherited: bool | str, head: Entry, parents: Sequence[Entry], dropped: Sequence[str]
) -> dict[str, Any]:
    """The stored form of the labels. What has its default value is left out.

    Without a label that says otherwise, it has the `inherited` trust, and is internal if its head or a parent is.
    """
    fields: dict[str, Any] = {"by": labels.agent_id, "at": labels.timestamp or timestamp()}
    # The head's labels stand for all a list's items, so only a whole write can lift one.
    found = labels.trust is None and inherited, labels.append and head._label
    if labels.trust == "untrusted" or any(found):
        fields["trust"] = "untrusted"
        if labels.trust != "untrusted":
            fields["source"] = next((label for label in found if isinstance(label, str)), "")
    internal = labels.internal
    if internal or (internal is None and (head.internal or (parents and any(p.internal for p in parents)))):
        fields["internal"] = True
    if labels.append:
        fields["items_from"] = head.items_from or head.mem_rev or 1
        if head.internal:
            fields["internal"] = True
    if labels.reason is not None:
        fields["reason"] = labels.reason
    if labels.step_id is not None:
        fields["step"] = labels.step_id
    if labels.start_hash and labels.start_hash != head.mem_hash:
        fields["from"] = labels.start_hash
    if dropped:
        fields["dropped"] = dropped
    if parents:
        fields["parents"] = [(p.mem_ns, p.mem_rev, p.mem_hash, p.seal) for p in parents]
    return fields


def seal_of(raw: bytes) -> str:
    return raw[:32].hex()


def previous_seal_of(raw: bytes) -> str:
    return raw[32:64].hex()


def split(raw: bytes, vault: Vault = PLAIN, task_id: str = "", mem_ns: str = "") -> Stored | None:
    end = raw.find(b"\n", 96)
    try:
        fields = orjson.loads(raw[96:end])
    except ValueError:
        return None
    if end < 0 or not isinstance(fields, dict):
        return None
    payload = raw[end + 1 :]
    if vault.encrypts and vault.knows(fields.get("key")):  # what cannot be decrypted will not match its seal
        box = vault.at(task_id, "entry", mem_ns, fields.get("rev"))
        payload = box.unlock(payload) or b""
        if isinstance(fields.get("reason"), str):
            fields["reason"] = (box.unlock_text(fields["reason"].encode()) or b"").decode()
    return Stored(raw[:32], raw[32:64], raw[64:96], raw[96:end], payload, fields, vault.hash(payload))


def _entry(
    task_id: str, mem_ns: str, fields: dict[str, Any], mem_hash: str, prev_hash: str, seal: str, payload: Any
) -> Entry:
    step_id = fields.get("step", fields["rev"])
    parents = fields.get("parents")
    values = {
        "task_id": task_id,
        "mem_ns": mem_ns,
        "agent_id": fields["by"],
        "step_id": step_id,
        "mem_rev": fields["rev"],
        "mem_hash": mem_hash,
        "dedupe_key": dedupe_key(task_id, step_id, fields.get("from", prev_hash)),
        "timestamp": fields["at"],
        "payload": payload,
        "prev_hash": prev_hash,
        "seal": seal,
        "parents": tuple(Parent(mem_ns=p[0], mem_rev=p[1], mem_hash=p[2], seal=p[3]) for p in parents)
        if parents
        else (),
        "reason": fields.get("reason"),
        "dropped": tuple(fields.get("dropped", ())),
        "trust": fields.get("trust", "trusted"),
        "internal": fields.get("internal", False),
        "items_from": fields.get("items_from"),
        "source": fields.get("source"),
    }
    return _from_slots(values) if _CAN_FILL_SLOTS else Entry.model_construct(**values)


def following(head: Entry, fields: dict[str, Any], mem_hash: str, seal: str, payload: Any) -> Entry:
    """The entry that this client has sealed onto `head`."""
    return _entry(head.task_id, head.mem_ns, fields, mem_hash, head.mem_hash, seal, payload)


def reopened(entry: Entry, data: bytes) -> Entry:
    """An entry that this client has sealed with that data, with a payload that nobody else has."""
    update = {"payload": canonical.decode(data)}
    return _from_slots(vars(entry) | update) if _CAN_FILL_SLOTS else entry.model_copy(update=update)


def _from_slots(values: dict[str, Any]) -> Entry:
    """What model_construct() sets, at a seventh of its cost, since this is on every read and write."""
    entry = Entry.__new__(Entry)
    _set(entry, "__dict__", values)
    _set(entry, "__pydantic_fields_set__", _ENTRY_FIELDS)
    _set(entry, "__pydantic_extra__", None)
    _set(entry, "__pydantic_private__", None)
    return entry


def _can_fill_slots() -> bool:
    """They are private to pydantic, so filling them must give just what it makes itself."""

    def state(entry: Entry) -> list[Any]:
        slots = [name for kind in Entry.__mro__ for name, member in vars(kind).items() if ismemberdescriptor(member)]
        return [vars(entry), *(getattr(entry, name, ...) for name in slots)]

    sample: dict[str, Any] = {name: name for name in Entry.model_fields}
    try:
        return state(_from_slots(sample)) == state(Entry.model_construct(**sample))
    except (AttributeError, TypeError):
        return False


_CAN_FILL_SLOTS = _can_fill_slots()


def empty_head(task_id: str, mem_ns: str) -> Entry:
    return _entry(task_id, mem_ns, {"rev": 0, "by": "", "at": ""}, EMPTY_HASH, EMPTY_HASH, "", None)


class Sealer:
    """Seals with the first secret, and accepts any of them. With none, seals are plain hashes."""

    def __init__(self, secret: Secret | None) -> None:
        secrets: Any = () if secret is None else secret if isinstance(secret, list | tuple) else [secret]
        if (secret is not None and not secrets) or not all(s and isinstance(s, str | bytes) for s in secrets):
            raise ConfigError("The secret is empty or not text.", "Pass text, bytes or a list of them, or None.")
        keys: list[bytes] = [s.encode(errors="surrogateescape") if isinstance(s, str) else s for s in secrets]
        self.secrets = {hmac.digest(key, b"key id", "sha256")[:4].hex(): key for key in keys}
        self.key_id, self.vault = next(iter(self.secrets), None), PLAIN

    def signature(self, key_id: Any, kind: bytes, *parts: bytes) -> str | None:
        """For what is not an entry."""
        return ((signed := self._sign(key_id, framed(kind, *parts))) and signed.hex()) or None

    def _sign(self, key_id: Any, message: bytes) -> bytes | None:
        """None where this client would not accept a seal under that key."""
        if self.secrets:
            key = self.secrets.get(key_id) if isinstance(key_id, str) else None
            return key and hmac.digest(key, message, "sha256")
        if key_id is not None:
            raise ConfigError(
                "This memory is sealed with a secret, and the client has none.",
                "Pass secret=, or for a command set MEMFENCE_SECRET.",
            )
        return sha256(message).digest()

    def accepts(self, key_id: Any) -> bool:
        return not self.secrets or (isinstance(key_id, str) and key_id in self.secrets)

    def seal(self, head: Entry, data: bytes, fields: dict[str, Any]) -> tuple[str, str, bytes]:
        """The hash, the seal and the stored form of the entry that follows `head`."""
        fields["rev"] = head.mem_rev + 1
        if self.key_id:
            fields["key"] = self.key_id
        mem_hash = self.vault.hash(data)
        if self.vault.encrypts:
            box = self.vault.at(head.task_id, "entry", head.mem_ns, fields["rev"])
            data = box.lock(data)
            if "reason" in fields:
                fields = fields | {"reason": box.lock_as_text(fields["reason"].encode()).decode()}
        described = orjson.dumps(fields)
        link = (bytes.fromhex(head.seal) or NO_SEAL) + bytes.fromhex(head.mem_hash)
        seal = self._sign(self.key_id, _message(head.task_id, head.mem_ns, link, mem_hash, described))
        assert seal
        return mem_hash.hex(), seal.hex(), b"".join((seal, link, described, b"\n", data))

    def is_sealed(self, task_id: str, mem_ns: str, stored: Stored) -> bool:
        message = _message(task_id, mem_ns, stored.prev_seal + stored.prev_hash, stored.mem_hash, stored.metadata)
        return hmac.compare_digest(self._sign(stored.fields.get("key"), message) or b"", stored.seal)

    def verified(self, task_id: str, mem_ns: str, mem_rev: int, raw: bytes | None) -> Stored:
        stored = split(raw, self.vault, task_id, mem_ns) if raw else None
        if stored and stored.fields.get("rev") == mem_rev and self.is_sealed(task_id, mem_ns, stored):
            return stored
        where = f"Revision {mem_rev} of {mem_ns!r} in task {task_id!r}"
        if stored and not self.accepts(stored.fields.get("key")):
            raise Damaged(
                f"{where} is not sealed with any of this client's secrets.",
                "After a rotation, pass secret=[new, old]. Otherwise the entry is forged: run `memfence verify`.",
            )
        raise Damaged(f"{where} {'does not match its seal' if raw else 'is missing'}.")

    def open(self, task_id: str, mem_ns: str, mem_rev: int, raw: bytes | None) -> Entry:
        stored = self.verified(task_id, mem_ns, mem_rev, raw)
        try:
            hashes = stored.mem_hash.hex(), stored.prev_hash.hex(), stored.seal.hex()
            return _entry(task_id, mem_ns, stored.fields, *hashes, canonical.decode(stored.payload))
        except (ValueError, LookupError, TypeError):  # anyone can make a plain seal, over anything
            raise _unsealed(task_id, mem_ns, mem_rev) from None

    def payload(self, task_id: str, mem_ns: str, mem_rev: int, raw: bytes | None) -> Any:
        try:
            return canonical.decode(self.verified(task_id, mem_ns, mem_rev, raw).payload)
        except ValueError:
            raise _unsealed(task_id, mem_ns, mem_rev) from None

    def floor(self, task_id: str, mem_ns: str, first: int, seal: str) -> bytes:
        """The note that pruning leaves: which entry is now the oldest. Sealed, or anyone could cut history."""
        return self._floor(task_id, mem_ns, first, seal, self.key_id)

    def _floor(self, task_id: str, mem_ns: str, first: int, seal: str, key_id: str | None) -> bytes:
        signature = self.signature(key_id, b"floor", task_id.encode(), mem_ns.encode(), b"%d" % first, seal.encode())
        return orjson.dumps([first, seal, key_id, signature or "?"])

    def open_floor(self, task_id: str, mem_ns: str, raw: bytes | None) -> tuple[int, str | None]:
        """The oldest revision kept, and its seal if older ones were pruned."""
        if raw is None:
            return 1, None
        try:
            first, seal, key_id, _ = orjson.loads(raw)
            if self.accepts(key_id) and hmac.compare_digest(raw, self._floor(task_id, mem_ns, first, seal, key_id)):
                return first, seal
        except (ValueError, TypeError, AttributeError):
            pass
        raise Damaged(f"The note of what was pruned from {mem_ns!r} in task {task_id!r} does not match its seal.")


def _unsealed(task_id: str, mem_ns: str, mem_rev: int) -> Damaged:
    return Damaged(f"Revision {mem_rev} of {mem_ns!r} in task {task_id!r} does not match its seal.")


def _message(task_id: str, mem_ns: str, link: bytes, mem_hash: bytes, metadata: bytes) -> bytes:
    """framed(b"entry", ...), spelled out because it is on every read and write."""
    task, name = task_id.encode(), mem_ns.encode()
    parts = len(task), task, len(name), name, link, mem_hash, len(metadata), metadata
    return b"5:entry%d:%b%d:%b64:%b32:%b%d:%b" % parts
