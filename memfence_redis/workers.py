"""In a checkout, makes the top-level workers/ folder importable as `memfence_redis.workers`.

The wheel has that folder in place of this file.
"""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parent.parent / "workers")]
