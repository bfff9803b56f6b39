"""The topologies that faults are tried on."""
