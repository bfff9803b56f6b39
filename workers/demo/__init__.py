"""`memfence demo`: the example pipeline on worker processes, with or without faults. Start at runner.py.

Unlike the examples, it uses memfence's private modules, so `memfence init` does not copy it.
"""
