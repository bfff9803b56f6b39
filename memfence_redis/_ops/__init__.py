"""Each operation, written once: a generator that yields requests and does no I/O. `_transport` drives them."""
