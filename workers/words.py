"""Turns text into search terms, in any language that is written with spaces."""

from __future__ import annotations

import functools
import unicodedata

import regex  # unlike re, it counts combining marks, such as Hindi's vowel signs, as part of a word
import Stemmer
import stopwordsiso

_WORD = regex.compile(r"[^\W_]+")
_ACCENT = regex.compile(r"[\u0300-\u036f]")
# bm25s has lists of function words only. Those of stopwordsiso cover more languages, but also hold words
# that people ask about, such as "computer" and "work".
_SHORT_LISTS = {
    "en": "EN_PLUS",
    "de": "GERMAN",
    "es": "SPANISH",
    "fr": "FRENCH",
    "it": "ITALIAN",
    "nl": "DUTCH",
    "pt": "PORTUGUESE",
    "ru": "RUSSIAN",
}
_ALSO_STOP = {
    "en": "could would may might must shall many much whose also please tell",
    "de": "wer wen wem wann warum wieso woher wohin wurde wurden viele",
    "es": "cuál cuáles cuándo cuánto cuánta cuántos cuántas cómo dónde quién quiénes",
    "fr": "quel quelle quels quelles quand quoi où comment combien pourquoi a ils elles",
}


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def language_of(text: str) -> str:
    """The ISO 639-1 code of the language whose stop words the text uses most. English wins a tie."""
    sample = {word for word in words(text[:20_000]) if word.isalpha() or not word.isascii()}
    sample -= set("abcdefghijklmnopqrstuvwxyz")
    return max(_stop_words(), key=lambda language: len(sample & _stop_words()[language]))


def terms(text: str, language: str) -> list[str]:
    """The words that carry meaning, stemmed where the language has a stemmer, and without accents."""
    stop_words = _stop_words()[language]
    kept = [word for word in words(text) if word not in stop_words]
    if stemmer := _stemmer(language):
        kept = stemmer.stemWords(kept)
    return [word if word.isascii() else _ACCENT.sub("", unicodedata.normalize("NFD", word)) for word in kept]


def _stemmer(language: str) -> Stemmer.Stemmer | None:
    try:
        return Stemmer.Stemmer(language, 0)  # a new one each time, as threads may not share one
    except KeyError:
        return None


@functools.cache
def _stop_words() -> dict[str, frozenset[str]]:
    from bm25s import stopwords  # loads numpy, which a worker that never searches can do without

    lists = {code: getattr(stopwords, f"STOPWORDS_{name}") for code, name in _SHORT_LISTS.items()}
    for code in sorted(stopwordsiso.langs() - lists.keys()):
        lists[code] = [entry for entry in stopwordsiso.stopwords(code) if " " not in entry]
    return {code: frozenset(words(" ".join([*lists[code], _ALSO_STOP.get(code, "")]))) for code in lists}
