"""Servers that memfence starts itself: the embedded one, and the topologies that faults are tried on.

Import the module you need. This one stays empty, so that nobody pays for a server they do not start.
"""
