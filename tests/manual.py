"""Reads the manual's listings, and follows the tutorial."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def patched(code, diff):
    for hunk in diff.split("\n\n"):
        old, new = ("".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[0] != sign) for sign in "+-")
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    return code


def follow_the_tutorial(folder, python):
    """As a reader does: a block's first line names the file to write or change, or the script that `python` runs."""
    untried = set()
    for language, block in blocks(TUTORIAL):
        first, _, rest = block.partition("\n")
        if language in ("python", "diff"):
            untried.add(file := folder / first.removeprefix("# "))
            file.write_text(block if language == "python" else patched(file.read_text("utf-8"), rest), "utf-8")
        elif language == "console":
            done = python(first.removeprefix("$ python "))
            assert (done.stdout, done.stderr) == (rest, "")
            untried.clear()
    assert not untried and (folder / "shop.py").exists()
