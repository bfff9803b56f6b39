"""Text as it stands inside the fence, and back.

Two rules keep content from passing for structure:

1. Every line of content starts with a quote mark, and no heading or label does. The structure rests
   on this rule alone, so it also holds against look-alikes that nobody has listed.
2. What could still mislead a tokenizer or a model (other line separators, chat-template tokens, the
   headings, hidden characters) has one character spelled as a reference: `&#x3C;|im_start|>`.

Nothing is ever deleted, since deleting a token can join its neighbours into a new one.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator

QUOTE = "> "
DATAMARK = "^"

_INVISIBLE = "\0"
_LOOK_ALIKES = {
    "a": "аαᴀɑ", "b": "вβʙ", "c": "сϲςᴄ", "d": "ԁᴅ", "e": "еεᴇ", "g": "ɡɢԍ", "h": "нηһʜ", "i": "іιıɪӏ",
    "k": "кκᴋ", "l": "ʟ", "m": "мμᴍ", "n": "νɴ", "o": "оοᴏ0", "p": "рρᴘ", "r": "ʀг", "s": "ѕꜱ",
    "t": "тτᴛ", "u": "ᴜս", "v": "ѵᴠ", "y": "уυүʏ", "<": "‹〈⟨˂ᐸ", ">": "›〉⟩˃ᐳ", "|": "¦ǀ∣│",
    "[": "【⟦〔", "]": "】⟧〕", "-": "‐‒–—―−─", "_": "▁",
}  # fmt: skip
_LATIN = {twin: plain for plain, twins in _LOOK_ALIKES.items() for twin in twins}


class _Skeleton(dict[int, str]):
    """A `str.translate` table from each character to the one it looks like, so positions are kept."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        if unicodedata.category(char) in ("Cf", "Mn", "Me"):
            plain = _INVISIBLE
        elif char.isspace() and char != "\n":
            plain = " "
        else:
            plain = unicodedata.normalize("NFKD", char)[0].lower()[0]
        self[code] = _LATIN.get(plain, plain)
        return self[code]


_SKELETON = _Skeleton()


def _any_of(words: str) -> str:
    """A pattern for any of the words, however many invisible characters are strewn in."""
    return "(?:" + "|".join(r"\x00*".join(word) for word in words.split()) + ")"


_ANGLE_TOKENS = _any_of(
    "s sys bos eos pad unk sop eop think system user assistant start_of_turn end_of_turn start_of_image "
    "im_start im_end tool_call tool_calls tool_response tool_result function_calls function_results"
)
_SQUARE_TOKENS = _any_of("inst system_prompt available_tools tool_calls tool_results tool_content call_id think gmask")
_PAD = r"[\x00 /]*"
_TEMPLATE_TOKEN = re.compile(
    rf"<(?=\x00*\||\w{{1,32}}\|>|extra_id_|seed:|{_PAD}{_ANGLE_TOKENS}{_PAD}>)"
    rf"|\[(?={_PAD}{_SQUARE_TOKENS}{_PAD}\])"
)
_HEADING = re.compile(
    _any_of("system user retrieved tool") + r"\x00*( )(?=[\x00 ]*" + _any_of("rules message memory results") + ")"
)
_LABEL = re.compile(r"--[\x00 ]*" + _any_of("item left") + r"\x00*( )")
_IN_A_SENTENCE = re.compile(r"(?<=\w )[A-Za-z][a-z]+ [a-z]+|[A-Za-z][a-z]+ [a-z]+ \w")

_FLAGS = "|".join(
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in region) + "\U000e007f"
    for region in ("gbeng", "gbsct", "gbwls")
)
# Controls, line separators, direction overrides, lone surrogates, and the tag characters, which hide
# ASCII from people but not from models. Three emoji flags are the only honest use of those.
_UNSAFE = re.compile(
    rf"{_FLAGS}|(&(?=#)|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202d\u202e\ud800-\udfff\U000e0000-\U000e007f])"
)
_REFERENCE = re.compile(r"&#x((?:10|[0-9A-F])?[0-9A-F]{1,4});")


def _misleading_positions(text: str) -> Iterator[int]:
    skeleton = text.translate(_SKELETON)
    yield from (found.start() for found in _UNSAFE.finditer(text) if found[1])
    yield from (found.start() for found in _TEMPLATE_TOKEN.finditer(skeleton))
    yield from (found.start(1) for found in _LABEL.finditer(skeleton))
    for found in _HEADING.finditer(skeleton):
        if not _IN_A_SENTENCE.match(text, found.start()):  # "answer the user message" is ordinary text
            yield found.start(1)


def _reference(char: str) -> str:
    return f"&#x{ord(char):X};"


def escape(text: str) -> str:
    """Defuse whatever looks like structure. `\\n` is the only line separator left."""
    pieces: list[str] = []
    done = 0
    for position in sorted(set(_misleading_positions(text))):
        pieces += text[done:position], _reference(text[position])
        done = position + 1
    return "".join(pieces) + text[done:]


def quote(text: str, *, datamark: bool = False) -> str:
    """Escape the text and mark each line as content. Datamarking marks each gap between words too."""
    text, mark = escape(text), QUOTE
    if datamark:
        text, mark = text.replace(DATAMARK, _reference(DATAMARK)).replace(" ", DATAMARK), DATAMARK
    return mark + text.replace("\n", "\n" + mark)


def is_quoted(line: str) -> bool:
    return line.startswith((QUOTE, DATAMARK))


def unquote(lines: Iterable[str]) -> str:
    """The inverse of `quote`, given the lines it made."""
    text = "\n".join(
        line[len(DATAMARK) :].replace(DATAMARK, " ") if line.startswith(DATAMARK) else line[len(QUOTE) :]
        for line in lines
    )
    return _REFERENCE.sub(lambda found: chr(int(found[1], 16)), text)
