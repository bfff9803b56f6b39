from pathlib import Path

import dumps
import pytest
from harness import eventually

from memfence_redis import MemFence, NotOwner, Worker


@pytest.mark.parametrize("server", ["fakeredis", "real"])
def test_a_store_of_format_1_opens_whole_and_its_work_goes_on(backends, server):
    backend, calls = backends(server), []
    dumps.load(backend.raw, Path(__file__).with_name("format_1.json"), dumps.PREFIX)
    app, mail = dumps.build_app(calls, lambda step: None)
    app.role("later")(lambda step: calls.append(f"later {step.input}"))

    with MemFence.from_url(backend.url, prefix=dumps.PREFIX, secret=dumps.SECRET) as fence:
        assert [(e.mem_rev, e.payload) for e in fence.history("memory", "notes")] == [
            (n, dumps.PAYLOAD) for n in (2, 3)
        ]
        assert fence.update("memory", "notes", lambda old: 1 / 0, agent_id="solver", key="message 1").mem_rev == 2
        with pytest.raises(NotOwner):
            fence.update("memory", "notes", lambda old: 0, agent_id="stranger")
        assert fence.effect(mail, {"to": "billing"}, key="invoice-42") == "sent"
        states = sorted(step.state for task_id in fence.tasks() for step in fence.steps(task_id))
        assert states == ["blocked", "dead", "delayed", "held", "joining", "queued", "running", "waiting"]

        runs = [fence.run(run.task_id, run.run_id) for run in fence.runs()]
        (request,) = fence.effects()
        fence.approve(request.id)
        assert sum(run.retry() for run in runs) == 1
        with Worker(app, fence):
            eventually(lambda: all(run.status().state == "done" for run in runs))

        results = {str(run.result()) for run in runs}
        assert results == {"done", "dead", "sent", "held", "delayed", "None", "[['quick', 'sent'], ['slow', 'sent']]"}
        assert [call for call in calls if call != "mail customer"] == ["later 0", "later 1"] and len(calls) == 3
        assert all(fence.verify(task_id).ok for task_id in fence.tasks())
