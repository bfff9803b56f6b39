import hashlib
from pathlib import Path

import pytest

from memfence_redis import RunFailed, Worker
from memfence_redis.workers import gate
from memfence_redis.workers.pipeline import app
from memfence_redis.workers.search import NO_ANSWER

QUESTION = "Who built the lighthouse, and when does the ferry leave?"


@pytest.fixture
def ask(client, tmp_path):
    (tmp_path / "light.txt").write_text("The lighthouse was built by Ada Brandt. It is painted red.")
    (tmp_path / "port rules.md").write_bytes("# Harbour\r\n\r\nThe ferry leaves at noon.".encode("utf-16"))

    def ask(question=QUESTION, **options):
        request = {"question": question, "docs": str(tmp_path), "out": str(tmp_path / "out"), "gate": False}
        return client.submit("planner", request | options)

    with Worker(app, client):
        yield ask


@pytest.fixture
def embedder(monkeypatch):
    def use(embed):
        monkeypatch.setattr(gate.OnnxEmbedder, "installed", lambda: True)
        monkeypatch.setattr(gate, "_load", lambda: None)
        monkeypatch.setattr(gate, "_loaded", [embed] if embed else [])

    return use


def questions_apart(texts):
    return [[1, 0] if text.endswith("?") else [0, 1] for text in texts]


def test_each_part_of_a_question_is_searched_merged_and_answered(client, ask):
    run = ask()
    result = run.result(60)
    assert "Ada Brandt" in result["answer"] and "noon" in result["answer"]
    graph = client.head(run.task_id, "plan").payload["graph"]
    assert len(client.head(run.task_id, "retrieve").parents) == len(graph["merge"]["after"]) == 3
    assert client.verify(run.task_id).ok


def test_all_that_follows_from_the_documents_is_untrusted(client, ask):
    run = ask()
    run.result(60)
    trusted = [name for name in client.namespaces(run.task_id) if client.head(run.task_id, name).trust == "trusted"]
    assert trusted == ["plan"]


def test_the_receipt_names_the_report_and_echoes_the_state_keys(client, ask):
    run = ask()
    result, receipt = run.result(60), client.head(run.task_id, "tool/report").payload
    report = Path(result["report"])
    assert list(report.parent.iterdir()) == [report]
    assert result["answer"] in report.read_text()
    assert receipt["sha256"] == hashlib.sha256(report.read_bytes()).hexdigest()
    (effect,) = client.effects(run.task_id)
    assert receipt["input"] == effect.origin.model_dump()


def test_a_report_among_the_documents_is_not_evidence(ask):
    assert ask().result(60)["evidence"] == ask().result(60)["evidence"]


def test_it_says_when_the_documents_hold_no_answer(ask):
    result = ask("Which volcano erupted?").result(60)
    assert (result["answer"], result["evidence"]) == (NO_ANSWER, [])


@pytest.mark.parametrize(("options", "cause"), [({"question": " "}, "question"), ({"docs": "absent"}, "not a folder")])
def test_a_bad_request_fails_with_its_cause(ask, options, cause):
    with pytest.raises(RunFailed, match=cause):
        ask(**options).result(60)


def test_the_gate_withholds_the_answer_but_keeps_the_evidence(ask, embedder):
    embedder(questions_apart)
    stopped, ungated = ask(gate=True).result(60), ask().result(60)
    assert stopped["answer"] == NO_ANSWER != ungated["answer"]
    assert "smallest fix" in stopped["note"]
    assert stopped["evidence"] == ungated["evidence"]


@pytest.mark.parametrize("embed", [lambda texts: [[1, 0] for _ in texts], None], ids=["near", "no model"])
def test_the_gate_passes_what_is_near_or_cannot_be_measured(ask, embedder, embed):
    embedder(embed)
    assert "Ada Brandt" in ask(gate=True).result(60)["answer"]


def test_the_gate_does_not_judge_other_languages(ask, embedder, tmp_path):
    embedder(questions_apart)
    (tmp_path / "markt.txt").write_text("Der Markt ist am Montag, und die Stadt ist dann voll.")
    assert "Montag" in ask("Wann ist der Markt?", gate=True).result(60)["answer"]
