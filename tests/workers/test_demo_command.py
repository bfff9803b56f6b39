import json
import os
import re
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from harness import eventually
from mock_model import SILENCE, Raw, model_fixture, says  # noqa: F401

QUESTION = "Who built the lighthouse?"
TEXT = "# Coast\r\n\r\nThe lighthouse was built by Zoë Brandt.\r\n"
ASK = ("demo", QUESTION, "--docs", "my docs", "--no-gate")
FAKEREDIS = {"MEMFENCE_URL": "", "PATH": ""}

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def docs(tmp_path):
    (folder := tmp_path / "my docs").mkdir()
    (folder / "the coast.md").write_bytes(TEXT.encode("utf-8-sig"))
    return folder


def gone(pid):
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")  # dead, but not yet reaped
    except ProcessLookupError:
        return True
    except FileNotFoundError:
        return False


def pids_in(output):
    return [int(pid) for pid in re.search("one for each role: (.*)", output)[1].split(",")]


def line_with(text, stream):
    return next(line for line in stream if text in line)


def test_json_has_the_answer_and_exact_offsets_on_fakeredis(memfence, docs, tmp_path):
    for name in "photo.txt", "logo.png", *(f"scan {number}.pdf" for number in range(6)):
        (docs / name).write_bytes(bytes(range(256)))
    (tmp_path / "sqlite3.py").write_text("raise SystemExit('a worker imported from the current folder')")
    done = memfence(*ASK, "--json", extra_env=FAKEREDIS)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    (cited,) = outcome["evidence"]
    assert TEXT[slice(*cited["offsets"])] == cited["text"] and cited["text"] in outcome["answer"]
    assert cited["source_url"] == (docs / "the coast.md").as_uri()
    assert outcome["server"] == "a private fakeredis" and outcome["verification"]["ok"]
    (note,) = done.stderr.splitlines()
    assert note.startswith("Note: Skipped photo.txt, scan 0.pdf, scan 1.pdf, scan 2.pdf, scan 3.pdf and 2 more (")


@posix
def test_chaos_is_survived_and_stored_text_stays_text(memfence, client, docs, tmp_path):
    (docs / "[red]\x1b[2J.txt").write_text("A [bold]lighthouse[/oops] :smile: built \x1b]0;title\x07 of \u202estone.")
    (docs / "works.md").write_text("| work | year |\n|---|---|\n| The **lighthouse** | [1902](dates.md) |\n")
    done = memfence(*ASK, "--chaos")
    assert done.returncode == 0, done.stderr
    (task_id,) = client.tasks()
    for name in client.namespaces(task_id):
        assert re.search(rf"{name} +1  {client.head(task_id, name).mem_hash[:12]}", done.stdout)
    assert re.findall("SIG[A-Z]+", done.stdout).count("SIGKILL") == 2
    assert {(incident.kind, incident.agent_id) for incident in client.incidents(task_id)} >= {
        ("takeover", "retriever"),
        ("takeover", "solver"),
        ("lost", "solver"),
        ("takeover", "tool_report"),
    }
    assert "report delivered once" in done.stdout and len(list((tmp_path / "reports").iterdir())) == 1
    for shown in done.stdout, next((tmp_path / "reports").iterdir()).read_text("utf-8"):
        assert "work: The lighthouse; year: 1902" in shown and "|" not in shown
    assert "[bold]lighthouse[/oops] :smile:" in done.stdout and not set("\x1b\x07\u202e") & set(done.stdout)
    assert all(map(gone, [*pids_in(done.stdout), *map(int, re.findall(r"started (\d+)", done.stdout))]))


@posix
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_no_worker_outlives_the_demo(memfence, client, model, ending):
    model.replies.append(SILENCE)
    demo = memfence.start(*ASK, "--llm-url", model.url, "--model", "mock", stdout=subprocess.PIPE)
    pids = pids_in(line_with("Workers", demo.stdout))
    demo.send_signal(signal.Signals[ending])
    assert demo.wait(60) == (130 if ending == "SIGINT" else -9)
    eventually(lambda: all(map(gone, pids)))
    (run,) = client.runs(next(client.tasks()))
    assert run.state == ("cancelled" if ending == "SIGINT" else "running")


def test_a_failed_run_ends_with_its_cause(memfence, model):
    model.replies += [says({"queries": []}), Raw(401)]
    done = memfence(*ASK, "--llm-url", model.url, "--model", "tiny")
    assert done.returncode == 1 and "HTTP 401" in done.stderr and "Traceback" not in done.stderr
    assert [request["model"] for request in model.requests] == ["tiny", "tiny"]


@posix
def test_the_page_stays_up_and_a_silent_model_hub_holds_nothing_up(memfence, tmp_path):
    pytest.importorskip("uvicorn")
    pytest.importorskip("onnxruntime")
    with socket.create_server(("127.0.0.1", 0)) as hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        env |= {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        demo = memfence.start(*ASK, "--gate", "--ui", "--json", extra_env=env, **pipes)
        outcome = json.loads(demo.stdout.readline())
    assert "Brandt" in outcome["answer"]
    assert line_with("not measured", demo.stderr) and line_with("Ctrl-C", demo.stderr)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(outcome["ui"], timeout=60) as page:
        assert page.status == 200
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--docs", "absent"], "absent is not a folder"),
        (["--docs", "empty"], "empty holds no text"),
        (["--out", "empty/blank.txt"], "Cannot write to"),
        (["--model", "tiny"], "go together"),
    ],
)
def test_bad_usage_is_one_line_and_starts_nothing(memfence, client, tmp_path, options, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "blank.txt").touch()
    done = memfence("demo", *options)
    assert done.returncode == 2 and cause in done.stderr and done.stderr.count("\n") == 1
    assert list(client.tasks()) == []
