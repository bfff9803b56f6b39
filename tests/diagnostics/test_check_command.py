"""`memfence check` and `memfence calibrate`. Each target is shown to fail, alone."""

import json
import uuid

import pytest
from harness import stored_keys

VAN = "The bakery opens at six. The delivery van is orange."
QUESTIONS = [
    {"question": "What colour is the van?", "context": VAN, "answer": "orange"},
    {"question": "Who feeds the cat?", "context": "Imani feeds the cat.", "answer": "Imani"},
]
PIPELINE = """
import os, uuid
from memfence_redis import App, MemFence, tool

FLAW, app = os.environ.get("FLAW"), App()
mail = tool(lambda body: None, name="mail")

def embed(texts):
    return [[text.lower().count(word) for word in ("van", "cat", "bakery")] for text in texts]

DELIVERED = []

@app.role("planner", writes="plan")
def planner(step):
    step.write("a plan")
    step.effect(mail, {"body": "hello"})
    if FLAW == "effects":
        step.effect(mail, {"body": "hello"})
    step.effect(mail, {"body": "welcome"}, key="once")
    if FLAW == "key":
        step.effect(mail, {"body": "hi"}, key=uuid.uuid4().hex)
    if FLAW == "one more":
        DELIVERED.append(step.task_id)
        for number in range(DELIVERED.count(step.task_id)):
            step.effect(mail, {"body": f"reminder {number}"})
    if FLAW == "held":
        step.effect(tool(lambda: None, name="pay", policy="ask"), key="pay")
    step.submit("relay", task_id="shared")
    if FLAW == "mismatch":
        step.effect(mail, {"body": str(uuid.uuid4())})
    if FLAW in ("writes", "refused"):
        with MemFence.from_url(os.environ["MEMFENCE_URL"], prefix=step._engine.store.prefix) as fence:
            head = fence.head(step.task_id, "reason")
            fence.commit(head, "x", agent_id="planner" if FLAW == "writes" else "guest")
    step.send("solver", step.input)

@app.role("relay")
async def relay(step):
    step.submit("clerk", task_id=step.run_id)
    await step.effect(mail, {"body": "the same in every run"})

@app.role("clerk", writes="ledger", attempts=1)
async def clerk(step):
    step.write("filed")
    if FLAW == "submitted":
        await step.effect(mail, {"body": "filed"}, id=uuid.uuid4().hex)
    if FLAW == "submitted fails":
        raise ValueError

@app.role("solver", writes="reason" if FLAW == "refused" else None)
def solver(step):
    if FLAW == "shape":
        return "an answer"
    text = {"delta_s": "orange", "coverage": "The delivery van"}.get(FLAW, "The delivery van is orange.")
    return {"evidence": [{"snippet_id": step.input["seed"] if FLAW == "stability" else 1, "text": text}]}
"""


@pytest.fixture
def check(memfence, one_backend, tmp_path):
    (tmp_path / "mine.py").write_text(PIPELINE)
    (tmp_path / "questions.jsonl").write_text("\r\n".join(map(json.dumps, QUESTIONS)), "utf-16")
    prefix = f"test:{uuid.uuid4().hex}"
    yield lambda *args, **options: memfence("check", "questions.jsonl", "--prefix", prefix, *args, **options)
    assert [key for key in stored_keys(one_backend, prefix) if one_backend.raw.ttl(key) == -1] == []


def test_the_example_meets_every_target(check):
    ran = check("--embed", "mine:embed")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "2 questions, 14 runs, 0 of them" in ran.stdout
    assert ran.stdout.count("PASS") == 5
    assert "gold answer for 100.0%" in ran.stdout


@pytest.mark.parametrize("flaw", ["", "delta_s", "coverage", "stability", "writes", "effects"])
def test_each_flaw_fails_its_own_target(check, flaw):
    ran = check("--app", "mine:app", "--embed", "mine:embed", "--limit", 1, "--json", extra_env={"FLAW": flaw})
    verdicts = {target["name"]: target["verdict"] for target in json.loads(ran.stdout)["targets"]}
    assert verdicts == {name: "fail" if name == flaw else "pass" for name in verdicts}
    assert (len(verdicts), ran.returncode) == (5, int(bool(flaw)))


@pytest.mark.parametrize(
    ("flaw", "told"),
    [("mismatch", "1 × mail was asked again"), ("refused", "belongs to guest"), ("shape", "7 × its result is not")],
)
def test_runs_without_a_result_are_explained(check, flaw, told):
    ran = check("--app", "mine:app", "--embed", "none", "--limit", 1, extra_env={"FLAW": flaw})
    assert (ran.returncode, told in ran.stdout, "NOT MEASURED ΔS" in ran.stdout) == (1, True, True), ran.stdout


@pytest.mark.parametrize(
    ("flaw", "told"),
    [
        ("key", "made a call with another name or key"),
        ("one more", "1 × mail ran again"),
        ("submitted", "7 × mail was asked again"),
        ("submitted fails", "7 × a submitted run of clerk is failed"),
        ("held", "pay needs approval"),
    ],
)
def test_business_keys_and_submitted_tasks_are_examined_and_tidied(check, flaw, told):
    ran = check("--app", "mine:app", "--embed", "none", "--limit", 1, extra_env={"FLAW": flaw})
    assert (ran.returncode, told in ran.stdout, "--embed is none" in ran.stdout) == (1, True, True), ran.stdout


def test_a_number_is_no_question(memfence, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"question": "How many?", "answer": 3}\n{"question": 3}\n')
    ran = memfence("check", "bad.jsonl")
    assert (ran.returncode, "line 2: question" in ran.stderr) == (2, True)


def test_a_malformed_file_gets_its_line_and_the_cause(memfence, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"question": "Why?"}\n\n{"answer": "So."}\n')
    ran = memfence("check", "bad.jsonl")
    assert (ran.returncode, "line 3: question is missing" in ran.stderr) == (2, True)


@pytest.mark.usefixtures("check")
def test_calibrate_separates_the_pairs(memfence, tmp_path):
    pairs = [{"question": "The van?", "passage": text, "relevant": text == VAN} for text in (VAN, "A cat.")]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    found = json.loads(memfence("calibrate", "pairs.jsonl", "--embed", "mine:embed", "--json").stdout)
    assert (found["pass_at"], found["stop_at"]) == (0.293, 0.999)  # 1 − cos 45°, and just under a right angle
    assert found["shares"]["calibrated"]["unrelated"]["stop"] == 1
