"""memfence and its peers, interleaved on a real server. See benchmarks/README.md."""
