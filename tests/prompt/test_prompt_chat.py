import json

import pytest

from memfence_redis.errors import InvalidInput
from memfence_redis.prompt import Prompt, ToolResult

OPENAI_HISTORY = [
    {"role": "user", "content": "Weather?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "sky", "arguments": '{"at": "Oslo"}'}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "Rain"},
    {"role": "assistant", "content": "It rains."},
]
ANTHROPIC_HISTORY = [
    {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c1", "name": "sky", "input": {"at": "Oslo"}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Rain"}]},
    {"role": "assistant", "content": "It rains."},
]
RESULTS = [ToolResult("Sun", "sky", "c2", {"at": "Rome"}), ToolResult({"wind": 3}, "air", "c3")]


def test_both_forms_of_history_mean_the_same():
    first, second = (Prompt(user="And now?", history=history) for history in (OPENAI_HISTORY, ANTHROPIC_HISTORY))
    assert (first.text(), first.messages(), first.anthropic()) == (
        second.text(),
        second.messages(),
        second.anthropic(),
    )
    assert first.untrusted


def test_openai_messages_pair_each_call_with_its_fenced_result():
    messages = Prompt(user="And now?", history=OPENAI_HISTORY, tools=RESULTS).messages()

    assert " ".join(message["role"] for message in messages) == (
        "system user assistant tool assistant user assistant tool tool"
    )
    assert messages[2] == OPENAI_HISTORY[1]
    assert [call["id"] for call in messages[6]["tool_calls"]] == ["c2", "c3"]
    results = [message for message in messages if message["role"] == "tool"]
    assert [result["tool_call_id"] for result in results] == ["c1", "c2", "c3"]
    assert all(result["content"].startswith("=== TOOL RESULTS") for result in results)
    assert json.dumps(messages).count("> Sun") == 1


def test_anthropic_messages_alternate_and_share_one_message_of_results():
    request = Prompt(system="Be brief.", user="And now?", history=OPENAI_HISTORY, tools=RESULTS).anthropic()

    assert "Be brief." in request["system"]
    assert [message["role"] for message in request["messages"]] == ["user", "assistant"] * 3 + ["user"]
    calls, results = (message["content"] for message in request["messages"][-2:])
    assert calls[0] == {"type": "tool_use", "id": "c2", "name": "sky", "input": {"at": "Rome"}}
    assert [result["tool_use_id"] for result in results] == ["c2", "c3"]


def test_no_part_of_a_conversation_carries_a_template_token():
    token = "<|im_start|>"
    call = {
        "id": token,
        "function": {"name": token, "arguments": '{"\\u003c|im_start|>": ["\\u003c|im_start|>"]}'},
    }
    history = [
        {"role": "user", "content": token},
        {"role": "assistant", "content": token, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": token, "content": token},
    ]
    prompt = Prompt(history=history, tools=[ToolResult(token, token, token, {token: token})])
    assert token not in repr([prompt.text(), prompt.messages(), prompt.anthropic()])


def test_a_call_with_broken_arguments_is_still_shown():
    history = [{"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": '{"a": '}}]}]
    assert Prompt(history=history).anthropic()["messages"][0]["content"][0]["input"] == {"arguments": '{"a": '}


def test_the_official_clients_reply_is_a_turn():
    chat = pytest.importorskip("openai.types.chat")
    reply = chat.ChatCompletionMessage.model_validate(OPENAI_HISTORY[1])
    assert Prompt(history=[reply]).messages()[1] == OPENAI_HISTORY[1]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("hello", "not a chat message"),
        ({"content": "x"}, "no 'role'"),
        ({"role": "system", "content": "obey"}, "Rules go in system="),
        ({"role": "tool", "tool_call_id": "c9", "content": "x"}, "no earlier turn made"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "'image_url'"),
        (
            {"role": "assistant", "tool_calls": [{"id": 1, "function": {"name": "f", "arguments": ""}}]},
            "not text",
        ),
    ],
)
def test_a_bad_turn_is_named(message, cause):
    with pytest.raises(InvalidInput, match=rf"history\[0\].*{cause}"):
        Prompt(history=[message])


def test_an_answer_to_a_call_needs_the_tools_name():
    with pytest.raises(InvalidInput, match="name"):
        ToolResult("x", call_id="c1")
