"""Storing and loading checkpoints."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)

from . import _transcripts
from ._codec import Codec
from ._drive import Rule
from ._log import Log, Record, Saved, reading
from ._places import Place
from ._transcript_types import _Transcript, _TranscriptEntry, _TranscriptRef, _TranscriptWrite, require_known_types
from ._writers import Base, ThreadWriter, is_for_a_run, root_writer


def put(
    codec: Codec,
    writer: ThreadWriter,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
) -> Rule[RunnableConfig]:
    writer.holds.check({writer.place.checkpoint_ns: checkpoint["id"]})
    parent_id, versions = get_checkpoint_id(config) or None, checkpoint["channel_versions"]
    record = {
        "parent": parent_id,
        "checkpoint": codec.dump({name: part for name, part in checkpoint.items() if name != "channel_values"}),
        "metadata": codec.dump(get_checkpoint_metadata(config, metadata)),
    }

    def draft(log: Log) -> Rule[Record]:
        base = writer.base
        if not base or (base.edition, base.id) != (log.edition, parent_id):
            parent = (yield from log.saved(parent_id)) if parent_id else None
            base = parent and _base(log, parent, codec.load(parent.record["checkpoint"]))
        values: Record = {}
        for name, value in checkpoint["channel_values"].items():
            home = base.homes.get(name) if base else None
            # new_versions alone will not do: it is empty for a copy, whose parent is not what it copied.
            same = base and name not in new_versions and name in versions and versions[name] == base.versions.get(name)
            if home and same:
                values[name] = home
            elif isinstance(value, _TranscriptWrite | _TranscriptRef):
                values[name] = yield from _transcripts.cell_for(codec, log, name, value, home)
            else:
                values[name] = codec.dump(value)
        return record | {"values": values}

    try:
        entry = yield from writer.append(checkpoint["id"], draft)
    except Exception as error:
        writer.holds.failed_save = error  # a tool may be waiting for this checkpoint
        raise
    writer.base = _base(Log(writer.place, entry), Saved(entry.mem_rev, entry.payload, []), checkpoint)
    writer.passed.add(parent_id)
    return writer.place.config(checkpoint["id"])


def _base(log: Log, saved: Saved, checkpoint: Checkpoint) -> Base:
    return Base(log.edition, saved.id, dict(checkpoint["channel_versions"]), saved.homes())


def put_writes(
    codec: Codec,
    writer: ThreadWriter,
    config: RunnableConfig,
    writes: Sequence[tuple[str, Any]],
    task_id: str,
    task_path: str,
) -> Rule[None]:
    if writes:
        checkpoint_id = config["configurable"]["checkpoint_id"]
        is_failure = any(isinstance(value, BaseException) for _, value in writes)  # which leaves the task to run again
        writer.holds.check({writer.place.checkpoint_ns: checkpoint_id}, None if is_failure else task_id)
        yield from writer.append(checkpoint_id, codec.batch(writes, task_id, task_path))


def begin(config: RunnableConfig) -> Rule[tuple[Log, ThreadWriter]]:
    """Opens the config's namespace for a run that may go on to write it."""
    place = Place.of(config)
    if root := root_writer(config, place):
        yield from root.claim()  # first, so that no other run can still change what the subgraph is about to read
    log = yield from Log.open(place)
    return log, ThreadWriter(place, log.head, root).begin(config)


def addressed(log: Log, config: RunnableConfig) -> Rule[Saved | None]:
    checkpoint_id = get_checkpoint_id(config) or log.latest
    return (yield from log.saved(checkpoint_id)) if checkpoint_id else None


def get_tuple(codec: Codec, config: RunnableConfig) -> Rule[CheckpointTuple | None]:
    def load() -> Rule[CheckpointTuple | None]:
        log, writer = yield from begin(config)
        saved = yield from addressed(log, config)
        if not saved or saved.hidden:
            return None
        (loaded,) = yield from as_tuples(codec, log, [saved])
        if is_for_a_run(config):
            _number_versions(loaded.checkpoint)
        writer.base = _base(log, saved, loaded.checkpoint)
        writer.slots[log.edition, saved.id] = yield from log.slots_taken(saved.id)
        return loaded

    return reading(load)


def _number_versions(checkpoint: Checkpoint) -> None:
    """Other savers' versions are text, which cannot be compared with this one's numbers. Only their order matters."""
    tables = [checkpoint["channel_versions"], *checkpoint["versions_seen"].values()]
    texts = {version for table in tables for version in table.values() if isinstance(version, str)}
    numbers = {text: number for number, text in enumerate(sorted({"", *texts}))}
    for table in tables:
        table.update({name: numbers[version] for name, version in table.items() if isinstance(version, str)})


def as_tuples(codec: Codec, log: Log, found: list[Saved]) -> Rule[list[CheckpointTuple]]:
    yield from log.records(rev for saved in found for rev in saved.homes().values())  # in one request
    tuples = []
    for saved in found:
        record, cells = saved.record, (yield from log.cells(saved.homes()))
        checkpoint = codec.load(record["checkpoint"])
        checkpoint["channel_values"] = {name: codec.load(cell) for name, cell in cells.items()}
        parent = log.place.config(record["parent"]) if record["parent"] else None
        metadata = codec.load(record["metadata"])
        tuples.append(CheckpointTuple(log.place.config(saved.id), checkpoint, metadata, parent, codec.pending(saved)))
    return tuples


def delta_history(
    codec: Codec, config: RunnableConfig, channels: Iterable[str]
) -> Rule[dict[str, DeltaChannelHistory]]:
    def load() -> Rule[dict[str, DeltaChannelHistory]]:
        log = yield from Log.open(Place.of(config))
        saved = yield from addressed(log, config)
        histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        waiting = set(histories)
        for ancestor in (yield from log.ancestors(saved, waiting)) if saved else ():
            for write in reversed(codec.pending(ancestor, waiting)):
                histories[write[1]]["writes"].append(write)
            seeds = {name: rev for name, rev in ancestor.homes().items() if name in waiting}
            for name, cell in (yield from log.cells(seeds)).items():
                histories[name]["seed"] = codec.load(cell)
            waiting -= seeds.keys()
        for history in histories.values():
            history["writes"].reverse()
        return histories

    return reading(load)


def transcript(codec: Codec, config: RunnableConfig, ref: _TranscriptRef) -> Rule[_Transcript]:
    require_known_types()

    def load() -> Rule[_Transcript]:
        log = yield from Log.open(Place.of(config))
        saved = yield from addressed(log, config)
        name, _, cell = yield from _transcripts.locate(log, ref, saved.homes() if saved else {})
        stored = (yield from _transcripts.messages(log, name, cell))[: ref.head]
        entries = [_TranscriptEntry(seq, id_, codec.load(value)) for seq, (id_, value) in enumerate(stored, 1)]
        # Each run is told to fork, which costs nothing here, so two branches never share a transcript's id.
        return _Transcript(ref.transcript_id, entries, has_later_entries=True)

    return reading(load)
