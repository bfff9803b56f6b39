"""Who the web view's server answers, and how it starts and stops."""

import http.client
import json
import signal
import socket
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from cli.stuck_tasks import refund

from memfence_redis import ApprovalRequired, ConfigError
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
    body = json.dumps({"id": asked.value.effect_id, "expect": next(client.effects()).version})
    own = f"http://{urlsplit(url).netloc}"
    for headers in {}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:9"}:
        assert fetch(f"{url}api/approve", body, **headers)[0] == 403
    assert fetch(f"{url}api/approve?id={asked.value.effect_id}")[0] == 405
    for malformed in (
        "",
        "[]",
        '{"id": 7}',
        '{"id": "\\ud800", "expect": "1"}',
        json.dumps({"id": asked.value.effect_id}),
    ):
        assert fetch(f"{url}api/approve", malformed, Origin=own)[0] == 400
    assert [effect.state for effect in client.effects()] == ["pending"]
    assert fetch(f"{url}api/approve", body, Origin=own)[0] == 200
    assert [effect.state for effect in client.effects()] == ["approved"]


def test_bad_questions_get_an_error_in_words(url):
    for query, status in ("task?task=nope", 404), ("task", 400), ("overview?runs=-1", 400), ("overview?state=x", 400):
        found, _, text = fetch(f"{url}api/{query}")
        assert found == status and json.loads(text)["error"]


def test_a_taken_port_is_named(client):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="cannot listen"):
        serve(client, taken.getsockname()[1]).__enter__()


def test_the_command_prints_its_address_and_stops_on_a_signal(memfence):
    process = memfence.start("ui", "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert fetch(json.loads(process.stdout.readline())["url"] + "api/overview")[0] == 200
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
