"""Runs the command line inside the test's process, which is much quicker than starting one for each call."""

import io
import json
import sys
from dataclasses import dataclass

import pytest
import structlog
import stuck_tasks

from memfence_redis import Worker
from memfence_redis.cli import main


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(client, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("MEMFENCE_URL", client.url)
    monkeypatch.setenv("MEMFENCE_PREFIX", client.prefix)
    for name in "MEMFENCE_SECRET", "FORCE_COLOR", "TTY_COMPATIBLE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)

    def run(*args, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["memfence", *map(str, args)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as ended:
                main()
        finally:
            structlog.reset_defaults()
        return Done(ended.value.code, *capsys.readouterr())

    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
    return run


@pytest.fixture
def working(client):
    stuck_tasks.repaired.clear()
    with Worker(stuck_tasks.app, client):
        yield client
