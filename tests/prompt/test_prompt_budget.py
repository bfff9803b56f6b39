from hypothesis import given, settings
from hypothesis import strategies as st

from memfence_redis.prompt import Prompt

texts = st.lists(st.text(min_size=1, max_size=80), max_size=12)


@settings(deadline=None)
@given(texts, texts, texts, st.integers(600, 1500), st.booleans())
def test_the_budget_holds_and_only_whole_items_go(memory, tools, said, budget, datamark):
    history = [{"role": "user", "content": text} for text in said]
    prompt = Prompt(user="q", memory=memory, tools=tools, history=history, budget=budget, datamark=datamark)

    parsed = Prompt.parse(prompt.text())
    kept = parsed.memory + parsed.tools + parsed.history
    assert len(prompt.text()) <= budget
    assert set(kept) <= {*memory, *tools, *said}
    assert parsed.dropped == prompt.dropped == len(memory + tools + said) - len(kept)


def test_an_exact_fit_drops_nothing():
    whole = Prompt(memory=["a", "b"]).text()
    assert Prompt(memory=["a", "b"], budget=len(whole)).text() == whole


def test_an_oversized_item_does_not_take_the_others_with_it():
    prompt = Prompt(memory=["x" * 5000, "small"], budget=600)
    assert Prompt.parse(prompt.text()).memory == ["small"]
    assert "left out to fit the size budget: 1" in prompt.messages()[1]["content"]


def test_tool_results_and_the_first_memory_are_kept_first():
    prompt = Prompt(
        memory=["first fact", "second fact"],
        tools=["tool fact"],
        budget=2,
        measure=lambda text: text.count(" fact\n") + text.endswith(" fact"),
    )
    parsed = Prompt.parse(prompt.text())
    assert (parsed.tools, parsed.memory) == (["tool fact"], ["first fact"])


def test_a_call_and_its_result_go_together():
    call = {"id": "c1", "function": {"name": "look", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "x" * 2000},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "seen"},
        {"role": "user", "content": "later"},
        {"role": "assistant", "content": "reply"},
    ]
    prompt = Prompt(user="now", history=history, budget=1000)
    assert Prompt.parse(prompt.text()).history == ["later", "reply"]
    assert (prompt.dropped, prompt.untrusted) == (3, False)
