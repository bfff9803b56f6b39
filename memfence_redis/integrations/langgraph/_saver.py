"""LangGraph's saver interface. Each method only picks a rule and a way to run it."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from memfence_redis import AsyncMemFence, InvalidInput, MemFence

from . import _checkpoints, _whole_threads
from ._codec import Codec
from ._drive import Rule, arun, run
from ._listing import Listing
from ._self_test import require_guarded_writes
from ._transcript_types import _Transcript, _TranscriptRef
from ._writers import ThreadWriter


class MemFenceSaver(BaseCheckpointSaver[int]):
    """A LangGraph checkpointer. When two runs advance one thread at once, one of them raises StaleHead.

    Either client serves both `invoke` and `ainvoke`. The client stays yours to close.

    A run that starts between two writes of another, and writes first, takes over from the latest checkpoint, as after
    a crash. `update_state` counts as a run, and one from an old checkpoint_id forks the thread, as with any saver.
    A run raises if its thread is deleted or pruned meanwhile, and so does a removal if a run writes meanwhile.
    `delete_for_runs` reads every thread under the prefix. `list` gives checkpoints in the reverse of their storing.
    """

    def __init__(self, fence: MemFence | AsyncMemFence, *, serde: SerializerProtocol | None = None) -> None:
        require_guarded_writes()
        super().__init__(serde=serde)
        self._blocking, self._aio = MemFence.sharing(fence), AsyncMemFence.sharing(fence)
        if self._blocking._store.max_chain:
            raise InvalidInput("max_chain= would stop a thread for good.", "Give the saver a client without it.")

    @property
    def _codec(self) -> Codec:
        return Codec(self.serde)  # LangGraph copies a saver and swaps its serializer

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run(self._blocking, _checkpoints.get_tuple(self._codec, config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await arun(self._aio, _checkpoints.get_tuple(self._codec, config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        rest: Rule[Any] | None = Listing(self._codec, config, filter, before, limit).start()
        while rest:
            page, rest = run(self._blocking, rest)
            yield from page

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        rest: Rule[Any] | None = Listing(self._codec, config, filter, before, limit).start()
        while rest:
            page, rest = await arun(self._aio, rest)
            for item in page:
                yield item

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        writer = ThreadWriter.of(config)
        with writer.gate:
            return run(
                self._blocking, _checkpoints.put(self._codec, writer, config, checkpoint, metadata, new_versions)
            )

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        writer = ThreadWriter.of(config)
        async with writer.gates[asyncio.get_running_loop()]:
            return await arun(
                self._aio, _checkpoints.put(self._codec, writer, config, checkpoint, metadata, new_versions)
            )

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        writer = ThreadWriter.of(config)
        with writer.gate:
            run(self._blocking, _checkpoints.put_writes(self._codec, writer, config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        writer = ThreadWriter.of(config)
        async with writer.gates[asyncio.get_running_loop()]:
            await arun(self._aio, _checkpoints.put_writes(self._codec, writer, config, writes, task_id, task_path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return run(self._blocking, _checkpoints.delta_history(self._codec, config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await arun(self._aio, _checkpoints.delta_history(self._codec, config, channels))

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return run(self._blocking, _checkpoints.transcript(self._codec, config, ref))

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await arun(self._aio, _checkpoints.transcript(self._codec, config, ref))

    def delete_thread(self, thread_id: str) -> None:
        run(self._blocking, _whole_threads.delete_thread(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await arun(self._aio, _whole_threads.delete_thread(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        run(self._blocking, _whole_threads.delete_for_runs(self._codec, run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await arun(self._aio, _whole_threads.delete_for_runs(self._codec, run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        run(self._blocking, _whole_threads.copy_thread(self._codec, source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await arun(self._aio, _whole_threads.copy_thread(self._codec, source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        run(self._blocking, _whole_threads.prune(self._codec, thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await arun(self._aio, _whole_threads.prune(self._codec, thread_ids, strategy))
