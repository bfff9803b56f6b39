"""What a new user does first, on the newest dependencies. It needs a package index, so `make test-installs` runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from manual import ROOT, blocks, follow_the_tutorial

UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.wide)])
def installed(request, tmp_path_factory):
    """The programs' folder of a venv that holds a plain install, and nothing else."""
    folder = tmp_path_factory.mktemp(request.param)

    def uv(*words):
        subprocess.run([UV, "--quiet", *words], cwd=folder, check=True)

    source = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        uv("build", "--out-dir", folder, ROOT)  # by way of the sdist, which is so tried too
        (source,) = folder.glob("*.whl")
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--refresh", "--compile-bytecode", "--python", "venv", source)
    return folder / "venv" / "bin"


@pytest.mark.parametrize("server", ["fakeredis", "redis-server"])
def test_the_readme_the_tutorial_and_the_demo(installed, server, any_binary, tmp_path):
    (path := tmp_path / "bin").mkdir()
    if server != "fakeredis":
        (path / server).symlink_to(any_binary)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MEMFENCE_", "PYTHON"))}

    def run(program, *words):
        done = subprocess.run(
            [installed / program, *words], cwd=tmp_path, env=env | {"PATH": str(path)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    (program,) = (code for language, code in blocks(ROOT / "README.md") if language == "python")
    (tmp_path / "readme.py").write_text(program, "utf-8")
    assert run("python", "readme.py").stdout == "to team@example.com: IS IT FENCED?\nIS IT FENCED? True\n"
    follow_the_tutorial(tmp_path, lambda script: run("python", script))
    outcome = json.loads(run("memfence", "demo", "--json").stdout)
    assert server in outcome["server"]
    assert "another worker" in outcome["answer"].lower()
    assert outcome["evidence"][0]["source_url"].startswith(installed.parent.as_uri())
