"""Assembles a Lua script, and reads the contract that it opens with. `lua/README.md` describes both."""

import hashlib
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .._util.shipped import shipped
from .keys import KEY_ORDER, TASK_KEYS

_CLAUSE = re.compile(r"^-- (keys|args|blobs|outcomes|reply): (.*)$", re.MULTILINE)
_INCLUDE = re.compile(r"^--#include (\w+)\n", re.MULTILINE)
_FUNCTION = re.compile(r"^(?:--.*\n)*local function (\w+)\((?:.*\n)+?end\n", re.MULTILINE)
_DECLARATION = re.compile(r"^local (function )?(?P<names>\w+(, \w+)*)(?P<value>\(| =)?", re.MULTILINE)
_BATCHED = "--#include batch\n"
_FIRST_BLOB = 3  # in ARGV, after the arguments and the call's number


class Contract(NamedTuple):
    """In `args` and `blobs`, a name that ends in "?" is optional. A last blob that ends in "..." is a list."""

    keys: tuple[str, ...]
    args: tuple[str, ...]
    blobs: tuple[str, ...]
    outcomes: tuple[str, ...]
    reply: tuple[str, ...]
    source: bytes
    sha: bytes


def names() -> list[str]:
    """Every script, such as "memory/commit"."""
    return sorted(name for name in _texts(shipped("lua")) if not name.startswith("lib/"))


@cache
def load(name: str) -> Contract:
    source = _whole(name).encode()
    sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    return Contract(**_clauses_of(name), source=source, sha=sha)


def _whole(name: str) -> str:
    text, clauses = _text_of(name), _clauses_of(name)
    keys, blobs = clauses["keys"], clauses["blobs"]
    bindings = _bindings(keys, ()) + _member_bindings(keys, blobs) if _BATCHED in text else _bindings(keys, blobs)
    *libraries, own = _with_includes(text, set())
    uses = _words(own)
    for library in reversed(libraries):
        library = _without_unused(library, uses)
        own = _in_a_block(library, uses) + own
        uses += _words(library)
    return bindings + own


def _words(code: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", re.sub(r"--.*", "", code)))


def _without_unused(library: str, later: Counter[str]) -> str:
    """Redis builds each function anew on each call, which would add up to 37% to a script that is called alone."""
    uses = _words(library)
    for function in reversed(list(_FUNCTION.finditer(library))):  # each is defined before those that call it
        if not later[function[1]] and uses[function[1]] == (own := _words(function[0]))[function[1]]:
            uses.subtract(own)
            library = library[: function.start()] + library[function.end() :]
    return library


def _in_a_block(library: str, later: Counter[str]) -> str:
    """Lua allows only 200 names at a time, so those that no later file uses end with their own."""
    shared = []

    def declared(match: re.Match[str]) -> str:
        if not any(later[name] for name in match["names"].split(", ")):
            return match[0]
        shared.append(match["names"])
        return match[0].removeprefix("local ") if match["value"] else ""

    block = _DECLARATION.sub(declared, library)
    return "".join(f"local {names}\n" for names in shared) + (f"do\n{block}end\n" if _words(block) else "")


def _clauses_of(name: str) -> dict[str, tuple[str, ...]]:
    clauses = dict.fromkeys(("keys", "args", "blobs", "outcomes", "reply"), tuple[str, ...]())
    for clause, words in _CLAUSE.findall(_text_of(name)):  # a long one is given on several lines
        clauses[clause] += tuple(words.split())
    return clauses | {"keys": tuple(sorted(clauses["keys"], key=KEY_ORDER.index))}


def _text_of(name: str) -> str:
    return _texts(shipped("lua"))[name]


@cache
def _texts(folder: Path) -> dict[str, str]:
    """All are read with the first, so that recording a result never has to open a file."""
    return {f"{file.parent.name}/{file.stem}": file.read_text(encoding="utf-8") for file in folder.glob("*/*.lua")}


def _bindings(keys: tuple[str, ...], blobs: tuple[str, ...]) -> str:
    """Gives the script its keys by name in K, and its blobs in B, so that it counts no positions."""
    lines = ["local K = {", *(f"  {key} = KEYS[{number}]," for number, key in enumerate(keys, 1)), "}"]
    if blobs:
        lines += ["local B = {", *(_blob_binding(*blob) for blob in enumerate(blobs, _FIRST_BLOB)), "}"]
    return "\n".join(lines) + "\n"


def _member_bindings(keys: tuple[str, ...], blobs: tuple[str, ...]) -> str:
    """For lua/lib/batch.lua. The further members' keys follow the script's own, and each one's blobs the last one's."""
    size = len(TASK_KEYS)
    lines = [
        "local B",
        "local function bind_member(number, first_blob)",
        f"  local at = number == 1 and 0 or {len(keys)} + {size} * (number - 2)",
        *(f"  K.{key} = KEYS[at + {number}]" for number, key in enumerate(TASK_KEYS, 1)),
        "  B = {",
        *(_blob_binding(f"first_blob + {number}", blob) for number, blob in enumerate(blobs, _FIRST_BLOB)),
        "  }",
        "end",
    ]
    return "\n".join(lines) + "\n"


def _blob_binding(position: int | str, blob: str) -> str:
    if blob.endswith("..."):
        return f"  {blob.rstrip('.')} = function(index) return ARGV[{position} + index] end,"
    return f"  {blob.rstrip('?')} = ARGV[{position}] ~= '' and ARGV[{position}],"


def _with_includes(text: str, seen: set[str]) -> list[str]:
    """Each file's text, after those that it includes."""
    texts = []
    for name in _INCLUDE.findall(text):
        if name not in seen:
            seen.add(name)
            texts += _with_includes(_text_of(f"lib/{name}"), seen)
    return [*texts, _INCLUDE.sub("", text)]
