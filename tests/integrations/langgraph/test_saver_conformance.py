import pytest

from memfence_redis import AsyncMemFence

conformance = pytest.importorskip("langgraph.checkpoint.conformance")

from memfence_redis.integrations.langgraph import MemFenceSaver  # noqa: E402


async def test_passes_the_conformance_suite_with_every_optional_capability(backend, prefix):
    async with AsyncMemFence.from_url(backend.url, prefix=prefix) as fence:

        @conformance.checkpointer_test(name="memfence")
        async def saver():
            yield MemFenceSaver(fence)
            async for task_id in fence.tasks():
                assert (await fence.verify(task_id)).problems == ()
                await fence.delete(task_id)

        report = await conformance.validate(saver)
    assert {"copy_thread", "delete_for_runs", "prune"} < report.results.keys()
    for name, result in report.results.items():
        assert (name, result.failures, result.passed) == (name, [], True)
        assert result.tests_passed
