"""Turns text into search terms: words' stems, or in a script that has no spaces, pairs of characters."""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import snowballstemmer

from .languages import STEMMERS, STOP_WORDS

UNKNOWN_LANGUAGE = "und"

# \w leaves out marks, such as Hindi's vowel signs. Those of the widely used scripts are below U+3100.
_MARKS = "".join(mark for mark in map(chr, range(0x3100)) if unicodedata.category(mark).startswith("M"))
_SOUNDS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"  # Thai and Lao, Burmese, Khmer, kana
# Those, Han and Hangul. Korean has spaces, but joins particles to its words.
_UNSPACED = rf"(?=[^\W\d])[{_SOUNDS}\u3005\u3400-\u9fff\U00020000-\U0003ffff\uac00-\ud7af]"
_RUN = re.compile(rf"((?:{_UNSPACED}[{_MARKS}]*)+)|((?:(?!{_UNSPACED})[^\W_][{_MARKS}\u200c\u200d]*)+)")
_CHARACTER = re.compile(rf".[{_MARKS}]*")
_MERE_SOUND = re.compile(rf"[{_SOUNDS}][{_MARKS}]*")  # a Han character can be a word
_ACCENT = re.compile("(?<![иі])[\u0300-\u036f]")  # people leave accents out, but й and ї are letters


def language_of(text: str) -> str:
    """The code of the language whose stop words, and then whose letters, the text uses most. English wins a tie."""
    words = Counter(word for word in _words(text[:20_000]) if not word.isascii() or (word.isalpha() and len(word) > 1))
    letters = {letter for word in words for letter in word if not letter.isascii()}

    def fit(code: str) -> tuple[float, int]:
        return math.fsum(words[word] ** 0.5 for word in _stop_words(code)), len(letters & set(STOP_WORDS.get(code, "")))

    # English words turn up in any text, so only one that is mostly ASCII can be English.
    if 2 * sum(count for word, count in words.items() if word.isascii()) >= words.total():
        return max(STOP_WORDS, key=fit)
    return max([UNKNOWN_LANGUAGE, *(code for code in STOP_WORDS if code != "en")], key=fit)


def terms(text: str, language: str) -> list[str]:
    """The stems of the words that carry meaning."""
    return [term for word in _words(text) if (term := _term(word, language))]


def _words(text: str) -> Iterator[str]:
    """Only a dictionary could cut unspaced text into words, so each character and each pair counts as one."""
    for unspaced, word in _RUN.findall(_folded(text)):
        if word:
            yield word
        else:
            characters = _CHARACTER.findall(unspaced)
            yield from characters
            yield from map("".join, pairwise(characters))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@functools.lru_cache(maxsize=2**16)
def _term(word: str, language: str) -> str | None:
    if word in _stop_words(language) or _MERE_SOUND.fullmatch(word):
        return None
    word = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", word)))
    if STEMMERS.get(language) not in snowballstemmer.algorithms():  # it defers to PyStemmer, which has fewer
        return word
    return str(snowballstemmer.stemmer(STEMMERS[language]).stemWord(word))  # threads cannot share a stemmer


@functools.cache
def _stop_words(language: str) -> frozenset[str]:
    return frozenset(_folded(STOP_WORDS.get(language, "")).split())
