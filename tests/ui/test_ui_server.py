"""Who the web view's server answers, and how it starts and stops."""

import http.client
import json
import signal
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from cli import stuck_tasks
from cli.stuck_tasks import refund

from memfence_redis import ApprovalRequired, ConfigError, Worker
from memfence_redis.ui import serve

pytest.importorskip("starlette")
pytest.importorskip("uvicorn")


def fetch(url, body=None, **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", f"{parts.path}?{parts.query}", body, headers)
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.read().decode()


@pytest.fixture
def url(client):
    with serve(client) as address:
        yield address


def test_it_needs_the_token_and_a_loopback_name(url):
    status, headers, _ = fetch(url)
    assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"]
    assert urlsplit(url).hostname == "127.0.0.1"
    root = f"http://{urlsplit(url).netloc}"
    for address in f"{root}/", f"{root}/api/overview", f"{url[:-2]}/api/overview", f"{root}/%C3%A9/":
        assert fetch(address)[0] == 403
    assert fetch(url, Host="localhost:9")[0] == 200
    assert fetch(url, Host="localhost.example")[0] == 403
    assert fetch(f"{url}api/overview", Origin="http://other.example")[0] == 403


def test_only_the_page_itself_can_decide(url, client):
    with pytest.raises(ApprovalRequired) as asked:
        client.effect(refund, {"order": 1, "amount": 80}, key="k", agent_id="support")
    body, own = json.dumps({"id": asked.value.effect_id}), f"http://{urlsplit(url).netloc}"
    for headers in {}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:9"}:
        assert fetch(f"{url}api/approve", body, **headers)[0] == 403
    assert fetch(f"{url}api/approve?id={asked.value.effect_id}")[0] == 405
    for malformed in "", "[]", '{"id": 7}', '{"id": "\\ud800"}':
        assert fetch(f"{url}api/approve", malformed, Origin=own)[0] == 400
    assert [effect.state for effect in client.effects()] == ["pending"]
    assert fetch(f"{url}api/approve", body, Origin=own)[0] == 200
    assert [effect.state for effect in client.effects()] == ["approved"]


def test_bad_questions_get_an_error_in_words(url):
    for query, status in ("task?task=nope", 404), ("task", 400), ("overview?runs=-1", 400), ("overview?state=x", 400):
        found, _, text = fetch(f"{url}api/{query}")
        assert found == status and json.loads(text)["error"]


FIRST_RELEASE_ASKED = """
import sys, orjson
from memfence_redis import MemFence
from memfence_redis.ui import _api
from urllib.parse import parse_qsl
with MemFence.from_url(sys.argv[1], prefix=sys.argv[2]) as fence:
    asked = [query.partition("?") for query in sys.argv[3:]]
    replies = [getattr(_api, name)(fence, _api.Fields(dict(parse_qsl(fields)))) for name, _, fields in asked]
    print(orjson.dumps([[one.__name__ for one in _api.ACTIONS], *replies], default=dict).decode())
"""


def paths(value, path=""):
    """Each field at any depth, with its type."""
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else (("[]", item) for item in value):
            yield from paths(inner, f"{path}/{name}")
    if value is not None:
        yield path, type(value)


def test_the_first_releases_routes_keep_their_fields(url, client, first_release):
    stuck_tasks.repaired.clear()
    with Worker(stuck_tasks.app, client):
        client.submit("planner", 2, task_id="t").result(60)
        stuck_tasks.stuck(client, "parser")
        stuck_tasks.stuck(client, "support")
    queries = "overview", "task?task=t", "entry?task=t&mem_ns=retrieve&mem_rev=1"
    command = sys.executable, "-c", FIRST_RELEASE_ASKED, client.url, client.prefix, *queries
    actions, *replies = json.loads(subprocess.check_output(command, cwd=first_release, timeout=100))
    for query, then in zip(queries, replies, strict=True):
        assert {*paths(then)} - {*paths(json.loads(fetch(f"{url}api/{query}")[2]))} == set()
    for action in actions:
        assert fetch(f"{url}api/{action}", "{}", Origin=f"http://{urlsplit(url).netloc}")[0] == 400


def test_a_taken_port_is_named(client):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="cannot listen"):
        serve(client, taken.getsockname()[1]).__enter__()


def test_the_command_prints_its_address_and_stops_on_a_signal(memfence):
    process = memfence.start("ui", "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert fetch(json.loads(process.stdout.readline())["url"] + "api/overview")[0] == 200
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
