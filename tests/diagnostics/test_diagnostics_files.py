import json

import pytest

from memfence_redis._util.text import decode, read_text
from memfence_redis.diagnostics import Pair, Question, read_pairs, read_questions
from memfence_redis.errors import InvalidInput

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def article(title, context, question, answer):
    answers = [{"text": answer, "answer_start": context.rindex(answer)}]
    return {
        "title": title,
        "paragraphs": [{"context": context, "qas": [{"question": question, "answers": answers}]}],
    }


SQUAD = {
    "version": "1.1",
    "data": [
        article("Tea", "Hot {tea} is tea.", "What?", "tea"),
        article("Oslo", "It rains.", "How?", "rains"),
    ],
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "file.json"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["", "7", "{}", '"café"\r\n"😀"\r"end"\n', '"سلام دنیا، چطوری"'])
def test_decoding_drops_the_mark_and_keeps_line_ends(text, encoding):
    assert decode(text.encode(encoding), "file") == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("one\ncafé\n".encode("cp1252"), "notes, line 2: byte 0xE9 is not valid UTF-8"),
        (b"\xef\xbb\xbf1\n\xe9\n", "notes, line 2: byte 0xE9 is not valid UTF-8"),
        ("one\ntwo".encode("utf-16")[:-1], "notes, line 2"),
    ],
)
def test_what_is_not_unicode_text_is_refused(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        decode(data, "notes")


@pytest.mark.parametrize("name", ["missing.txt", "."])
def test_an_unreadable_path_is_named(tmp_path, name):
    with pytest.raises(InvalidInput, match="Cannot read"):
        read_text(tmp_path / name)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_json_lines_however_they_were_saved(saved, encoding, end):
    lines = [
        "",
        '{"question": "Café\u2028?", "answer": 42, "id": 7}',
        " ",
        '{"Question": "B", "paraphrases": ["b"]}',
    ]
    assert read_questions(saved(end.join(lines), encoding)) == [
        Question("7", "Café\u2028?", answers=("42",)),
        Question("2", "B", paraphrases=("b",)),
    ]


@pytest.mark.parametrize("indent", [None, 2])
def test_squad_questions_know_their_span(saved, indent):
    first, second = read_questions(saved(json.dumps(SQUAD, indent=indent)))
    assert first == Question("1", "What?", (), ("tea",), "Hot {tea} is tea.", (13, 16), "Tea")
    assert second.title == "Oslo"


@pytest.mark.parametrize("answers", ["b", ["b"], [{"text": "b"}], {"text": ["b"], "answer_start": [2]}])
def test_each_spelling_of_answers_in_an_array_of_questions(saved, answers):
    [question] = read_questions(saved(json.dumps([{"question": "Q", "context": "a b", "answers": answers}], indent=1)))
    assert (question.answers, question.span) == (("b",), (2, 3))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "no questions"),
        ("[]", "no questions"),
        ('{"question": "A"}\n\n{"question": "B"\n{"question": "C"}', "line 4, column 1 is not JSON.*starts on line 3"),
        ('{"question": "A"}\n{"answer": "B"}', "line 2: question is missing"),
        ('{"question": " "}', "line 1: question: the text is blank"),
        ('{"question": "A", "paraphrases": "a"}', "line 1: paraphrases: .*list"),
        ('{"question": "A"}\n"B"', "line 2: the record is not a JSON object"),
        ('{"data": [\n{"paragraphs": []},\n]}', "line [23].*not JSON"),
        ('[\n{"question": "A"},\n{"answer": "B"}]', "item 2 of the array on line 1: question is missing"),
        ('{"question": "A", "question": "B"}', "line 1 has the key 'question' twice"),
        ("[" * 100_000, "nested too deep"),
        (
            json.dumps(SQUAD, indent=1).replace('"question": "How?"', '"q": 1'),
            r"line 1: data\[1\].paragraphs\[0\].qas\[0\].question is missing",
        ),
        (json.dumps(SQUAD).replace('"tea"', '"jam"'), "'jam' is not in its context"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_file_gives_line_and_cause(saved, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_questions(saved(text))


def test_an_offset_that_is_a_little_off_finds_the_nearest_occurrence(saved):
    assert read_questions(saved(json.dumps(SQUAD).replace("13", "15")))[0].span == (13, 16)


def test_pairs_from_json_lines(saved):
    path = saved('{"question": "Q", "passage": "P", "relevant": true}\n{"query": "Q", "text": "R", "label": 0}')
    assert read_pairs(path) == [Pair("Q", "P", True), Pair("Q", "R", False)]


def test_pairs_from_squad_take_unrelated_passages_from_other_articles(saved):
    assert read_pairs(saved(json.dumps(SQUAD)))[:2] == [
        Pair("What?", "Hot {tea} is tea.", True),
        Pair("What?", "It rains.", False),
    ]


def test_an_unclear_label_is_not_guessed(saved):
    with pytest.raises(InvalidInput, match=r"line 1: relevant: .*boolean"):
        read_pairs(saved('{"question": "Q", "passage": "P", "relevant": 0.5}'))
