"""The checks of signals and streams, on the traces of one honest talk that are then falsified."""

import asyncio
import copy
import json

from memfence_redis import AsyncMemFence, Worker
from memfence_redis._load import journal, pipeline, talks
from memfence_redis._load.checker import Checker
from memfence_redis._load.evidence import Evidence
from memfence_redis._load.plan import Plan
from memfence_redis._load.scenarios import Actor
from memfence_redis._load.stored import Stored
from memfence_redis._load.transcripts import NOTES, Transcript

PLAN = Plan(lease=30)
TASK = "talk-a.0"


async def talk(client, notes):
    async with (
        AsyncMemFence.from_url(client.url, prefix=client.prefix) as fence,
        Worker(pipeline.build(notes, PLAN.payload), fence),
    ):
        await Actor(fence, PLAN, notes, "a").play("talks")


def rewrite(task, **fields):
    (payload,) = task.payloads(talks.NAMESPACE)
    payload["op"] = json.dumps(json.loads(payload["op"]) | fields)


def add_event(task, kind, data):
    run_id = task.events()[0][0].rpartition("-")[0]
    task.data[f"event:{run_id}:9999"] = f"1 0 {kind} 0\n{json.dumps(data)}".encode()


def expire(task):
    ((field, raw),) = (each for each in task.records.items() if each[0].startswith("run:"))
    task.records[field] = json.dumps(json.loads(raw) | {"events_expired": 1})
    for field in [field for field in task.data if field.startswith("event:")]:
        del task.data[field]


FALSIFIED = [
    ("signal-once/lost-signal", lambda task, notes: notes["signalled"].append([0, 9])),
    ("signal-once/extra-signal", lambda task, notes: task.data.update({"signal:99:word": b'T00000000"word2"'})),
    ("signal-once/signal-out-of-order", lambda task, notes: rewrite(task, heard=["word1", "word0", "word2"])),
    ("signal-once/changed-wait", lambda task, notes: notes["heard"].append([0, 0, "word1"])),
    ("signal-once/missed-signal", lambda task, notes: rewrite(task, heard=["word0", "word1", None])),
    ("true-stream/false-stream", lambda task, notes: add_event(task, "data", ["reply0", "stale"])),
    ("true-stream/false-stream", lambda task, notes: add_event(task, "retract", [task.events()[0][0]])),
    ("true-stream/false-stream", lambda task, notes: add_event(task, "retract", ["unknown"])),
    ("true-stream/false-stream", lambda task, notes: [expire(task), notes["event"].pop(0)]),
    ("true-stream/wrong-events", lambda task, notes: notes["event"].pop(1)),
    ("true-stream/wrong-questions", lambda task, notes: add_event(task, "question", {"question": 0})),
    ("atomic-step/lost-run", lambda task, notes: task.records.clear()),
    ("atomic-step/partial-step", lambda task, notes: task.logs.clear()),
    ("tidy/scraps", lambda task, notes: task.data.update({"given:99:1": b"left"})),
]


def test_an_honest_talk_passes_and_each_check_can_fail(client, tmp_path, monkeypatch):
    """They share one talk, since playing it takes far longer than judging it."""
    monkeypatch.setattr(talks, "_TIMEOUTS", [60])
    with journal.Journal(tmp_path, "test") as own:
        asyncio.run(talk(client, own))
    stored, honest = Stored(client), Evidence()
    Checker(stored, tmp_path, PLAN.payload, honest).check()
    assert not honest.violations
    assert honest.checked["signal-once"] and honest.checked["true-stream"]

    traces = stored.task(TASK), {kind: [[at, *rest] for at, _, *rest in journal.read(tmp_path, kind)] for kind in NOTES}
    stored.remove_all()

    def judge(falsify, lossy=()):
        (task, notes), evidence = copy.deepcopy(traces), Evidence()
        evidence.lossy += lossy
        falsify(task, notes)
        Transcript(TASK, task, notes, evidence).check()
        return [f"{guarantee}/{check}" for guarantee, checks in evidence.violations.items() for check in checks]

    assert not judge(lambda task, notes: expire(task))
    for expected, falsify in FALSIFIED:
        assert expected in judge(falsify)
        assert expected in judge(falsify, lossy=[(0, 1)])
        assert not judge(falsify, lossy=[(0, float("inf"))])
