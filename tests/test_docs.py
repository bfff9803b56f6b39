"""Every Python example in the manual runs and prints what is shown, and every link in it leads somewhere."""

import json
import os
import queue
import re
import runpy
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from manual import ROOT, TUTORIAL, blocks, follow_the_tutorial

from memfence_redis import MemFence, Worker

SERVICE = ROOT / "docs" / "service.md"
READMES = [ROOT / folder / "README.md" for folder in ("", "lua", "workers", "memfence_redis/_load")]
PAGES = [*READMES, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    if page not in (TUTORIAL, SERVICE)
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


@pytest.fixture
def posted(monkeypatch):
    """What the service has sent to its ticket system and to its webhook."""
    bodies = {"/TICKETS_URL": queue.Queue(), "/WEBHOOK_URL": queue.Queue()}

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path].put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for path in bodies:
            monkeypatch.setenv(path[1:], f"http://127.0.0.1:{server.server_port}{path}")
        yield bodies.values()
        server.shutdown()


@pytest.fixture
def service(posted, tmp_path, monkeypatch):
    from fastapi.testclient import TestClient

    with MemFence.embedded() as fence:
        monkeypatch.setenv("MEMFENCE_URL", fence.url)
        names = {}
        for code in (code for language, code in blocks(SERVICE) if language == "python"):
            (tmp_path / "listing.py").write_text(code, "utf-8")
            names |= runpy.run_path(tmp_path / "listing.py")
        web = TestClient(names["api"], headers={"X-Tenant": "acme"})
        with MemFence.sharing(names["fence"]), Worker(names["app"], fence), web:
            yield web, fence


def test_the_service_takes_a_document_through_its_approval(service, posted):
    (web, fence), (tickets, notices) = service, posted
    url, again = (web.put("/jobs/kettle", json="It is broken. It leaks.").json()["url"] for _ in range(2))
    assert again == url
    assert web.put("/jobs/kettle", json="Another.").status_code == 400
    assert web.get(url, headers={"X-Tenant": "globex"}).status_code == 400
    assert web.get(f"{url}/events", headers={"X-Tenant": "globex"}).status_code == 400

    notice = notices.get(timeout=30)
    assert (notice["kind"], notice["task_id"]) == ("approval", "acme:kettle")
    assert web.get(url).json()["state"] == "blocked"
    assert web.get("/ops/").is_client_error
    assert web.get("/ops/", headers={"X-Staff": "grace"}).is_success
    fence.approve(notice["id"], expect=notice["version"])
    assert web.get(url).json()["result"] == "It is broken"
    assert list(tickets.queue) == [{"title": "It is broken"}]

    stream = web.get(f"{url}/events").text
    assert re.findall(r"^event: (.*)", stream, re.M) == ["data", "blocked", "end"]
    resumed = web.get(f"{url}/events", headers={"Last-Event-ID": re.search(r"^id: (.*)", stream, re.M)[1]}).text
    assert re.findall(r"^event: (.*)", resumed, re.M) == ["blocked", "end"]
    for unknown in "nonsense", f"{notice['run_id']}-99":
        assert web.get(f"{url}/events", headers={"Last-Event-ID": unknown}).status_code == 400


def test_the_service_takes_a_batch_of_thousands(service):
    (web, _), titles = service, [f"Invoice {number}" for number in range(2000)]
    url = web.put("/jobs/may", json=[f"{title}. Please pay." for title in titles]).json()["url"]
    while (reply := web.get(url).json())["state"] == "running":
        pass
    assert reply == {"state": "done", "progress": [2000, 2000], "result": {"summaries": titles}}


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
