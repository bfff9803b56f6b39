"""Finding an effect under a business key when its tool has had other names."""

import sys
from typing import Any

from .._redis.requests import Op
from .._store import records
from .._store.addresses import Address, business_address
from .._store.store import Store
from .scripts import EFFECT, FINISH_EFFECT, NOTE_COPY, FinishArgs
from .tools import Tool


def names_of(tool: Tool[..., Any]) -> tuple[str, ...]:
    return tool.name, *tool.was, *tool._spelled


def is_namesake(earlier: str | None, tool: Tool[..., Any]) -> bool:
    """Whether a step's earlier call was of another function of the same name, and not of this one before a move."""
    if not (earlier and tool._of) or earlier == tool._of or tool.was:
        return False
    (module, _, name), own = earlier.partition(":"), tool._of.partition(":")[2]
    there = getattr(sys.modules.get(module), name.partition(".")[0], None) if "<locals>" not in name else None
    return name.rpartition(">.")[2] != own.rpartition(">.")[2] or getattr(there, "__module__", None) == module


def spellings(store: Store, key: str, what: str) -> tuple[str, ...]:
    """The key, and for an enum's member also its str(), under which version 0.1 stored effects."""
    text, spelled = store.key(key, what), str(key)
    return (text,) if spelled == text else (text, spelled)


def locate(store: Store, tool: Tool[..., Any], key: str) -> Op[tuple[Address, ...]]:
    """Where to claim the effect; then where it is under the tool's present name, and under each of its others.

    A new one is claimed under the oldest name, since workers that still run the old code look nowhere else.
    """
    keys = spellings(store, key, "key")
    addresses = [business_address(store.prefix, name, spelling) for name in names_of(tool) for spelling in keys]
    for address in addresses if len(addresses) > 1 else ():
        found = (yield from EFFECT(store, address, {})).get("effect")
        if found and found["state"] != "failed":
            return address, *addresses
    return business_address(store.prefix, tool.was[0], keys[0]) if tool.was else addresses[0], *addresses


def copy(store: Store, original: Address, to: Address, tool: str) -> Op[records.Effect | None]:
    """Copies a done effect as it is now, erased or not. Returns the copy's record, if it made one."""
    noted = yield from NOTE_COPY(store, original, {"copy": to.key, "tool": tool})
    if noted["outcome"] != "noted" or "effect" not in noted:
        return None
    record = records.copy_of(noted["effect"], to.key, tool)
    args: FinishArgs = {"effect": record, "state": "done", "result": noted["result"], "standalone": True}
    args["untrusted"] = "untrusted" in record
    return record if (yield from FINISH_EFFECT(store, to, args))["outcome"] == "recorded" else None
