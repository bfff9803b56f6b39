"""Guarded writes as one would build them on redis-py: a revision, a hash and a log, and nothing else."""

import hashlib
from collections.abc import Callable
from typing import Any

import orjson
import redis
import redis.asyncio

from .bench import Bench, Figures, expect, payload
from .contention import contend

_COMPARE_AND_APPEND = """
if tonumber(redis.call('HGET', KEYS[1], 'revision') or 0) ~= tonumber(ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1], 'revision', ARGV[1] + 1, 'digest', ARGV[2])
redis.call('XADD', KEYS[2], '*', 'digest', ARGV[2], 'body', ARGV[3])
return 1
"""


def _digest_and_body(revision: int) -> tuple[str, bytes]:
    body = orjson.dumps(payload(revision), option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(body).hexdigest(), body


def _watching_writer(url: str) -> Callable[[], object]:
    client = redis.Redis.from_url(url)

    def append(transaction: Any) -> None:
        revision = int(transaction.hget("head", "revision") or 0)
        digest, body = _digest_and_body(revision)
        transaction.multi()
        transaction.hset("head", mapping={"revision": revision + 1, "digest": digest})
        transaction.xadd("log", {"digest": digest, "body": body})

    return lambda: client.transaction(append, "head")


def commit(bench: Bench) -> Figures:
    write = _watching_writer(bench.url)
    return bench.repeat(lambda _: write(), bench.sized(3000))


def update(bench: Bench) -> Figures:
    return contend(bench, _watching_writer, lambda: bench.redis.xlen("log"))


async def writers(bench: Bench) -> Figures:
    async with redis.asyncio.Redis.from_url(bench.url) as client:
        sha = await client.script_load(_COMPARE_AND_APPEND)

        async def write(writer: int, revision: int) -> None:
            keys = f"head:{writer}", f"log:{writer}"
            expect(await client.evalsha(sha, 2, *keys, revision, *_digest_and_body(revision)), 1, "the script's reply")

        return await bench.side_by_side(write)
