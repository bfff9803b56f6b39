"""`python -m memfence_redis._store DIR` writes the assembled scripts out for a linter."""

import sys
from pathlib import Path

from . import contracts

if __name__ == "__main__":
    for name in contracts.names():
        file = Path(sys.argv[1], f"{name}.lua")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(contracts.load(name).source)
