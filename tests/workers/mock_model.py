"""An OpenAI-compatible endpoint on loopback, which gives the replies that a test scripts."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

KEY = "sk-not-a-real-key"
SILENCE = object()


@dataclass
class Raw:
    status: int
    body: str = "{}"
    headers: dict = field(default_factory=dict)
    keep_alive: str = ""  # sent after the body, again and again


def says(content):
    text = content if isinstance(content, str) else json.dumps(content)
    return Raw(200, json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]}))


def stalls(keep_alive, *deltas):
    body = "".join(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas)
    return Raw(200, body, {"Content-Type": "text/event-stream"}, keep_alive)


def calls(name, signature=None, **arguments):
    call = {"id": f"call-{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    call |= {"extra_content": signature} if signature else {}
    return Raw(200, json.dumps({"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]}))


def streams(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": finish}]})
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return Raw(200, body, {"Content-Type": "text/event-stream"})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({**request, "authorization": self.headers["Authorization"]})
        reply = self.server.replies.pop(0) if self.server.replies else Raw(404)
        if reply is SILENCE:
            self.server.closing.wait()
            return
        reply = reply(request) if callable(reply) else reply
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body.encode())
        with contextlib.suppress(ConnectionError):
            while reply.keep_alive and not self.server.closing.wait(0.02):
                self.wfile.write(reply.keep_alive.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(name="model")
def model_fixture(monkeypatch):
    """Append to `.replies`, and read `.requests`."""
    pytest.importorskip("openai")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.requests, server.closing = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        settings = {"MEMFENCE_LLM_URL": server.url, "MEMFENCE_LLM_MODEL": "mock", "OPENAI_API_KEY": KEY}
        for name, value in {**settings, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
