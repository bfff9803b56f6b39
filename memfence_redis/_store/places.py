"""The place to which each kind of value is bound in an encrypted store."""

from . import records
from .addresses import Address
from .vault import Box, Vault


def inputs(vault: Vault, task_id: str, run_id: str) -> Box:
    """A step gets its id only as its input is stored, so all of a run's share a place. So do its results."""
    return vault.at(task_id, "input", run_id)


def results(vault: Vault, task_id: str, run_id: str) -> Box:
    return vault.at(task_id, "result", run_id)


def events(vault: Vault, task_id: str, run_id: str) -> Box:
    return vault.at(task_id, "event", run_id)


def memo(vault: Vault, task_id: str, step_id: int, name: str) -> Box:
    return vault.at(task_id, "memo", step_id, name)


def traceback(vault: Vault, task_id: str, step_id: int) -> Box:
    return vault.at(task_id, "traceback", step_id)


def signals(vault: Vault, task_id: str, name: str) -> Box:
    return vault.at(task_id, "signal", name)


def of_effect(vault: Vault, effect: records.Effect, part: str) -> Box:
    """Its "arguments" or its "result". A business key stands for its effect under any prefix and any tool's name."""
    if not vault.encrypts:
        return vault.at("")
    address = Address.parse(effect["address"])
    return vault.at(address.task_id or "", part, effect.get("key") or effect.get("twin") or address.key)
