"""How users' values are stored: with a checksum, or in an encrypted store, under AES-GCM and bound to their place.

A **value**, such as an input or a result, has a field of its own. A **text**, such as an error, stands inside a record
that scripts copy and return, so it is hidden where it is written and revealed in whatever reply holds it.
"""

import hmac
import os
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from binascii import crc32
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any

import orjson

from ..errors import ConfigError, Damaged
from . import canonical

_NONCE, _KEY_ID = 12, 8
_HIDDEN = re.compile(rb"\$hidden:([\w=-]+)\$")


def framed(*parts: bytes) -> bytes:
    """Joins parts so that no two lists of parts give the same bytes."""
    return b"".join([b"%d:%b" % (len(part), part) for part in parts])


def with_checksum(data: bytes) -> bytes:
    return b"%08x%b" % (crc32(data), data)


class Box:
    """One place for values. This kind stores them as they are."""

    def lock(self, data: bytes, *, steady: bool = False) -> bytes:
        """With `steady`, equal data give equal bytes, which a script can then compare."""
        return data

    def unlock(self, stored: bytes) -> bytes | None:
        return stored

    def lock_as_text(self, data: bytes, *, steady: bool = False) -> bytes:
        return data

    def unlock_text(self, stored: bytes) -> bytes | None:
        return stored

    def wrap(self, data: bytes, *, steady: bool = False) -> bytes:
        """For a value outside the chain, which has no seal to show damage."""
        return with_checksum(data)

    def _unwrapped(self, stored: bytes) -> bytes | None:
        return data if stored[:8] == b"%08x" % crc32(data := stored[8:]) else None

    def data_of(self, stored: bytes | None, what: str) -> bytes:
        if not stored or (data := self._unwrapped(stored)) is None:
            raise Damaged(f"The stored {what} is missing or damaged.", "Restore it from a backup, or start again.")
        return data

    def unwrap(self, stored: bytes | None, what: str) -> Any:
        return canonical.decode(self.data_of(stored, what))

    def shown(self, stored: bytes | None) -> Any:
        """For a listing, which one value that cannot be read must not break."""
        try:
            return stored and self.unwrap(stored, "value")
        except Damaged:
            return "<damaged>"
        except ConfigError:
            return "<encrypted>"

    def shown_text(self, stored: bytes | None) -> str | None:
        try:
            return (self.unlock_text(stored) or b"<damaged>").decode(errors="replace") if stored else None
        except ConfigError:
            return "<encrypted>"


_PLAIN = Box()


class Vault:
    """A store's way with values. This kind is for one that is not encrypted."""

    encrypts = False
    hashing_key: bytes | None = None

    def at(self, owner: str, *place: object) -> Box:
        """`owner` is a task's id, or "" for the effects under business keys."""
        return _PLAIN

    def knows(self, key_id: object) -> bool:
        return True

    def hash(self, data: bytes) -> bytes:
        return sha256(data).digest()

    def keyed(self, digest: str) -> str:
        """For the digest of a user's value, against which anyone could otherwise try guesses."""
        return digest

    def hide(self, owner: str, text: str) -> str:
        return text

    def reveal(self, owner: str, reply: Any) -> Any:
        return reply


PLAIN = Vault()


class Encrypting(Vault):
    """It encrypts with the first of the `secrets`, which are given by their ids, and decrypts with any of them."""

    encrypts = True

    def __init__(self, secrets: Mapping[str, bytes], wrapped_keys: Mapping[str, str] | None = None) -> None:
        """`wrapped_keys` has the store's hashing key under each secret. Without it, the store is new."""
        self._secrets, self._cipher = secrets, lru_cache(4096)(self._new_cipher)
        self._key_id = next(iter(secrets), "")
        if wrapped_keys is None:
            self.hashing_key = hmac.digest(secrets[self._key_id], b"hashing key", "sha256")
        for key_id in secrets.keys() & (wrapped_keys or {}):
            self.hashing_key = self.at("", "hashing key").unlock_text((wrapped_keys or {})[key_id].encode())

    def wrapped_key(self) -> dict[str, str]:
        return {self._key_id: self.at("", "hashing key").lock_as_text(self._required_key()).decode()}

    def _required_key(self) -> bytes:
        if self.hashing_key is None:
            whose = "none of this client's secrets opens it" if self._secrets else "this client has no secret"
            raise ConfigError(
                f"The store is encrypted, and {whose}.", "Pass secret=, or for a command set MEMFENCE_SECRET."
            )
        return self.hashing_key

    def _new_cipher(self, key_id: str, owner: str) -> Any:
        """Each task has a key of its own, so that none comes near the most values that random nonces allow."""
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError:
            raise ConfigError("Encryption needs the encrypt extra.", "Install memfence-redis[encrypt].") from None
        if key_id not in self._secrets:
            self._required_key()
            raise ConfigError(
                "A value is encrypted with a secret that this client lacks.",
                "After a rotation, pass secret=[new, old], or set MEMFENCE_OLD_SECRETS.",
            )
        return AESGCM(hmac.digest(self._secrets[key_id], b"values of " + owner.encode(), "sha256"))

    def at(self, owner: str, *place: object) -> Box:
        return _Locked(
            self, owner, framed(*((part if isinstance(part, str) else str(part)).encode() for part in place))
        )

    def encrypt(self, owner: str, place: bytes, data: bytes, steady: bool) -> bytes:
        key = self._required_key()
        nonce = (
            hmac.digest(key, framed(owner.encode(), place, data), "sha256")[:_NONCE] if steady else os.urandom(_NONCE)
        )
        return b"".join((self._key_id.encode(), nonce, self._cipher(self._key_id, owner).encrypt(nonce, data, place)))

    def decrypt(self, owner: str, place: bytes, stored: bytes) -> bytes | None:
        if not re.fullmatch(rb"[0-9a-f]{8}", key_id := stored[:_KEY_ID]):
            return None
        cipher = self._cipher(key_id.decode(), owner)
        from cryptography.exceptions import InvalidTag

        try:
            return cipher.decrypt(stored[_KEY_ID : _KEY_ID + _NONCE], stored[_KEY_ID + _NONCE :], place)  # type: ignore[no-any-return]
        except (InvalidTag, ValueError):
            return None

    def knows(self, key_id: object) -> bool:
        return isinstance(key_id, str) and key_id in self._secrets

    def hash(self, data: bytes) -> bytes:
        return hmac.digest(self._required_key(), data, "sha256")

    def keyed(self, digest: str) -> str:
        return self.hash(digest.encode()).hex()[: len(digest)]

    def hide(self, owner: str, text: str) -> str:
        data = orjson.dumps(text.encode(errors="backslashreplace").decode())[1:-1]  # as it will stand in its record
        return f"$hidden:{self.at(owner, 'text').lock_as_text(data, steady=True).decode()}$"

    def reveal(self, owner: str, reply: Any) -> Any:
        def revealed(match: re.Match[bytes]) -> bytes:
            try:
                return found if (found := self.at(owner, "text").unlock_text(match[1])) is not None else match[0]
            except ConfigError:
                return b"<encrypted>"

        if isinstance(reply, list):
            return [self.reveal(owner, part) for part in reply]
        return _HIDDEN.sub(revealed, reply) if isinstance(reply, bytes) else reply


class _Locked(Box):
    def __init__(self, vault: Encrypting, owner: str, place: bytes) -> None:
        self._vault, self._owner, self._place = vault, owner, place

    def lock(self, data: bytes, *, steady: bool = False) -> bytes:
        return self._vault.encrypt(self._owner, self._place, data, steady)

    def unlock(self, stored: bytes) -> bytes | None:
        return self._vault.decrypt(self._owner, self._place, stored)

    def lock_as_text(self, data: bytes, *, steady: bool = False) -> bytes:
        return urlsafe_b64encode(self.lock(data, steady=steady))

    def unlock_text(self, stored: bytes) -> bytes | None:
        try:
            locked = urlsafe_b64decode(stored)
        except ValueError:
            return None
        return self.unlock(locked)

    wrap, _unwrapped = lock_as_text, unlock_text
