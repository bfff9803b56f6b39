"""Calls a Lua script with named, typed arguments, and reads its reply."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar, get_args

import orjson

from .._redis.requests import BatchMember, Call, Op
from .._util.process import cached_property
from ..errors import ConfigError, OutcomeUnknown
from . import contracts, receipts
from .addresses import Address
from .contracts import Contract
from .keys import OWNED_KEYS, Partition
from .store import Store

Args = TypeVar("Args", bound=Mapping[str, object])
Reply = TypeVar("Reply", bound=Mapping[str, object])
_ABANDONED, _EVICTING = b'{"outcome":"abandoned"}', b'{"outcome":"evicting"}'


class Script(Generic[Args, Reply]):
    """A script, with the types of its arguments and its reply. Before its first call they are checked against
    the contract that the script opens with.

    confirm: whether it waits for the replicas. It need not where a lost write is simply made again.
    at_any_rate: it is sent even if one of them is missing.
    """

    def __init__(
        self, name: str, args: type[Args], reply: type[Reply], *, confirm: bool = True, at_any_rate: bool = False
    ) -> None:
        self.name, self.args_type, self.reply_type, self._confirm = name, args, reply, confirm
        self._at_any_rate = at_any_rate

    @cached_property
    def contract(self) -> Contract:
        contract = contracts.load(self.name)
        if differences := _differences(contract, self.args_type, self.reply_type):
            raise TypeError(f"lua/{self.name}.lua and its caller disagree about: {', '.join(sorted(differences))}")
        return contract

    @cached_property
    def writes(self) -> bool:
        return "receipt" in self.contract.keys

    @cached_property
    def _blobs(self) -> tuple[str, ...]:
        return tuple(blob.rstrip("?.") for blob in self.contract.blobs)

    def __call__(
        self,
        store: Store,
        target: str | Address,
        args: Args,
        *,
        partition: Partition | None = None,
        patience: float | None = None,
        confirm_read: bool = False,
        waits_for_room: bool = True,
    ) -> Op[Reply]:
        """Runs it on a task, on an effect, or on a role's permits: in that one's partition, unless told another."""
        if partition is None:
            layout = store.layout or (yield from store.adopt(create=self.writes))
            partition = layout.partition_of(target if isinstance(target, str) else target.task_id or target.key)
        make_call = partial(self.call, partition, target, args)
        answer = yield from self._send(partition, make_call, patience, confirm_read, waits_for_room)
        if store.sealer.vault.encrypts:
            answer = store.vault.reveal(target if isinstance(target, str) else target.task_id or "", answer)
        return self.read(answer)

    def _send(
        self,
        partition: Partition,
        make_call: Callable[[str | None], Call],
        patience: float | None = None,
        confirm_read: bool = False,
        waits_for_room: bool = True,
    ) -> Op[list[Any]]:
        receipt = receipts.borrow() if self.writes else None
        try:
            call = make_call(receipt)
            call.patience, call.waits_for_room = patience, waits_for_room
            if confirm_read or (receipt and self._confirm):
                call.confirm_key, call.at_any_rate = partition.confirmation, self._at_any_rate
            answer: list[Any] = yield call
            if answer[0] == _ABANDONED:
                receipt = None  # a copy of this process is using it too
                raise OutcomeUnknown("Redis holds another call's outcome in place of this one's.")
            if answer[0] == _EVICTING:
                raise ConfigError(
                    "Redis may evict any key when it is full, so it takes no new work from memfence.",
                    "Nothing was written. Set maxmemory-policy to noeviction, or to a volatile policy.",
                )
            return answer
        finally:
            if receipt:
                receipts.give_back(receipt)

    def call(self, partition: Partition, target: str | Address, args: Args, receipt: str | None) -> Call:
        contract, (stems, shared) = self.contract, _key_names(self, partition)
        fields, blobs = self._split(args)
        task_id = fields["task"] = target if isinstance(target, str) else target.task_id or ""
        keys = [stem + task_id for stem in stems]
        if not isinstance(target, str):
            fields["key"] = target.key
            if not task_id:  # an effect under a business key has one hash of its own, in place of a task's four
                keys = [partition.effect(target.key)] * len(stems)
        keys += shared
        if receipt:
            keys.append(partition.receipts)
        if contract.keys[-1] == "delivery":
            keys.append(partition.delivery(fields["run"]))
        if "beside" in fields:
            keys += map(partition.key, fields["beside"])
        if "roles" in fields:
            keys += map(partition.queue, fields["roles"])

        number = f"{receipt} {receipts.next_number()}" if receipt else 0
        command = (b"EVALSHA", contract.sha, len(keys), *keys, orjson.dumps(fields), number, *blobs)
        return Call(partition.slot, command, contract.source, self.writes)

    def _split(self, args: Args) -> tuple[dict[str, Any], list[bytes]]:
        """What goes as JSON, and the blobs."""
        fields: dict[str, Any] = without_unset(args)  # type: ignore[arg-type]
        blobs = [fields.pop(name, b"") for name in self._blobs]
        if blobs and type(blobs[-1]) is list:
            blobs += blobs.pop()
        return fields, blobs

    def read(self, answer: list[Any]) -> Reply:
        """An answer is a JSON object, then a name and a value for each part that must not pass through Lua's JSON."""
        reply = orjson.loads(answer[0])
        if len(answer) > 1:
            reply.update(zip(map(bytes.decode, answer[1::2]), answer[2::2], strict=True))
        return reply  # type: ignore[no-any-return]


class BatchedScript(Script[Args, Reply]):
    """A script that makes its transition for several tasks of a partition in one call. See lua/lib/batch.lua."""

    def batched(self, store: Store, task_id: str, args: Args, partition: Partition) -> Op[Reply]:
        """Shares its call with those who ask at the same moment. One that gets no answer from it goes again alone."""
        answer = yield BatchMember((self, partition), (task_id, args), partial(self._send_all, partition))
        return self.read([answer]) if answer else (yield from self(store, task_id, args, partition=partition))

    def _send_all(self, partition: Partition, members: list[tuple[str, Args]]) -> Op[list[Any]]:
        return self._send(partition, partial(self._call_for, partition, members))

    def call(self, partition: Partition, target: str | Address, args: Args, receipt: str | None) -> Call:
        assert isinstance(target, str)
        return self._call_for(partition, [(target, args)], receipt)

    def _call_for(self, partition: Partition, members: list[tuple[str, Args]], receipt: str | None) -> Call:
        assert receipt
        stems, shared = _key_names(self, partition)
        keys = [stem + task_id for task_id, _ in members for stem in stems]
        keys[len(stems) : len(stems)] = *shared, partition.receipts
        all_fields, all_blobs, roles = [], list[bytes](), set()
        for task_id, args in members:
            fields, blobs = self._split(args)
            fields["task"], fields["blobs"] = task_id, len(all_blobs)
            all_fields.append(fields)
            all_blobs += blobs
            roles.update(fields["roles"])
        keys += map(partition.queue, roles)
        encoded = orjson.dumps({"members": all_fields, "roles": list(roles)})
        number = f"{receipt} {receipts.next_number()}"
        command = (b"EVALSHA", self.contract.sha, len(keys), *keys, encoded, number, *all_blobs)
        return Call(partition.slot, command, self.contract.source, True)

    def read(self, answer: list[Any]) -> Reply:
        return super().read(answer[0])


def without_unset(fields: Args) -> Args:
    """A copy without what is None or False, since JSON's null is true in Lua."""
    return {name: value for name, value in fields.items() if value is not None and value is not False}  # type: ignore[return-value]


@lru_cache(4096)
def _key_names(script: Script[Any, Any], partition: Partition) -> tuple[list[str], list[str]]:
    """The starts of the names that end in the target's id, and the partition's own names."""
    keys = script.contract.keys
    return (
        [partition.task_key(name, "") for name in keys if name in OWNED_KEYS],
        [partition.key(name) for name in keys if name not in OWNED_KEYS and name not in ("receipt", "delivery")],
    )


def _differences(contract: Contract, args: Any, reply: Any) -> set[str]:
    typed = {name + ("" if name in args.__required_keys__ else "?") for name in args.__annotations__}
    return (
        (typed ^ {name.rstrip(".") for name in contract.args + contract.blobs})
        | (set(get_args(reply.__annotations__["outcome"])) ^ set(contract.outcomes))
        | (set(reply.__annotations__) ^ {"outcome", *contract.reply})
    )
