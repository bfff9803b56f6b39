"""Inside a running step: what it reads, does, waits for and stages, and the journal that replays it."""
