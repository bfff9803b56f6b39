import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from harness import BINARIES, eventually, usable

from memfence_redis import AsyncMemFence, ConfigError, MemFence

pytestmark = [pytest.mark.skipif(os.name != "posix", reason="uses file locks"), pytest.mark.usefixtures("any_binary")]

USER = """
import sys
from memfence_redis import MemFence
fence = MemFence.embedded(path=sys.argv[1])
print(fence.append("t", "list", [sys.argv[2]], agent_id="a").mem_rev, fence.url, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / ("a long name, é" * 12) / "store"


def user(path, item):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", USER, path, item], **pipes)


def ask(url, *command):
    with redis.Redis.from_url(url) as client:
        return client.execute_command(*command)


def is_down(url):
    try:
        return not ask(url, "PING")
    except redis.ConnectionError:
        return True


def items(path):
    with MemFence.embedded(path=path) as fence:
        assert fence.verify("t").ok
        return list(fence.items("t", "list"))


def write(path, item):
    with MemFence.embedded(path=path) as fence:
        fence.append("t", "list", [item], agent_id="a")
        return fence.url


async def test_it_keeps_its_data_and_stops_with_its_client(path):
    assert is_down(write(path, "one"))
    async with AsyncMemFence.embedded(str(path)) as fence:
        await fence.append("t", "list", ["two"], agent_id="a")
    assert items(path) == ["one", "two"]


def test_only_its_user_can_read_it(tmp_path):
    tmp_path.chmod(0o755)
    write(tmp_path, "one")
    assert [file.name for file in tmp_path.rglob("*") if file.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("victims", ["user", "server", "keeper and user", "keeper and server and user"])
def test_it_keeps_its_data_through_kill_9(path, victims):
    with user(path, "one") as process:
        url = process.stdout.readline().split()[1]
        server = ask(url, "INFO")["process_id"]
        keeper = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(server)]))
        for name in victims.split(" and "):
            os.kill({"user": process.pid, "server": server, "keeper": keeper}[name], signal.SIGKILL)
        if "user" in victims:
            process.wait()
        if victims == "server":
            eventually(lambda: not is_down(url))
        elif victims != "keeper and user":
            eventually(lambda: is_down(url))
        assert items(path) == ["one"]
    eventually(lambda: is_down(url))


@pytest.mark.parametrize("binary", BINARIES)
def test_half_a_transaction_is_never_applied(path, tmp_path, monkeypatch, binary):
    (tmp_path / "redis-server").symlink_to(usable(binary))
    monkeypatch.setenv("PATH", str(tmp_path))
    write(path, "one")
    (log,) = path.rglob("*.incr.aof")
    before = log.stat().st_size
    write(path, "two")
    whole = log.read_bytes()
    for end in range(before + 50, len(whole), 150):
        log.write_bytes(whole[:end])
        with MemFence.embedded(path=path) as fence:
            fence.append("another", "list", ["three"], agent_id="a")
        assert items(path) == ["one"]


def test_it_leaves_the_folders_other_files_alone(tmp_path):
    (tmp_path / "server.log").write_text("mine")
    write(tmp_path, "one")
    assert {file.name for file in tmp_path.iterdir()} == {"server.log", "memfence-data"}
    assert (tmp_path / "server.log").read_text() == "mine"


def test_a_store_that_is_moved_stays_open_for_its_users(path, tmp_path):
    with MemFence.embedded(path=path) as first, MemFence.embedded(path=path) as second:
        path.rename(tmp_path / "moved")
        write(path, "another store")
        first.close()
        second.append("t", "list", ["one"], agent_id="a")
    assert is_down(second.url)
    assert items(tmp_path / "moved") == ["one"]


def test_it_opens_in_a_program_without_standard_streams(path):
    program = "import os, sys; os.closerange(0, 3)" + USER.replace("print", "max").split(", fence.url")[0] + ", 0)"
    subprocess.run([sys.executable, "-c", program, path, "one"], check=True)
    assert items(path) == ["one"]


def test_processes_that_start_together_share_it(path):
    users = [user(path, str(number)) for number in range(4)]
    said = [process.stdout.readline().split() for process in users]
    assert sorted(rev for rev, _ in said) == ["1", "2", "3", "4"]
    with MemFence.embedded(path=path) as fence:
        for process in users:  # one of which started the server
            process.communicate()
        assert sorted(fence.items("t", "list")) == ["0", "1", "2", "3"]
    assert is_down(fence.url)


def test_clients_that_come_and_go_lose_nothing(path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: write(path, number), range(24)))
    assert sorted(items(path)) == list(range(24))


def test_a_fork_keeps_it_running(path):
    program = USER.replace(
        "sys.stdin.read()", "import os\nif not os.fork():\n sys.stdin.read()\n print(*fence.tasks())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", program, path, "one"], **pipes) as parent:
        parent.wait()
        assert parent.communicate()[0].splitlines()[1] == "t"


def test_a_link_is_the_same_store_and_a_copy_is_another(path, tmp_path):
    with MemFence.embedded(path=path) as fence:
        fence.append("t", "list", ["one"], agent_id="a")
        (tmp_path / "link").symlink_to(path)
        write(tmp_path / "link", "two")
        write(shutil.copytree(path, tmp_path / "copy"), "three")
        assert list(fence.items("t", "list")) == ["one", "two"]
    assert items(tmp_path / "copy") == ["one", "two", "three"]


def test_any_server_opens_what_another_wrote(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    servers = [*BINARIES, BINARIES[0]]
    for number, binary in enumerate(servers):
        (tmp_path / "redis-server").unlink(missing_ok=True)
        (tmp_path / "redis-server").symlink_to(usable(binary))
        with MemFence.embedded(path=path) as fence:
            fence.append("t", "list", [number], agent_id="a")
            fence.submit("nobody", number, task_id="t")
            ask(fence.url, "BGREWRITEAOF")
            eventually(lambda: not ask(fence.url, "INFO")["aof_rewrite_in_progress"])
    assert items(path) == list(range(len(servers)))


def test_without_a_real_server_it_says_how_to_get_one(path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigError, match="apt install redis-server"):
        MemFence.embedded(path=path)
    assert not path.parent.exists()


def test_a_damaged_store_is_refused_and_left_as_it_is(path):
    write(path, "one")
    (log,) = path.rglob("*.incr.aof")
    log.write_bytes(damaged := b"garbage" + log.read_bytes())
    with pytest.raises(ConfigError, match=r"ended at once.*server\.log"):
        MemFence.embedded(path=path)
    assert log.read_bytes() == damaged


@pytest.mark.parametrize("wrong", ["", 7, __file__])
def test_what_is_no_folder_is_refused(wrong):
    with pytest.raises(ConfigError, match="folder"):
        MemFence.embedded(path=wrong)
