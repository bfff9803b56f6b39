"""Finds the server programs that are new enough."""

from __future__ import annotations

import os
import re
import shutil
import subprocess

from ..errors import ConfigError

NAMES = ("valkey-server", "redis-server")
OLDEST = (7, 0)
HOW_TO_INSTALL = "Install one, for example with `apt install redis-server` or `brew install valkey`."


def version(binary: str) -> tuple[int, ...]:
    """The program's version, or () when it does not run or does not say."""
    try:
        banner = subprocess.run([binary, "--version"], capture_output=True, timeout=10, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ()
    found = re.search(rb"v=(\d+)\.(\d+)\.(\d+)", banner)
    return tuple(map(int, found.groups())) if found else ()


def find(*names: str) -> str | None:
    """The first usable program on PATH, trying each name in turn. By default, Valkey and then Redis."""
    for name in names or NAMES:
        for folder in filter(None, os.get_exec_path()):
            binary = shutil.which(name, path=folder)
            if binary and version(binary) >= OLDEST:
                return binary
    return None


def require(*names: str) -> str:
    if binary := find(*names):
        return binary
    raise ConfigError(f"No {' or '.join(names or NAMES)} of version 7.0 or later is on PATH.", HOW_TO_INSTALL)
