"""Checks the demo's model and folders before any process is started."""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

from memfence_redis._util.shipped import shipped
from memfence_redis.errors import ConfigError, InvalidInput

from .. import documents


def use_model(llm_url: str | None, model: str | None) -> None:
    if bool(llm_url) != bool(model):
        raise InvalidInput("--llm-url and --model go together.", "Pass both, or neither for a quoted answer.")
    if not llm_url:
        return
    if not llm_url.startswith(("http://", "https://")):
        raise InvalidInput("--llm-url is not an HTTP address.", "Write it like http://127.0.0.1:8080/v1.")
    if not find_spec("openai"):
        raise ConfigError("The openai package is not installed.", "Install memfence's `llm` extra.")
    os.environ["MEMFENCE_LLM_URL"] = llm_url  # for the workers


def documents_folder(given: Path | None) -> Path:
    """By default, memfence's own manual."""
    folder = given or shipped("docs")
    if not any(map(documents.read_passages, documents.list_files(folder.expanduser()))):
        suffixes = ", ".join(sorted(filter(None, documents.SUFFIXES)))
        raise InvalidInput(f"{folder} holds no text to search.", f"Name a folder with files that end in {suffixes}.")
    return folder.expanduser().resolve()


def writable_folder(folder: Path) -> Path:
    folder = folder.expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InvalidInput(f"Cannot write to {folder}: {error.strerror}.", "Name another folder with --out.") from None
    return folder
