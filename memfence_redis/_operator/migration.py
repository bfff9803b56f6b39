"""Running the migration for a client."""

from .._base import Client, engine_of
from .._store.migration.passes import Migrated, Progress, migrate
from .._store.store import FORMAT

__all__ = ["FORMAT", "migrate_store"]


def migrate_store(fence: Client, progress: Progress, again: bool = False) -> Migrated:
    engine = engine_of(fence)
    return engine.blocking.run(migrate(engine.store, lambda slot: engine.topology.known(slot) or slot, progress, again))
