import pytest
from harness import eventually, unwrapped

from memfence_redis import LeaseLost, LockBusy, NotOwner


def test_only_the_holder_commits(fence):
    with fence.lock("t", "plan", agent_id="planner") as first:
        assert first.commit(1).mem_rev == 1
        assert first.commit(2) == first.head
        with pytest.raises(LockBusy, match="locked by planner"):
            fence.commit(first.head, 3, agent_id="planner")
        with pytest.raises(LockBusy):
            fence.update("t", "plan", lambda old: 3, agent_id="planner", wait=0)
        with pytest.raises(LockBusy), fence.lock("t", "plan", agent_id="planner", wait=0.02):
            pass
        with fence.lock("t", "other", agent_id="planner", wait=0):
            pass

    with fence.lock("t", "plan", agent_id="planner", wait=0) as second:
        assert second.token > first.token and second.head.payload == 2
    with pytest.raises(LeaseLost):
        second.commit(3)
    with pytest.raises(NotOwner), fence.lock("t", "plan", agent_id="solver"):
        pass


def test_a_lapsed_holder_can_do_nothing_though_the_head_has_not_moved(fence):
    late = fence.lock("t", "plan", agent_id="planner", lease=0.2).__enter__()
    unwrapped(late)._holder.lease.release()  # as if its process were suspended

    with fence.lock("t", "plan", agent_id="planner") as successor:
        with pytest.raises(LeaseLost):
            late.commit("late")
        with pytest.raises(LeaseLost):
            late.effect(send, key="k")
        late.__exit__(None, None, None)
        assert successor.commit("in time").mem_rev == 1
    assert list(fence.effects()) == []


def send():
    raise AssertionError("a lapsed holder ran an effect")


def test_a_lock_is_renewed_for_as_long_as_it_is_held(client, one_backend):
    with client.lock("t", "plan", agent_id="planner", lease=1.5) as lock:
        started = one_backend.raw.time()[0]
        eventually(lambda: one_backend.raw.time()[0] > started + 2)
        assert lock.commit(1).mem_rev == 1


def test_deleting_the_task_ends_its_locks(fence):
    with fence.lock("t", "plan", agent_id="planner") as lock:
        fence.delete("t")
        with pytest.raises(LeaseLost):
            lock.commit(1)
    assert list(fence.tasks()) == []
