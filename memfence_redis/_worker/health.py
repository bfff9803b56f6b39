"""A health probe. It answers from a thread, so that it can report a stalled event loop."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler

from ..errors import ConfigError


@contextlib.contextmanager
def serve_health(trouble: Callable[[], str | None], port: int, host: str = "127.0.0.1") -> Iterator[int]:
    """Answers GET /healthz with 200, or with 503 and what `trouble` returns. Gives the port it listens on."""

    class Probe(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/healthz":
                status, text = 404, "Ask for /healthz."
            else:
                status, text = (503, why) if (why := trouble()) else (200, "ok")
            body = f"{text}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):  # probes often hang up early
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    # Not HTTPServer, which looks up the host's name first and can hang on that.
    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((host, port), Probe)
    except OSError as error:
        raise ConfigError(
            f"The health probe cannot listen on {host}:{port}: {error.strerror}.", "Choose another port or host."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), name="memfence-health", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
