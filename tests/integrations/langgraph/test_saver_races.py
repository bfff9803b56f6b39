"""Two runs on one thread. A run is overtaken at a known point: the other one runs inside its load or its node."""

import asyncio
import contextlib
import contextvars
import pickle
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("langgraph")

from harness import eventually, unwrapped
from langchain_core.runnables import ensure_config
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from saver_graphs import DURABILITIES, STATES, ainvoke, ask, calling, chain, invoke, note, reply, stored, texts, thread

from memfence_redis import StaleHead
from memfence_redis.integrations.langgraph import MemFenceSaver


def elsewhere(work):
    """Runs it as another worker would: on its own thread, inheriting no config."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.Context().run, work).result()


class Overtaken(MemFenceSaver):
    """Lets a rival run, once, just after the next load."""

    rival = None

    def _let_rival_run(self, loaded):
        rival, self.rival = self.rival, None
        if rival:
            elsewhere(rival)
        return loaded

    def get_tuple(self, config):
        return self._let_rival_run(super().get_tuple(config))

    async def aget_tuple(self, config):
        return self._let_rival_run(await super().aget_tuple(config))


@pytest.fixture
def saver(client):
    return Overtaken(client)


def loses(saver, rival, run):
    """Also checks that the loser left nothing at all."""
    after_rival = []
    saver.rival = lambda: (rival(), after_rival.extend(saver.list(None)))
    with pytest.raises(StaleHead, match=r"(?s)changed by another run.*aclosing"):
        run()
    assert list(saver.list(None)) == after_rival


@pytest.mark.parametrize("call", [invoke, ainvoke])
@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("state", STATES)
def test_the_loser_raises_and_leaves_nothing_on_a_new_thread_or_an_old_one(saver, state, durability, call):
    graph, expected = chain(saver, reply, state=state), []
    for winner in ("first", "second"):
        loses(
            saver,
            lambda: graph.invoke(note(winner), thread(), durability=durability),  # noqa: B023
            lambda: call(graph, note("loser"), thread(), durability=durability),
        )
        expected += [winner, f"re {winner}"]
        assert stored(graph) == expected
    assert texts(call(graph, note("loser"), thread(), durability=durability)) == [*expected, "loser", "re loser"]


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("name", ["t", uuid.UUID(int=7)], ids=["text", "uuid"])
@pytest.mark.parametrize("nested", [False, True])
def test_of_two_answers_to_one_interrupt_only_the_winners_counts(saver, durability, nested, name):
    graph = chain(saver, calling(chain(None, ask)) if nested else ask)
    graph.invoke(note("go"), thread(name))
    saver.rival = lambda: graph.invoke(Command(resume="yes"), thread(name), durability=durability)
    with pytest.raises(StaleHead):
        graph.invoke(Command(resume="no"), thread(name), durability=durability)
    assert "'no'" not in str([found.pending_writes for found in saver.list(thread(name))])
    assert stored(graph, thread(name)) == ["go", "sub answer yes" if nested else "answer yes"]


def test_a_loser_that_would_have_stopped_at_an_interrupt_raises_too(saver):
    graph = chain(saver, ask)
    loses(saver, lambda: graph.invoke(note("a"), thread()), lambda: graph.invoke(note("b"), thread()))


def test_update_state_and_time_travel_lose_to_a_run_that_overtakes_them(saver):
    graph = chain(saver, reply)
    graph.invoke(note("a"), thread())
    past = graph.get_state(thread()).parent_config
    loses(saver, lambda: graph.invoke(note("b"), thread()), lambda: graph.update_state(thread(), note("edit")))
    loses(saver, lambda: graph.invoke(note("c"), thread()), lambda: graph.invoke(None, past))
    assert stored(graph) == ["a", "re a", "b", "re b", "c", "re c"]


def test_looking_at_a_thread_disturbs_no_run_and_rescues_no_loser(saver):
    graph = chain(saver, reply)
    saver.rival = lambda: (graph.get_state(thread()), list(graph.get_state_history(thread())))
    graph.invoke(note("a"), thread())
    past = graph.get_state(thread()).config
    loses(
        saver,
        lambda: (graph.invoke(note("b"), thread()), graph.get_state(past), graph.get_state(thread())),
        lambda: graph.invoke(note("c"), thread()),
    )


@pytest.mark.parametrize("call", [invoke, ainvoke])
def test_a_run_that_was_taken_over_cannot_write_even_in_a_subgraph(saver, call):
    def stall(state):
        if texts(state)[-1] == "slow":
            elsewhere(lambda: graph.invoke(note("fast"), thread()))
        return reply(state)

    graph = chain(saver, calling(chain(True, stall)))
    with pytest.raises(StaleHead):
        call(graph, note("slow"), thread(), durability="sync")
    assert stored(graph) == ["slow", "fast", "sub re fast"]
    assert "re slow" not in str(list(saver.list(None)))


@pytest.mark.parametrize("state", STATES)
def test_a_taken_over_runs_pending_writes_stay_out_of_the_winners_state(saver, state):
    def stall(values):
        if texts(values)[-1] == "slow":
            eventually(lambda: "re slow" in str(saver.get_tuple(thread()).pending_writes))
            elsewhere(lambda: graph.invoke(note("fast"), thread()))

    builder = StateGraph(state).add_node(reply).add_node(stall).add_edge(START, "reply").add_edge(START, "stall")
    graph = builder.compile(saver)
    with pytest.raises(StaleHead):
        graph.invoke(note("slow"), thread(), durability="sync")
    assert stored(graph) == ["slow", "fast", "re fast"]


def test_with_sync_durability_the_losers_nodes_never_start(saver):
    started = []
    graph = chain(saver, lambda state: started.append(texts(state)[-1]))
    loses(
        saver, lambda: graph.invoke(note("a"), thread()), lambda: graph.invoke(note("b"), thread(), durability="sync")
    )
    assert started == ["a"]


def test_runs_that_queue_on_a_lock_all_succeed(saver, client):
    graph = chain(saver, reply)

    def work(text):
        with client.lock("t", "turn", agent_id="chat", wait=60):
            graph.invoke(note(text), thread())

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "abc"))
    assert sorted(stored(graph)) == ["a", "b", "c", "re a", "re b", "re c"]


def test_a_stale_subgraph_is_refused_by_the_top_graphs_head_alone(saver):
    def stall(state):
        elsewhere(lambda: graph.update_state(thread(), note("edit"), as_node="n0"))
        return reply(state)

    graph = chain(saver, calling(chain(True, stall)))
    with pytest.raises(StaleHead):
        graph.invoke(note("slow"), thread(), durability="sync")
    assert "re slow" not in str(list(saver.list(None)))


def test_writes_that_trail_a_finished_runs_last_checkpoint_fail_neither_it_nor_the_next_run(client):
    class Trailing(MemFenceSaver):
        finished = threading.Event()

        def put(self, config, checkpoint, metadata, new_versions):
            try:
                return super().put(config, checkpoint, metadata, new_versions)
            finally:
                if metadata["step"] == 1:
                    self.finished.set()

        def put_writes(self, config, writes, task_id, task_path=""):
            if "re a" in str(writes):
                assert self.finished.wait(30)
                elsewhere(lambda: graph.invoke(note("b"), thread()))
            super().put_writes(config, writes, task_id, task_path)

    graph = chain(Trailing(client), reply)
    graph.invoke(note("a"), thread())
    assert stored(graph) == ["a", "re a", "b", "re b"]
    assert [task.result for state in graph.get_state_history(thread()) for task in state.tasks].count(note("re a")) == 1


def test_a_run_does_not_bring_a_deleted_thread_back(saver, client):
    graph = chain(saver, lambda state: saver.delete_thread("t"))
    with pytest.raises(StaleHead, match="was deleted"):
        graph.invoke(note("a"), thread(), durability="sync")
    assert list(client.tasks()) == []


def test_no_success_is_lost_when_many_workers_really_race(fence):
    saver = MemFenceSaver(unwrapped(fence))
    graph = chain(saver, reply, calling(chain(None, reply)))
    start = threading.Barrier(3)

    def work(worker):
        won = []
        for round_ in range(3):
            try:
                start.wait(60)
                call = ainvoke if worker else invoke
                won.append(texts(call(graph, note(f"{worker}.{round_}"), thread(), durability=DURABILITIES[worker])))
            except (StaleHead, threading.BrokenBarrierError):
                pass
            except BaseException:
                start.abort()
                raise
        return won

    with ThreadPoolExecutor(3) as pool:
        results = [result for won in pool.map(work, range(3)) for result in won]
    final = stored(graph)
    assert len(results) >= 3
    assert all(final[: len(result)] == result for result in results)
    assert fence.verify("t").ok


async def test_of_tasks_on_one_loop_that_start_from_one_checkpoint_exactly_one_wins(client):
    loaded = asyncio.Barrier(8)

    class BatchMember(MemFenceSaver):
        async def aget_tuple(self, config):
            found = await super().aget_tuple(config)
            await loaded.wait()
            return found

    graph = chain(BatchMember(client), reply)
    outcomes = await asyncio.gather(*(graph.ainvoke(note(str(n)), thread()) for n in range(8)), return_exceptions=True)
    (winner,) = [outcome for outcome in outcomes if not isinstance(outcome, StaleHead)]
    assert stored(graph) == texts(winner)


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_stream_left_early_and_closed_is_no_rival(saver, durability):
    graph = chain(saver, reply, reply)

    async def talk():
        async with contextlib.aclosing(graph.astream(note("a"), thread(), durability=durability)) as events:
            async for _ in events:
                break
        return await graph.ainvoke(note("b"), thread(), durability=durability)

    assert texts(asyncio.run(talk()))[-3:] == ["b", "re b", "re re b"]


def test_reading_leaves_a_filled_in_config_as_it_was(saver):
    graph, config = chain(saver, reply), ensure_config(thread())
    graph.get_state(config)
    assert config == pickle.loads(pickle.dumps(config)) == ensure_config(thread())
    graph.invoke(note("a"), thread())
    graph.update_state(config, note("b"))
    assert texts(graph.invoke(note("c"), config)) == ["a", "re a", "b", "c", "re c"]
