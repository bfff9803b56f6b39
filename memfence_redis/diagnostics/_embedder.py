"""A ready embedding function on onnxruntime. Its libraries are the `embed` extra, and load on first use."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import ConfigError, InvalidInput

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_LIBRARIES = ("numpy", "onnxruntime", "tokenizers", "huggingface_hub")
_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MODEL_TIP = f"Name a model on the Hugging Face hub, or a folder, that has {_TOKENIZER} and {_WEIGHTS[0]}."


class OnnxEmbedder:
    """Mean-pooled sentence embeddings from a hub model or a folder. Safe to share between threads.

    A text longer than `window` tokens is embedded in equal pieces and averaged, so none of it is ignored.
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL, *, window: int = 256, threads: int = 1) -> None:
        if not self.installed():
            raise ConfigError(
                "The ready embedder's libraries are not installed.",
                "Install memfence's `embed` extra, or pass an embedding function of your own.",
            )
        if window < 8 or threads < 1:
            raise InvalidInput(f"window={window}, threads={threads} is too small.", "The least are 8 and 1.")
        import onnxruntime  # type: ignore[import-untyped, unused-ignore]
        from tokenizers import Tokenizer

        weights, tokenizer = _files_of(model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        try:
            self._tokenizer = Tokenizer.from_file(str(tokenizer))
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # both libraries raise plain Exceptions
            raise ConfigError(f"Cannot load the model {model}: {error}.", _MODEL_TIP) from error
        self._tokenizer.no_truncation()  # the default model's file asks for a silent cut at 128 tokens
        self._tokenizer.no_padding()
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]
        self._window = window
        # What the tokenizer puts around a text ([CLS] and [SEP] for BERT) must go around every piece.
        framed, bare = self._tokenizer.encode("a").ids, self._ids("a")
        start = framed.index(bare[0])
        self._before, self._after = framed[:start], framed[start + len(bare) :]

    @staticmethod
    def installed() -> bool:
        """Whether the `embed` extra is there. Imports nothing."""
        return all(find_spec(library) for library in _LIBRARIES)

    def __call__(self, texts: Sequence[str]) -> list[list[float]]:
        if isinstance(texts, str):
            raise InvalidInput("The embedder takes a list of texts.", "Write embed([text])[0] for one text.")
        return [self._embed(text) for text in texts]

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(_SURROGATE.sub("\ufffd", text), add_special_tokens=False).ids)

    def _embed(self, text: str) -> list[float]:
        import numpy as np

        ids = np.array(self._ids(text), dtype=np.int64)
        room = self._window - len(self._before) - len(self._after)
        pieces = np.array_split(ids, max(1, -(-len(ids) // room)))
        total = sum(self._token_vectors([*self._before, *piece, *self._after]).sum(axis=0) for piece in pieces)
        vector: list[float] = (total / np.linalg.norm(total)).tolist()
        return vector

    def _token_vectors(self, ids: list[int]) -> Any:
        import numpy as np

        row = np.array([ids], dtype=np.int64)
        inputs = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        return self._session.run(None, {name: inputs[name] for name in self._inputs})[0][0]


def _files_of(model: str | os.PathLike[str]) -> tuple[Path, Path]:
    folder = Path(model).expanduser()
    if folder.is_dir():
        weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
        if weights is None or not (folder / _TOKENIZER).is_file():
            raise ConfigError(f"The folder {model} lacks the model or its tokenizer.", _MODEL_TIP)
        return weights, folder / _TOKENIZER
    if not isinstance(model, str) or not _HUB_NAME.fullmatch(model):
        raise ConfigError(f"There is no folder {model}.", _MODEL_TIP)
    return _from_hub(model, _WEIGHTS[0]), _from_hub(model, _TOKENIZER)


def _from_hub(model: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cache comes first: starting needs no network, and calibrated thresholds keep their model.
    if isinstance(cached := try_to_load_from_cache(model, file), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(model, file))
    except Exception as error:  # the hub's errors and its HTTP client's share no other base
        raise ConfigError(f"Cannot download {file} of {model} ({type(error).__name__}).", _MODEL_TIP) from error
