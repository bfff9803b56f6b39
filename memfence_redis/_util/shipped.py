"""Finds the folders that ship with the package."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """A folder that is inside the package when installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
