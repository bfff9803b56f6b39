"""`memfence demo`: the example pipeline on worker processes, with or without faults. Start at runner.py."""
