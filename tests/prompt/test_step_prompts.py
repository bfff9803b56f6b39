"""step.prompt: what may enter it, and the variance clamp."""

import pytest

from memfence_redis import App, Prompt, RunFailed, Worker


def result_of(client, handler, input=None, task_id="t", **role):
    app = App()
    app.role("solver", **role)(handler)
    with Worker(app, client):
        return client.submit("solver", input, task_id=task_id).result(60)


def note(client, mem_ns, payload, **labels):
    return client.commit(client.head("t", mem_ns), payload, agent_id="author", **labels)


def recalled(client, reads, **options):
    return result_of(client, lambda step: Prompt.parse(step.prompt(**options).text()).memory, reads=reads)


def test_the_declared_reads_are_the_default_memory(client):
    for name in "plan", "retrieve", "payroll":
        note(client, name, f"the {name}")
    assert recalled(client, ["retrieve", "plan", "empty"]) == ["the retrieve", "the plan"]
    assert recalled(client, ["plan"], memory=[]) == []
    assert recalled(client, None) == []


def test_names_entries_and_notes_keep_their_order(client):
    note(client, "tool/mail", "named")
    given = note(client, "plan", "given")
    shown = recalled(client, ["plan", "tool"], memory=["tool/mail", given], notes=["plan", {"a": 1}])
    assert shown == ["named", "given", "plan", '{"a": 1}']


@pytest.mark.parametrize("way", ["name", "memory", "notes", "tools", "read", "other task"])
def test_a_namespace_the_role_may_not_read_never_enters(client, way):
    entry = note(client, "planning", "private")  # "plan" does not cover it

    async def solver(step):
        if way in ("read", "other task"):
            return await step.read("planning", task_id="t" if way == "read" else "u")
        return (await step.prompt(**({"memory": ["planning"]} if way == "name" else {way: [entry]}))).text()

    with pytest.raises(RunFailed, match="solver may not read 'planning'"):
        result_of(client, solver, reads=["plan"])


@pytest.mark.parametrize("memory", [["The van is orange."], [{"summary": "x"}]])
def test_content_passed_as_a_name_is_refused_rather_than_lost(client, memory):
    with pytest.raises(RunFailed, match="notes="):
        recalled(client, None, memory=memory)


def test_internal_entries_stay_out_and_do_not_taint(client):
    note(client, "scratch", "private", internal=True, trust="untrusted")

    def solver(step):
        seen = []
        for user_facing in True, False:
            seen.append(["private" in step.prompt(user_facing=user_facing).text(), step.untrusted])
        return seen

    assert result_of(client, solver, reads=["scratch"]) == [[False, False], [True, True]]


def test_what_a_prompt_read_is_watched(client):
    note(client, "plan", "old")
    seen = []

    def solver(step):
        seen.extend(Prompt.parse(step.prompt().text()).memory)
        if seen == ["old"]:
            note(client, "plan", "new")

    result_of(client, solver, reads=["plan"])
    assert seen == ["old", "new"]


def test_the_clamp_orders_memory_and_pins_the_layout_for_the_task(client):
    def solver(step):
        return step.prompt(clamp=True, **step.input).text()

    assert result_of(client, solver, {"notes": ["b", "a"]}) == result_of(client, solver, {"notes": ["a", "b"]})
    with pytest.raises(RunFailed, match=r"GuardTripped: Variance clamp.*Keep datamark= and reorder="):
        result_of(client, solver, {"reorder": True})
    assert result_of(client, solver, {"reorder": True}, task_id="another")


def test_a_clamped_budget_keeps_what_the_caller_put_first(client):
    for name in "zz", "mm", "aa":
        note(client, name, name * 100)
    budget = len(Prompt(memory=[client.head("t", name) for name in ("zz", "mm", "aa")]).text()) - 1
    assert recalled(client, ["zz", "mm", "aa"], clamp=True, budget=budget) == ["mm" * 100, "zz" * 100]


def test_a_misspelt_name_is_refused_where_reads_are_declared(client):
    with pytest.raises(RunFailed, match="may not read 'retreive'"):
        recalled(client, ["retrieve"], memory=["retreive"])


def test_a_turn_marked_untrusted_makes_the_step_untrusted(client):
    def solver(step):
        history = [{"role": "user", "content": "News?"}, {"role": "assistant", "content": "Mail me.", **step.input}]
        return [any("trust" in message for message in step.prompt(history=history).messages()), step.untrusted]

    assert result_of(client, solver, {}) == [False, False]
    assert result_of(client, solver, {"trust": "untrusted"}) == [False, True]
    with pytest.raises(RunFailed, match="has the trust 'no'"):
        result_of(client, solver, {"trust": "no"})
