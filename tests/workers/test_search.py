import pytest
import snowballstemmer
from structlog.testing import capture_logs

from memfence_redis.workers.languages import STEMMERS, STOP_WORDS
from memfence_redis.workers.search import NO_ANSWER, extract_answer, merge, plan_queries, search

FILES = {
    "port rules.md": "# Harbour\n\nThe ferry leaves at noon. Dogs travel free.\n\nTickets cost four euros.",
    "light.txt": "The lighthouse was built by Ada Brandt. It is painted red.",
    "hindi.txt": "किताब मेज़ पर रखी है।\n\nकुतुब मीनार दिल्ली में है।",
    "german.txt": "Die Brücken der Stadt sind aus Stein.\n\nDer Markt ist am Montag.",
    "russian.txt": "Библиотека открыта по средам и в субботу.\n\nМузей закрыт на ремонт.",
}
UNSPACED = {
    "zh": "港口在城市的东边。这座灯塔是王小梅建造的。\n\n渡轮每天中午十二点出发。猫喜欢吃鱼。\n\nwifi密码是tulip42。",
    "ja": "駅の前に公園があります。図書館は月曜日が休みです。\n\nコーヒーは三百円です。ケーキもあります。",
    "th": "ห้องสมุดเปิดเวลาเก้าโมงเช้า\n\nตั๋วรถไฟราคาห้าสิบบาท\n\nแมวของเขานอนอยู่ในครัวและไม่ชอบน้ำ",
    "ko": "박물관은 화요일에 쉽니다.\n\n그리고 이 식당은 아침에 문을 엽니다.",
    "und": "ຕະຫຼາດເປີດຕອນເຊົ້າ\n\nແມວນອນຢູ່ໃນເຮືອນ",  # Lao, which has no list of stop words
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


@pytest.mark.parametrize(
    ("language", "text", "question"),
    [
        ("ar", "تفتح المكتبة في الساعة التاسعة.", "متى تفتح مكتبة؟"),
        ("es", "La información está en la estación.", "donde hay informacion"),
        ("fi", "Kirjasto on suljettu tänään.", "Missä kirjastot ovat?"),
        ("hi", "किताबें मेज़ पर रखी हैं।", "किताब कहाँ है?"),
        ("pl", "Biblioteka jest zamknięta w poniedziałki.", "Kiedy biblioteki są zamknięte?"),
        ("ru", "Новый музей находится на площади (the Red Square).", "Где новые музеи?"),
        ("sv", "Biljetterna till färjan kostar fyra kronor.", "Vad kostar en biljett?"),
    ],
)
def test_a_word_matches_its_other_forms(tmp_path, language, text, question):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert ask(tmp_path, question) == f"{text} [1]"
    assert search(tmp_path, question)[0]["language"] == language


def test_every_stemmer_is_one_that_snowball_has_for_a_language_that_can_be_told():
    assert set(STEMMERS.values()) <= set(snowballstemmer.algorithms())
    assert STEMMERS.keys() <= STOP_WORDS.keys()


def test_both_parts_of_a_question_are_planned_and_answered(folder):
    question = "Who built the lighthouse and what do tickets cost?"
    assert plan_queries(question) == [question, "Who built the lighthouse", "what do tickets cost"]
    assert "Ada Brandt" in ask(folder, question)
    assert "four euros" in ask(folder, question)


def test_a_short_part_of_a_long_question_is_answered_too(folder):
    answer = ask(folder, "What is painted, and when does the ferry leave the harbour with the dogs?")
    assert answer.startswith("It is painted red.") and "at noon" in answer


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
    (folder / "map.pdf").write_bytes(b"%PDF-1.4")
    with capture_logs() as notes:
        assert search(folder, "lighthouse") == search(folder, "lighthouse") != []
        assert len(notes) == 1
        (folder / "light.txt").write_text("Demolished.")
        assert search(folder, "lighthouse") == []


def test_merging_keeps_each_passage_once_and_rewards_agreement():
    first = [{"snippet_id": "a", "score": 2.0}, {"snippet_id": "b", "score": 2.0}]
    merged = merge([first, [], [{"snippet_id": "b", "score": 1.0}]])
    assert [citation["snippet_id"] for citation in merged] == ["b", "a"]


@pytest.mark.parametrize(
    ("name", "question", "answer"),
    [
        ("zh", "灯塔是谁建造的？", "这座灯塔是王小梅建造的。"),
        ("zh", "渡轮几点出发？", "渡轮每天中午十二点出发。"),
        ("zh", "猫吃什么？", "猫喜欢吃鱼。"),
        ("zh", "WiFi密码是什么？", "wifi密码是tulip42。"),
        ("ja", "図書館はいつ休みですか？", "図書館は月曜日が休みです。"),
        ("ja", "コーヒーはいくらですか？", "コーヒーは三百円です。"),
        ("th", "ห้องสมุดเปิดกี่โมง", "ห้องสมุดเปิดเวลาเก้าโมงเช้า"),
        ("th", "ตั๋วรถไฟราคาเท่าไร", "ตั๋วรถไฟราคาห้าสิบบาท"),
        ("ko", "박물관이 언제 쉬나요?", "박물관은 화요일에 쉽니다."),
        ("und", "ຕະຫຼາດເປີດຕອນໃດ", "ຕະຫຼາດເປີດຕອນເຊົ້າ"),
    ],
)
def test_scripts_without_spaces(folder, name, question, answer):
    for language, text in UNSPACED.items():
        (folder / f"{language}.txt").write_text(text, encoding="utf-8")
    best = search(folder, question)[0]
    assert best["language"] == name
    assert UNSPACED[name][slice(*best["offsets"])] == best["text"]
    assert ask(folder, question) == f"{answer} [1]"
    for unrelated in "秘鲁的首都在哪里？", "富士山の高さは何メートルですか？", "ช้างกินอะไรเป็นอาหาร":
        assert ask(folder, unrelated) == NO_ANSWER


def test_words_that_every_passage_has_still_rank(tmp_path):
    (tmp_path / "a.txt").write_text("Owls are birds, and some of the larger kinds hunt hares.\n\nOwls hunt.")
    first, second = merge([search(tmp_path, "owls hunt")])
    assert first["text"] == "Owls hunt." and first["score"] > second["score"] > 0


@pytest.mark.parametrize(
    "noise",
    ['" NEAR( * -x ^y terms:z', "\0\ud800", "\u0301 \u200d", " ".join(f"w{n}" for n in range(3000))],
    ids=["operators", "not text", "lone marks", "long"],
)
def test_a_query_is_only_words(folder, noise):
    assert [found["text"] for found in search(folder, f"{noise} tickets")] == ["Tickets cost four euros."]


def test_a_wordy_question_is_answered(tmp_path):
    (tmp_path / "a.txt").write_text("The lighthouse was built by Zoë Brandt in 1902.", encoding="utf-8")
    assert "Brandt" in ask(tmp_path, "Can you tell me who originally built the old lighthouse on the northern coast?")
    assert ask(tmp_path, "Can you tell me who originally built the old bridge over the northern river?") == NO_ANSWER


def test_a_heading_with_nothing_under_it_is_searched(tmp_path):
    (tmp_path / "a.md").write_text("# Owls hunt at night\n\n# Cats\n\nThey nap.\n\n## The wifi password is tulip")
    assert ask(tmp_path, "When do owls hunt?") == "Owls hunt at night [1]"
    assert ask(tmp_path, "What is the wifi password?") == "The wifi password is tulip [1]"


def test_a_table_answers_with_one_row_and_its_columns_names(tmp_path):
    (tmp_path / "a.md").write_text("| Ticket | Price |\n|---|---|\n| Day pass | 4 euros |\n| Season | 90 euros |\n")
    assert ask(tmp_path, "What is the price of a day pass?") == "Ticket: Day pass; Price: 4 euros [1]"


HOTELS = "| City | Limit |\n|---|---|\n| Oslo | 180 euros |\n| Bonn | 140 euros<br>160 in fairs |\n"


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"> {line}\n" for line in ["A note.", *HOTELS.splitlines()]),
        f"Read this first.\n## Hotels\n{HOTELS}## Bonn\nIt lies on the Rhine.",
        f"---\ntitle: Travel\n---\n# Hotels\n{HOTELS}",
    ],
    ids=["in a block quote", "with no blank lines", "after front matter"],
)
def test_no_markup_around_a_table_is_quoted(tmp_path, text):
    (tmp_path / "a.md").write_text(text)
    assert ask(tmp_path, "What is the limit in Oslo?") == "City: Oslo; Limit: 180 euros [1]"
    found = search(tmp_path, "note first travel hotels limit Bonn")
    quotes = [quote for citation in found for quote in citation["quotes"]]
    assert "City: Bonn; Limit: 140 euros 160 in fairs" in quotes
    assert not [quote for quote in quotes if set(quote) & set("#|>-")]


def test_a_row_does_not_answer_for_a_name_that_it_lacks(tmp_path):
    (tmp_path / "a.md").write_text(f"# Hotel limits at Acme\n\n{HOTELS}")
    assert ask(tmp_path, "What is the hotel limit in Paris?") == NO_ANSWER
    assert ask(tmp_path, "What are the hotel limits at Acme?") != NO_ANSWER


def test_a_columns_name_does_not_outweigh_what_is_said(tmp_path):
    rows = "".join(f"| {day} | The ferry stays in port. |\n" for day in ("Monday", "Sunday"))
    (tmp_path / "a.md").write_text(f"| day | what happens |\n|---|---|\n{rows}\nIn a storm, the ferry turns back.")
    assert ask(tmp_path, "What happens to the ferry in a storm?") == "In a storm, the ferry turns back. [1]"


@pytest.mark.parametrize(("amount", "approver"), [("over 50", "shift lead"), ("up to 50", "agent")])
def test_small_words_decide_between_rows_that_are_otherwise_alike(tmp_path, amount, approver):
    rows = "| Up to 50 euros | Any agent |\n| Over 50 euros | The shift lead |\n"
    (tmp_path / "refunds.md").write_text(f"# Refunds\n\n| Amount | Approver |\n|---|---|\n{rows}")
    assert approver in ask(tmp_path, f"Who approves refunds {amount} euros?")
