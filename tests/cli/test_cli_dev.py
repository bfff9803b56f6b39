import json
import os
import shutil
import signal
import subprocess
import urllib.request

import pytest
from harness import eventually

from memfence_redis import MemFence

pytestmark = [pytest.mark.skipif(os.name != "posix", reason="uses signals"), pytest.mark.usefixtures("any_binary")]

NO_URL = {"MEMFENCE_URL": "", "MEMFENCE_PREFIX": ""}
AGENTS = """
import os
from memfence_redis import App

app = App()

def pay():
    with open("gate") as gate:
        return gate.read()

@app.role("echo")
async def echo(step):
    return "{version}"

@app.role("payer")
async def payer(step):
    return "{version} " + await step.effect(pay, {{}})
"""


@pytest.fixture
def save(tmp_path):
    os.mkfifo(tmp_path / "gate")

    def write(version):
        (tmp_path / "agents.py").write_text(AGENTS.format(version=version))

    write("v1")
    return write


@pytest.fixture
def dev(memfence, save):
    def start():
        process = memfence.start(
            "dev", "agents:app", "--json", extra_env=NO_URL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        return process, json.loads(process.stdout.readline())

    return start


def hears(process, words):
    assert any(words in line for line in process.stderr)


def test_other_commands_find_its_store_then_and_later(dev, memfence, tmp_path):
    process, said = dev()
    assert said["store"] == str(tmp_path / ".memfence")
    assert "v1" in memfence("submit", "echo", "--task", "ada", "--wait", extra_env=NO_URL).stdout
    if said["ui"]:
        with urllib.request.urlopen(said["ui"]) as page:
            assert b"memfence" in page.read()
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 0
    assert "ada" in memfence("tasks", extra_env=NO_URL).stdout
    assert "ada" not in memfence("tasks").stdout  # a URL goes first


def test_a_change_brings_new_code_and_cuts_no_tool_short(dev, save, tmp_path):
    process, said = dev()
    with MemFence.embedded(path=said["store"]) as fence:
        paying = fence.submit("payer")
        with (tmp_path / "gate").open("w") as gate:  # once the tool is running
            save("v2")
            eventually(lambda: fence.submit("echo").result(30) == "v2")
            gate.write("paid")
        assert paying.result(30) == "v1 paid"

        save('" syntax error')
        hears(process, "The worker has ended")
        waiting = fence.submit("echo")
        save("v3")
        assert waiting.result(30) == "v3"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_it_ends_its_worker_finishes_and_goes(dev, tmp_path, how):
    process, said = dev()
    with MemFence.embedded(path=said["store"]) as fence:
        fence.submit("payer", task_id="ada")
    with (tmp_path / "gate").open("w") as gate:
        process.send_signal(how)
        hears(process, "worker_draining")
        gate.write("paid")
    process.communicate()  # which lasts as long as the worker has the pipes
    with MemFence.embedded(path=said["store"]) as fence:
        assert [run.state for run in fence.runs("ada")] == ["done"]


def test_it_follows_a_package_that_is_swapped_in_and_outlives_an_odd_file(dev, tmp_path, tmp_path_factory):
    def package(folder, version):
        folder.mkdir()
        (folder / "__init__.py").write_text(AGENTS.format(version=version))
        return folder

    (tmp_path / "agents.py").unlink()
    package(tmp_path / "agents", "v1")
    process, said = dev()
    with MemFence.embedded(path=said["store"]) as fence:
        (tmp_path / os.fsdecode(b"caf\xe9.txt")).touch()
        assert fence.submit("echo").result(30) == "v1"
        (tmp_path / "agents").rename(tmp_path_factory.mktemp("old") / "agents")
        package(tmp_path_factory.mktemp("new") / "agents", "v2").rename(tmp_path / "agents")
        eventually(lambda: fence.submit("echo").result(30) == "v2")
    assert process.poll() is None


def test_its_worker_stays_with_its_store_and_it_ends_when_that_is_deleted(dev, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "agents.py").write_text(AGENTS.format(version="v1") + "os.chdir('data')")
    with MemFence.embedded(path=tmp_path / "data" / ".memfence"):
        process, said = dev()
        with MemFence.embedded(path=said["store"]) as fence:
            assert fence.submit("echo").result(30) == "v1"
    shutil.rmtree(said["store"])
    assert "has been moved or deleted" in process.communicate()[1]


def test_a_tool_can_print_after_the_terminal_has_gone(memfence, tmp_path, save):
    (tmp_path / "agents.py").write_text(
        AGENTS.format(version="v1").replace("return gate.read()", "return str(print(gate.read(), flush=True))")
    )
    window, terminal = os.openpty()
    with MemFence.embedded(path=tmp_path / ".memfence") as fence:
        process = memfence.start("dev", "agents:app", extra_env=NO_URL, stdout=terminal, stderr=subprocess.PIPE)
        run = fence.submit("payer")
        with (tmp_path / "gate").open("w"):
            os.close(window)
            os.close(terminal)
            process.send_signal(signal.SIGHUP)
            hears(process, "worker_draining")
        assert run.result(30) == "v1 None"


def test_in_the_wrong_folder_it_leaves_no_store(memfence, tmp_path):
    done = memfence("dev", "shop:app", extra_env=NO_URL)
    assert (done.returncode, "There is no module 'shop'" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_with_a_url_it_uses_that_redis(memfence, client, save, tmp_path):
    process = memfence.start("dev", "agents:app", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert client.submit("echo").result(60) == "v1"
    process.terminate()
    process.communicate()
    assert not (tmp_path / ".memfence").exists()
