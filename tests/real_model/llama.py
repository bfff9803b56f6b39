"""A real model on loopback, behind a relay that records each request and cuts one turn short.

It needs llama.cpp's `llama-server` on PATH, and in MEMFENCE_TEST_GGUF a model from make_gguf.py.

One thing is forced. So small a model seldom picks the right tool, so a conversation's first request offers only
`refund`, requires a call, and begins the reply with the tag that opens one. The call's arguments and every other reply
are the model's own.
"""

import contextlib
import http.client
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from harness import eventually

from memfence_redis._embedded.workspace import Workspace

ASKING, FOLLOWING_UP = "Refund 4000 cents of order A1.", "Thank you. Was I paid? Answer in one short sentence."
PATIENCE = 200  # seconds, for one thread of a busy machine
each_ending = pytest.mark.parametrize("ending", ["stop", "failure"])


def connection_to(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE))


def is_ready(port):
    with contextlib.suppress(ConnectionError), connection_to(port) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200


@pytest.fixture(scope="session", name="llama_port")
def llama_fixture():
    binary, weights = shutil.which("llama-server"), os.environ.get("MEMFENCE_TEST_GGUF")
    if not (binary and weights):
        pytest.fail("Put llama-server on PATH, and a model's file in MEMFENCE_TEST_GGUF.")
    with Workspace() as workspace:
        port, template = workspace.reserve_port(), Path(__file__).with_name("tools.jinja")
        options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 4096 --temp 0 --predict 300"
        command = [binary, "--model", Path(weights).resolve(), "--jinja", "--chat-template-file", template]
        workspace.spawn([*command, *options.split()], workspace.folder / "log")
        eventually(lambda: is_ready(port))
        yield port


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request)
        if len(server.requests) == 1:
            tools = [tool for tool in request["tools"] if tool["function"]["name"] == "refund"]
            request = request | {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
            request["messages"] = [*request["messages"], {"role": "assistant", "content": "<tool_call>\n"}]
        elif len(server.requests) == 2:  # which reports the refund
            server.reached.set()
            if server.ending == "stop":
                server.closing.wait()
            else:
                self.send_error(400)
            return
        with connection_to(server.llama_port) as connection, contextlib.suppress(ConnectionError):
            connection.request("POST", self.path, json.dumps(request), {"Content-Type": "application/json"})
            reply = connection.getresponse()
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.getheader("Content-Type"))
            self.end_headers()
            while piece := reply.read1():
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


@pytest.fixture(name="model")
def model_fixture(llama_port, ending, monkeypatch):
    """Its second request sets `.reached`, and is then refused, or left open for the test to stop."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.llama_port, server.ending, server.requests = llama_port, ending, []
        server.reached, server.closing = threading.Event(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def check_the_next_turn_knew(model):
    messages = model.requests[2]["messages"]
    (call,) = [call for message in messages for call in message.get("tool_calls") or ()]
    (result,) = [message for message in messages if message["role"] == "tool"]
    assert ASKING in str([message["content"] for message in messages if message["role"] == "user"])
    assert (call["function"]["name"], result["tool_call_id"]) == ("refund", call["id"])
    assert "refunded" in result["content"]
    assert "4000" in result["content"]
    assert FOLLOWING_UP in str(messages[-1]["content"])
