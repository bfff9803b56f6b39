"""Fenced memory, deduplicated effects and atomic steps for multi-agent workers, on Redis."""
