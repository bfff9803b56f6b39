"""`memfence migrate`: the only code that knows the shapes of formats 1 and 2.

The manifest is marked first, after which no client of any release will open the store. Each record is then known by
its shape, and rewritten only if it is still as it was read. So the migration keeps no notes of its own: it can be
killed and run again, or run twice at once. It goes over the store until it finds nothing to do, and removes the mark.
"""
