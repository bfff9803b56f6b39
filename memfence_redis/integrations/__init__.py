"""Adapters for other frameworks. Each needs its extra, and uses only the public API."""
