import subprocess
import sys

import pytest
from structlog.testing import capture_logs

from memfence_redis.workers.search import NO_ANSWER, extract_answer, merge, plan_queries, search

FILES = {
    "port rules.md": "# Harbour\n\nThe ferry leaves at noon. Dogs travel free.\n\nTickets cost four euros.",
    "light.txt": "The lighthouse was built by Ada Brandt. It is painted red.",
    "hindi.txt": "किताब मेज़ पर रखी है।\n\nकुतुब मीनार दिल्ली में है।",
    "german.txt": "Die Brücken der Stadt sind aus Stein.\n\nDer Markt ist am Montag.",
    "russian.txt": "Библиотека открыта по средам и в субботу.\n\nМузей закрыт на ремонт.",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path


def ask(folder, question):
    return extract_answer(question, merge(search(folder, query) for query in plan_queries(question)))


def test_a_citation_points_at_its_text(folder):
    (citation,) = search(folder, "ticket costs")
    start, end = citation["offsets"]
    assert citation["source_url"] == (folder / "port rules.md").as_uri()
    assert citation["text"] == FILES["port rules.md"][start:end] == "Tickets cost four euros."


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("When do ferries leave?", "The ferry leaves at noon. [1]"),
        ("कुतुब कहाँ है?", "कुतुब मीनार दिल्ली में है। [1]"),
        ("Woraus ist die Brücke?", "Die Brücken der Stadt sind aus Stein. [1]"),
        ("Когда открыты библиотеки?", "Библиотека открыта по средам и в субботу. [1]"),
    ],
)
def test_the_answer_is_a_cited_sentence(folder, question, answer):
    assert ask(folder, question) == answer


def test_both_parts_of_a_question_are_planned_and_answered(folder):
    question = "Who built the lighthouse and what do tickets cost?"
    assert plan_queries(question) == [question, "Who built the lighthouse", "what do tickets cost"]
    assert "Ada Brandt" in ask(folder, question)
    assert "four euros" in ask(folder, question)


@pytest.mark.parametrize(
    "question",
    [
        "What is the capital of Peru?",
        "Why do red giants burn helium?",
        "Wer ist der Papst?",
        "is it",
        "?",
        "",
    ],
)
def test_an_unrelated_question_gets_no_answer(folder, question):
    assert ask(folder, question) == NO_ANSWER


def test_an_empty_folder_and_then_a_single_passage(tmp_path):
    assert search(tmp_path, "owls") == []
    (tmp_path / "a.txt").write_text("Owls hunt at night.")
    assert ask(tmp_path, "When do owls hunt?") == "Owls hunt at night. [1]"


def test_the_folder_is_read_again_only_when_it_changes(folder):
    (folder / "photo.png").write_bytes(b"\x89PNG")
    with capture_logs() as notes:
        assert search(folder, "lighthouse") == search(folder, "lighthouse") != []
        assert len(notes) == 1
        (folder / "light.txt").write_text("Demolished.")
        assert search(folder, "lighthouse") == []


def test_merging_keeps_each_passage_once_and_rewards_agreement():
    first = [{"snippet_id": "a", "score": 2.0}, {"snippet_id": "b", "score": 2.0}]
    merged = merge([first, [], [{"snippet_id": "b", "score": 1.0}]])
    assert [citation["snippet_id"] for citation in merged] == ["b", "a"]


def test_importing_it_does_not_load_numpy():
    code = "import sys, memfence_redis.workers.search; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_wordy_question_is_answered(tmp_path):
    (tmp_path / "a.txt").write_text("The lighthouse was built by Zoë Brandt in 1902.", encoding="utf-8")
    assert "Brandt" in ask(tmp_path, "Can you tell me who originally built the old lighthouse on the northern coast?")
    assert ask(tmp_path, "Can you tell me who originally built the old bridge over the northern river?") == NO_ANSWER


def test_a_heading_with_nothing_under_it_is_searched(tmp_path):
    (tmp_path / "a.md").write_text("# Owls hunt at night\n\n# Cats\n\nThey nap.\n\n## The wifi password is tulip")
    assert ask(tmp_path, "When do owls hunt?") == "Owls hunt at night [1]"
    assert ask(tmp_path, "What is the wifi password?") == "The wifi password is tulip [1]"
