"""Plans queries, searches a folder with SQLite's BM25, merges what was found, and quotes an answer from it."""

from __future__ import annotations

import functools
import hashlib
import re
import sqlite3
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from .documents import Passage, list_files, read_passages
from .words import language_of, terms

Citation = dict[str, Any]
"""snippet_id, source_url, offsets, text, score, and the heading, language and plain quotes of the text."""

NO_ANSWER = "The documents hold no answer to this question."
MOST_QUERIES = 6
MOST_QUOTES = 3

_CLAUSE_END = re.compile(r"[?;؟]|,? and (?=(?:who|what|when|where|which|why|how)\b)")
_NAME = re.compile(r"""["“«`]([^"”»`]+)["”»`]|(?<=\w )([A-ZÀ-ÞΑ-ΩА-Я][\w-]+(?: [A-ZÀ-ÞΑ-ΩА-Я][\w-]+)*)""")
# A table's row is about its first cell, and much less about the names of the columns, which all its rows share.
_WEIGHTS = "1, 2, 0.1"
_indexing = threading.Lock()


def plan_queries(question: str) -> list[str]:
    """The question itself, each part if it asks several things, and the names and quotations in it."""
    queries = [question.strip(), *_parts(question), _names(question)]
    return list(dict.fromkeys(filter(None, queries)))[:MOST_QUERIES]


def _names(question: str) -> str:
    return " ".join(quoted or name for quoted, name in _NAME.findall(question))


def _parts(question: str) -> list[str]:
    """Empty, unless it asks several things."""
    parts = [part.strip() for part in _CLAUSE_END.split(question) if len(part.split()) > 1]
    return parts if len(parts) > 1 else []


def search(folder: str | Path, query: str, limit: int = 10) -> list[Citation]:
    """The passages that share a meaningful word with the query, best first."""
    files = list_files(Path(folder).resolve())
    with _indexing:  # retrievers that start together build the index once, and take turns on its connection
        return _index(tuple((path, _version(path)) for path in files)).search(query, limit)


def merge(result_lists: Iterable[Sequence[Citation]], limit: int = 10) -> list[Citation]:
    """Each passage once, best first. Its best score counts in full, and each further one adds a little."""
    finds: dict[str, list[Citation]] = {}
    for results in result_lists:
        for citation in results:
            finds.setdefault(citation["snippet_id"], []).append(citation)
    merged = []
    for same in finds.values():
        best, *others = sorted((citation["score"] for citation in same), reverse=True)
        merged.append({**same[0], "score": best + sum(others) / 10})
    return sorted(merged, key=lambda citation: (-citation["score"], citation["snippet_id"]))[:limit]


def extract_answer(question: str, evidence: Sequence[Citation]) -> str:
    """The sentences that best cover each part of the question, each citing its place in `evidence`, as in "[1]"."""
    quotes = [quote for part in _parts(question) for quote in _best_quotes(part, evidence)]
    return " ".join(dict.fromkeys(quotes or _best_quotes(question, evidence))) or NO_ANSWER


def _best_quotes(question: str, evidence: Sequence[Citation]) -> list[str]:
    quotes: list[tuple[str, set[str], float]] = []
    for number, citation in enumerate(evidence, start=1):
        language = citation["language"]
        asked, heading = set(terms(question, language)), set(terms(citation["heading"], language))
        shared = asked & {*terms(plain_text(citation), language), *heading}
        written = set(terms(citation["text"], language))  # without the column names that a row's quote adds
        for sentence in _quotes(citation):
            said = set(terms(sentence, language))
            # A wordy question is mostly not in its answer, but then the answer is much in the question.
            if not (_is_much_of(asked, shared) or (len(asked & said) > 1 and _is_much_of(said, asked & said))):
                continue
            # Every row has the table's heading and columns, so those alone do not make Oslo's row answer for Paris.
            if said - written and not asked & written and set(terms(_names(question), language)) - shared:
                continue
            covered = asked & ((said & written) | heading)
            quotes.append((f"{' '.join(sentence.split())} [{number}]", covered, citation["score"]))

    # A word that is in every sentence says little about which of them is the answer.
    spread = Counter(term for _, covered, _ in quotes for term in covered)
    answer: list[str] = []
    while quotes and len(answer) < MOST_QUOTES:
        _, used, _ = max(quotes, key=lambda q: q[2] * sum(spread[term] ** -0.5 for term in q[1]))
        # Between "over 50" and "up to 50", only the small words decide.
        alike = [(text, score) for text, covered, score in quotes if covered == used]
        quote, _ = max(alike, key=lambda q: (len(_word_pairs(q[0]) & _word_pairs(question)), q[1]))
        answer.append(quote)
        quotes = [(text, rest, score) for text, covered, score in quotes if len(rest := covered - used) > 1]
    return answer


def plain_text(citation: Citation) -> str:
    """The passage as a reader would say it: on one line, and without markup."""
    return " ".join(" ".join(_quotes(citation)).split())


def _quotes(citation: Citation) -> list[str]:
    return list(citation.get("quotes", [citation["text"]]))  # what version 0.1 stored has none


def _word_pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(re.findall(r"\w+", text.casefold())))


def _is_much_of(whole: set[str], shared: set[str]) -> bool:
    """A word or two in common with a long text is chance."""
    return len(shared) > len(whole) / 3 and (len(shared) > 1 or len(whole) <= 2)


class _Index:
    def __init__(self, files: Iterable[Path]) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        # The terms come ready made, so SQLite only has to split them at spaces.
        self._database.execute(
            """CREATE VIRTUAL TABLE passages
            USING fts5(terms, subject, columns, content='', tokenize="ascii tokenchars ':'")"""
        )
        self._passages: list[tuple[Passage, str]] = []
        for path in files:
            passages = read_passages(path)
            language = language_of(" ".join(passage.text for passage in passages))
            for passage in passages:
                words = [path.stem, passage.heading, *(passage.cells or passage.quotes)]
                fields = [_tagged(" ".join(part), language) for part in (words, passage.cells[:1], passage.columns)]
                self._database.execute(
                    "INSERT INTO passages (rowid, terms, subject, columns) VALUES (?, ?, ?, ?)",
                    [len(self._passages), *map(" ".join, fields)],
                )
                self._passages.append((passage, language))
        self._database.commit()
        self._languages = {language for _, language in self._passages}

    def search(self, query: str, limit: int) -> list[Citation]:
        asked = sorted({term for language in self._languages for term in _tagged(query, language)})
        if not asked:
            return []
        # A term that half the passages have scores a millionth, not zero: in a tiny folder, scores must not be rounded.
        found = self._database.execute(
            f"SELECT rowid, -bm25(passages, {_WEIGHTS}) AS score FROM passages(?) ORDER BY score DESC, rowid LIMIT ?",
            [" OR ".join(f'"{term}"' for term in asked), max(limit, 0)],
        )
        return [_cite(score, *self._passages[place]) for place, score in found]


@functools.lru_cache(maxsize=4)
def _index(versions: tuple[tuple[Path, object], ...]) -> _Index:
    return _Index(path for path, _ in versions)


def _version(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:  # removed since it was listed
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _tagged(text: str, language: str) -> list[str]:
    """Terms that match only in their own language, as one language's stop word is another's noun."""
    return [f"{language}:{term}" for term in terms(text, language)]


def _cite(score: float, passage: Passage, language: str) -> Citation:
    url = passage.path.as_uri()
    return {
        "snippet_id": hashlib.sha256(f"{url} {passage.start} {passage.text}".encode()).hexdigest()[:12],
        "source_url": url,
        "offsets": [passage.start, passage.end],
        "text": passage.text,
        "score": score,
        "heading": passage.heading,
        "language": language,
        "quotes": list(passage.quotes),
    }
