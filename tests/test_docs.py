"""Every Python example in the manual runs and prints what is shown, and every link in it leads somewhere."""

import os
import re
import subprocess
import sys

import pytest
from manual import ROOT, TUTORIAL, blocks, follow_the_tutorial

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "lua" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    if page != TUTORIAL
    for number, code in enumerate((code for language, code in blocks(page) if language == "python"), 1)
]


def run(script, folder):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MEMFENCE_", "OTEL_"))}
    env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
    done = subprocess.run([sys.executable, script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, tmp_path):
    (tmp_path / "example.py").write_text(code, "utf-8")
    run("example.py", tmp_path)


def test_the_tutorial_prints_what_it_shows(tmp_path):
    follow_the_tutorial(tmp_path, lambda script: run(script, tmp_path))


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8")))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_architecture_names_files_and_functions_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    named = re.findall(r"`([\w/]+\.(?:py|lua))`(?:, `(\w+)` \|)?", text)
    assert len(named) > 30
    for path, function in named:
        source = (ROOT / ("" if path.startswith(("lua/", "tests/")) else "memfence_redis") / path).read_text("utf-8")
        assert not function or f"def {function}(" in source, (path, function)
