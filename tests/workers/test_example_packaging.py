import json
import os
import shlex
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from memfence_redis import MemFence
from memfence_redis._embedded.workspace import Workspace

ROOT = Path(__file__).parents[2]


def test_the_wheel_alone_answers_from_its_own_docs(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(ROOT))
    (wheel,) = builder.build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed := tmp_path / "installed")
    assert not list(installed.rglob("*.pyi"))  # the checkout's stubs would hide the modules beside them
    assert {"page.html", "page.js"} <= {path.name for path in (installed / "memfence_redis/workers/chat").iterdir()}
    env = {name: value for name, value in os.environ.items() if not name.startswith("MEMFENCE_")}
    env["PYTHONPATH"] = os.pathsep.join([str(installed), sysconfig.get_path("purelib")])
    command = [sys.executable, "-m", "memfence_redis", "demo", "--json", "--no-gate"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    assert "another worker" in outcome["answer"].lower()  # however the page on leases comes to put it
    assert outcome["evidence"][0]["source_url"].startswith((installed / "memfence_redis" / "docs").as_uri())


def test_mypy_sees_the_examples_from_a_users_program(tmp_path):
    pytest.importorskip("mypy")
    modules = sorted(path.stem for path in (ROOT / "workers").glob("[!_]*.py"))
    (tmp_path / "program.py").write_text(
        "".join(f"import memfence_redis.workers.{module}\n" for module in modules)
        + "from memfence_redis.workers.pipeline import app\n"
        + "from memfence_redis.workers import search\n"
        + "reveal_type(app)\nreveal_type(search.plan_queries('Why?'))\n"
    )
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = true\n[mypy-openai.*]\nfollow_imports = skip\n")  # it is huge
    done = subprocess.run([sys.executable, "-m", "mypy", "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert '.App"' in done.stdout and 'str]"' in done.stdout


def test_the_compose_files_commands_work_as_plain_processes(memfence, any_binary, tmp_path):
    services = pytest.importorskip("yaml").safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    _, *settings = shlex.split(services.pop("redis")["command"])
    (tmp_path / "a.txt").write_text("The lighthouse was built by Ada Brandt.")
    with Workspace() as workspace:
        port = str(workspace.reserve_port())
        place = ["--bind", "127.0.0.1", "--port", port, "--dir", workspace.folder]
        workspace.spawn([any_binary, *settings, *place], workspace.folder / "log")
        with MemFence.from_url(f"redis://127.0.0.1:{port}", patience=60) as fence:
            run = fence.submit("planner", {"question": "Who built the lighthouse?", "docs": ".", "gate": False})
            for service in services.values():
                _, *arguments = shlex.split(service["command"].replace("8080", "0"))  # they share one host here
                memfence.start(*arguments, extra_env={"MEMFENCE_URL": fence.url, "MEMFENCE_PREFIX": fence.prefix})
            assert "Ada Brandt" in Path(run.result(100)["report"]).read_text()
