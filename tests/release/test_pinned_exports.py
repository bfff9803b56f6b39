"""Exports that releases have written are restored whole. They are evidence, so do not edit them or make them again."""

from pathlib import Path

import pytest
from full_task import RESULT, app, paid, pay

from memfence_redis import MemFence, Worker

TO = {"to": "Lovelace"}


@pytest.mark.parametrize(("name", "secret"), [("1_plain", None), ("1_encrypted", "pinned")])
def test_all_of_an_export_is_read_and_its_task_goes_on(client, name, secret):
    with MemFence.from_url(client.url, prefix=client.prefix, secret=secret) as fence:
        assert fence.restore(Path(__file__).parent / "exports" / f"{name}.jsonl") == "t" and fence.verify("t").ok

        assert {name: [entry.payload for entry in fence.history("t", name)] for name in fence.namespaces("t")} == {
            "log": [["Lovelace"], ["second"]],
            "notes": [{"z": "signal Lovelace", "a": 2**70}],
            "part/#3": [["Lovelace"]],
        }
        assert fence.items("t", "log") == ["Lovelace", "second"] and fence.find("t", "log", ["once"])[0].mem_rev == 1
        assert fence.head("t", "notes").reason == "reason Lovelace"

        [status] = fence.runs(state="done")
        run = fence.run("t", status.run_id)
        assert run.result() == RESULT and "event Lovelace" in [event.data for event in run.events()]
        assert [(step.state, step.error) for step in fence.steps("t")] == [("dead", "ValueError: bad Lovelace")]

        steps = list(run.history())
        assert [(step.role, step.state, step.branch, step.input, step.result, step.errors) for step in steps] == [
            ("start", "landed", None, {"who": "Lovelace"}, None, ("ValueError: error Lovelace",)),
            ("branch", "landed", 0, "Lovelace", "child Lovelace", ()),
            ("branch", "dead", 1, "bad Lovelace", None, ("ValueError: bad Lovelace",)),
            ("child", "landed", 0, "Lovelace", "child Lovelace", ()),
            ("join", "landed", None, None, RESULT, ()),
        ]
        assert [(call.name, call.state, call.arguments, call.result) for step in steps for call in step.calls] == [
            ("m", "done", None, f"memo Lovelace é\u2028{2**70}"),
            ("pay", "done", TO, "paid Lovelace"),
            ("pay", "done", TO, "paid Lovelace"),
            ("declined", "failed", TO, None),
            ("mail", "denied", TO, None),
            ("answer", "done", "question Lovelace", "signal Lovelace"),
            ("child", "done", "Lovelace", "child Lovelace"),
        ]
        assert "raise ValueError" in steps[0].traceback
        assert {(each.tool, each.state, each.result, each.error or each.reason) for each in fence.effects("t")} == {
            ("pay", "done", "paid Lovelace", None),
            ("declined", "failed", None, "it raised KeyError: 'no Lovelace'"),
            ("mail", "denied", None, "denial Lovelace"),
        }

        paid.clear()
        assert fence.submit("start", {"who": "Lovelace"}, task_id="t", key="first").run_id == run.run_id
        assert fence.effect(pay, TO, key="invoice") == "paid Lovelace"
        with Worker(app, fence):
            assert run.fork(steps[-1].step_id).result(30) == RESULT
            again = run.fork(steps[0].step_id)
            assert "declined needs approval" in again.wait(30).reason  # which comes after both payments
        assert paid == []
