"""The engines of `memfence load` and `check`."""
