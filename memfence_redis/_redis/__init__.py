"""Drives operations, blocking or with asyncio.

redis-py opens the connections, so TLS, credentials and URLs are its business. Commands then bypass its command
layer, which is slower and would retry, decode and route by the user's settings rather than by ours.
"""
