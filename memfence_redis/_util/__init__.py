"""Helpers that know nothing of Redis or of steps."""
