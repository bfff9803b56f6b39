import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from memfence_redis.errors import InvalidInput
from memfence_redis.workers.documents import LONGEST_PASSAGE, decode, list_files, read_passages, split

CAFE = "The café opens at nine – “sharp”.\r\n\r\nA coffee costs 3 €.\r\n"


def chardet_errs(reason):
    return pytest.mark.xfail(reason=f"a limit of chardet, listed in workers/README.md: {reason}", strict=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_offsets_count_characters_without_a_bom_and_with_line_ends_as_saved(tmp_path, encoding):
    path = tmp_path / "opening hours.txt"
    path.write_bytes(CAFE.encode(encoding))
    assert [(p.start, p.end, p.text) for p in read_passages(path)] == [
        (0, 33, "The café opens at nine – “sharp”."),
        (37, 56, "A coffee costs 3 €."),
    ]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        "Москва стоит на реке",
        "서울은 한국의 수도",
        "words",
        pytest.param("भारत की राजधानी", marks=chardet_errs("it swaps the bytes of text with many vowel signs")),
        pytest.param("word", marks=chardet_errs("it needs five characters")),
    ],
)
def test_utf_16_needs_no_bom(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_a_big_endian_bom_is_dropped():
    assert decode(codecs.BOM_UTF16_BE + CAFE.encode("utf-16-be")) == CAFE


def test_a_stray_nul_is_not_taken_for_utf_16():
    assert decode(b"The shop opens at nine.\0\n") == "The shop opens at nine.\0\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ["3 €", "Smörgås på ön", "Ação não é só", "plain " * 100_000 + "café"], ids=len)
def test_short_files_and_late_accents(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", pytest.param("utf-8", marks=chardet_errs("it takes BM for the start of a bitmap"))]
)
def test_text_that_starts_like_a_binary_format(encoding):
    assert decode("BMW makes cars.".encode(encoding)) == "BMW makes cars."


@chardet_errs("it takes damaged UTF-8 for Windows-1252")
def test_one_broken_byte_spoils_one_character():
    assert decode("Größe über Maß".encode() + b"\xff") == "Größe über Maß\ufffd"


@pytest.mark.parametrize(
    ("name", "data"), [("photo.txt", bytes(range(256)) * 4), ("zeros", bytes(64)), ("a.pdf", b"%PDF-1.4")]
)
def test_a_binary_is_skipped_with_a_note(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with capture_logs() as notes:
        assert read_passages(tmp_path / name) == []
    assert [note["file"] for note in notes] == [str(tmp_path / name)]


def test_subfolders_are_listed_and_hidden_files_and_media_are_not(tmp_path):
    for name in ("a.md", "deep/b.txt", ".git/config", ".secret.txt", "deep/logo.PNG", "chart.svg", "talk.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_files(tmp_path) == [tmp_path / "a.md", tmp_path / "deep/b.txt"]
    assert read_passages(tmp_path / "a.md") == []
    with pytest.raises(InvalidInput, match="not a folder"):
        list_files(tmp_path / "missing")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_headings_describe_paragraphs_and_a_wrapped_line_splits_none(end):
    text = f"# Tea{end}Steep it{end}briefly.{end}{end}## Milk{end}{end}Warm it."
    assert [(p.heading, p.text) for p in split(Path(), text)] == [
        ("Tea", f"Steep it{end}briefly."),
        ("Milk", "Warm it."),
    ]


@given(st.lists(st.sampled_from(["word", "É", " ", ". ", "\n", "\r\n", "- ", "x" * 700, "Long one. " * 90])))
def test_passages_are_short_exact_and_lose_nothing(pieces):
    text = "".join(pieces)
    passages = list(split(Path(), text))
    assert all(p.text == text[p.start : p.end] and 0 < len(p.text) <= LONGEST_PASSAGE for p in passages)
    assert "".join("".join(p.text for p in passages).split()) == "".join(text.split())


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("markdown", "quotes"),
    [
        (
            "Fares:\n| Plan | Price |\n|:--|--:|\n| **Day** | 4 euros. No dogs. |\n| `a\\|b` | |",
            ["Fares:", "Plan: Day; Price: 4 euros. No dogs.", "Plan: a|b"],
        ),
        ("Plan | Price\n--- | ---\nDay | 4 | not shown", ["Plan: Day; Price: 4"]),
        ("| | |\n|---|---|\n| Day | 4 |", ["Day; 4"]),
        ("| Plan | Price |\n|---|---|", ["Plan; Price"]),
        ("See [the *map*](a_(b).md) and ![a gull](g.png).", ["See the map and a gull."]),
        ("- **Dogs.** They ride _free_.\n- Cats\n\n> Mind \\*it\\*", ["Dogs.", "They ride free.", "Cats", "Mind *it*"]),
        (
            "2 * 3 * 4 is a | b, snake_case_name or `*args, **kw`",
            ["2 * 3 * 4 is a | b, snake_case_name or *args, **kw"],
        ),
        ("Run:\n```sh\n# first\n\nls *.a *.b\n```\n*Done*", ["Run:", "# first", "ls *.a *.b", "Done"]),
        ("See [the map][1] &amp; <b@c.de>.\n\n[1]: map.png", ["See the map & b@c.de."]),
        ("1. Pack.\n   - A *warm\n     coat*\n2. Go.", ["Pack.", "A warm\ncoat", "Go."]),
        ("!!! note\n\n    Dogs **ride**.", ["!!! note", "Dogs ride."]),
        ("---\ntitle: Fares\n---\nDogs ride.", ["title: Fares", "Dogs ride."]),
        ("````\n```\n````\n~~~\n*open*", ["```", "*open*"]),
    ],
)
def test_markdown_is_quoted_in_plain_words_and_cited_as_it_is(markdown, quotes, end):
    text = markdown.replace("\n", end)
    passages = list(split(Path("a.md"), text))
    assert [quote for passage in passages for quote in passage.quotes] == quotes
    assert all(p.text == text[p.start : p.end] and not p.heading for p in passages)


def test_plain_text_is_not_taken_for_markdown():
    (passage,) = split(Path("a.txt"), "Type `ls` *now* [sic](really).")
    assert passage.quotes == (passage.text,)


def test_a_list_stays_with_its_introduction_under_an_underlined_heading():
    (passage,) = split(Path("a.md"), "Travel\n======\nBring:\n- a passport\n- a ticket\n")
    assert (passage.heading, passage.quotes) == ("Travel", ("Bring:", "a passport", "a ticket"))


@pytest.mark.parametrize("gap", ["\f", "\u2029", "\r\r\n\r\r\n", "\n\u00a0\n"])
def test_what_ends_a_paragraph_of_plain_text(gap):
    assert [p.text for p in split(Path("a.txt"), f"Seats\n# of rows: 4{gap}Doors")] == ["Seats\n# of rows: 4", "Doors"]
