"""The checks of the groups' limits pass on the real scripts, and fail without their guards."""

import asyncio

import pytest
from test_load_mutations import mutate

from memfence_redis import AsyncMemFence, Worker
from memfence_redis._load import pipeline, tenants
from memfence_redis._load.evidence import Evidence
from memfence_redis._load.journal import Journal
from memfence_redis._load.plan import Plan
from memfence_redis._load.scenarios import Actor


@pytest.mark.parametrize(
    ("check", "guard"),
    [
        (None, None),
        ("group-concurrency", " - redis.call('ZCARD', K.permits)"),
        ("shared-concurrency", "free >= place and "),
        ("group-rate", "later('SET', K.pace, "),
    ],
)
async def test_a_group_that_passes_its_limit_is_caught(client, lua, tmp_path, monkeypatch, check, guard):
    if check:
        mutate(lua, "worker/permit", guard, "select(1, " if check == "group-rate" else "")
    monkeypatch.setattr(tenants, "GROUPS", ["one"])
    if check == "shared-concurrency":
        monkeypatch.setattr(tenants, "GROUPS", [None])
    if check == "group-rate":
        monkeypatch.setattr(tenants, "RATE", 0.01)
    elif check:
        monkeypatch.setattr(tenants, "_HOLDS_FOR", 0.5)
    plan, evidence = Plan(lease=30), Evidence()
    with Journal(tmp_path, "a") as notes:
        async with AsyncMemFence.from_url(client.url, prefix=client.prefix) as fence:
            actor = Actor(fence, plan, notes, "a")
            async with Worker(pipeline.build(notes, 0), fence):
                await asyncio.gather(*(actor.play("tenants") for _ in range(8)))
    tenants.check_limits(tmp_path, plan.lease, evidence)
    assert evidence.checked["in-order"] == 24
    assert check in evidence.violations["in-order"] if check else not evidence.violations["in-order"]
