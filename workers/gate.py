"""The ΔS gate: withholds an answer whose evidence shares words with the question, but not its meaning."""

import asyncio
import functools
import threading
from collections.abc import Sequence

import structlog

from memfence_redis import ConfigError, GuardTripped, Step
from memfence_redis.diagnostics import OnnxEmbedder

from .search import Citation, extract_answer, plain_text

log = structlog.get_logger()

MODEL = "Xenova/all-MiniLM-L6-v2"
DOWNLOAD_PATIENCE = 2.0  # seconds; after that, steps go on unmeasured while the download continues

_loaded: list[OnnxEmbedder] = []
_starting = threading.Lock()


async def objection(step: Step, question: str, evidence: Sequence[Citation]) -> str | None:
    """Why not to answer from this evidence, with what to try. None if it passes or cannot be measured."""
    if not evidence or evidence[0]["language"] != "en" or not OnnxEmbedder.installed():
        return None  # the model knows only English
    await asyncio.to_thread(_load)
    if not _loaded:
        log.warning("ΔS was not measured: its model has not been downloaded", model=MODEL)
        return None
    # A long passage about many things is far from any one question, so its best sentences count too.
    texts = [text for cited in evidence[:3] for text in (plain_text(cited), *_quotes(question, cited))]
    try:
        await step.drift(question, texts, embed=_loaded[0], gate=True)
    except GuardTripped as stop:
        return str(stop)
    return None


def _quotes(question: str, cited: Citation) -> list[str]:
    return extract_answer(question, [cited]).split(" [1]")[:-1]


def _load() -> None:
    with _starting:  # steps that start together load it once
        _load_once()


@functools.cache
def _load_once() -> None:
    from huggingface_hub import try_to_load_from_cache

    def load() -> None:
        try:
            _loaded.append(OnnxEmbedder(MODEL))
        except ConfigError as error:
            log.info("embedder_unavailable", error=str(error))

    cached = all(isinstance(try_to_load_from_cache(MODEL, file), str) for file in ("onnx/model.onnx", "tokenizer.json"))
    loading = threading.Thread(target=load, daemon=True)
    loading.start()
    loading.join(None if cached else DOWNLOAD_PATIENCE)
