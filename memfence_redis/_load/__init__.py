"""`memfence load`: concurrent clients under faults, judged against the guarantees. Start at runner.py."""
