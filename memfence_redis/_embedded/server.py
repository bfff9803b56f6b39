"""One real server process, which can be killed, restarted and suspended."""

from __future__ import annotations

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

import redis

from ..errors import ConfigError
from . import binaries
from .workspace import HOST, LOOPBACK, Closing, Host, Workspace, wait_until

ACL_USER = "app"

Setting = tuple[object, ...]
"""One line of redis.conf, such as ("maxmemory", "10mb")."""


class Server(Closing):
    """A server on loopback or on another `host`, ready when the constructor returns.

    `url` is for the code under test. `admin` is a client with every right, which decodes replies.
    With `acl`, a rule such as "~shop:* +@all -@admin", `url` logs in as a user limited by that rule.
    With `append_only`, every acknowledged write survives `restart`; otherwise it comes back empty.
    A server that is given a `workspace` shares it with its group, which closes it.
    """

    _flags: tuple[str, ...] = ()

    def __init__(
        self,
        binary: str | None = None,
        *,
        append_only: bool = False,
        password: str | None = None,
        acl: str | None = None,
        tls: bool = False,
        unix: bool = False,
        settings: tuple[Setting, ...] = (),
        workspace: Workspace | None = None,
        host: Host = LOOPBACK,
    ) -> None:
        if tls and unix:
            raise ConfigError("TLS does not run over a Unix socket.", "Choose either tls= or unix=.")
        self.binary, self.host = binary or binaries.require(), host
        # Under an ACL the default user is locked too, or a client that forgot to log in would go unnoticed.
        self.password = password or (secrets.token_hex(16) if acl else None)
        self.credentials = credentials(ACL_USER if acl else "", self.password)
        self._owns_workspace = workspace is None
        self._workspace = workspace or Workspace()
        self._process: subprocess.Popen[bytes] | None = None
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=self._workspace.folder))
        self.port = 0 if unix else self._workspace.reserve_port()
        self._config, self._log = self.folder / "server.conf", self.folder / "server.log"
        socket, certificate, key = (self.folder / name for name in ("socket", "cert.pem", "key.pem"))

        self._configure(("dir", self.folder), ("bind", host.address), ("save", ""))
        if unix:
            scheme, place = "unix", quote(str(socket))
            self._configure(("port", 0), ("unixsocket", socket), ("unixsocketperm", 700))
        elif tls:
            scheme, place = "rediss", f"{HOST}:{self.port}/0?ssl_ca_certs={quote(str(certificate))}"
            self._configure(("port", 0), ("tls-port", self.port), ("tls-auth-clients", "no"))
            self._configure(("tls-cert-file", certificate), ("tls-key-file", key))
        else:
            scheme, place = "redis", f"{host.address}:{self.port}/0"
            self._configure(("port", self.port))
        if append_only:
            self._configure(("appendonly", "yes"), ("appendfsync", "always"))
        if self.password:
            self._configure(("requirepass", self.password), ("masterauth", self.password))
        if acl:
            self._configure(("user", ACL_USER, "on", f">{self.password}", *acl.split()))

        self.url = f"{scheme}://{self.credentials}{place}"
        self.admin = redis.Redis.from_url(
            f"{scheme}://{place}", password=self.password, decode_responses=True, protocol=2
        )
        try:
            if tls:
                _make_certificate(certificate, key)
            self.start(*settings)
        except BaseException:
            self.close()
            raise

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def address(self) -> tuple[str, int]:
        return self.host.address, self.port

    @property
    def pid(self) -> int:
        if self._process is None:
            raise ConfigError("The server is not running.", "Call start() first.")
        return self._process.pid

    def call(self, *words: object) -> Any:
        """Send any command through `admin`."""
        return self.admin.execute_command(*words)  # type: ignore[no-untyped-call]

    def start(self, *settings: Setting) -> None:
        """Start at the same address and wait until the data is loaded. `settings` are kept from now on."""
        if self.running:
            return
        self._configure(*settings)
        process = self._process = self._workspace.spawn([*self.host.launcher, *self._command()], self._log)

        def answers() -> object:
            if process.poll() is not None:
                self.kill()
                last_words = " ".join(self._log.read_text(errors="replace").splitlines()[-3:])
                raise ConfigError(
                    f"{self.binary} ended at once: {last_words or 'it gave no reason'}", "Fix that, or use another."
                )
            return self.admin.ping()

        wait_until(answers, f"{self.binary} to start")

    def kill(self) -> None:
        """End it as a crash would."""
        if self._process is not None:
            self._workspace.kill(self._process)
            self._process = None
        self.admin.connection_pool.disconnect()

    def restart(self) -> None:
        self.kill()
        self.start()

    def suspend(self) -> None:
        """Freeze it: connections stay open, and nothing is answered until `resume`."""
        os.kill(self.pid, signal.SIGSTOP)

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def close(self) -> None:
        self.kill()
        if self._owns_workspace:
            self._workspace.close()

    def _command(self) -> list[str | Path]:
        return [self.binary, self._config, *self._flags]

    def _configure(self, *settings: Setting) -> None:
        # A file, because other users can read a password on a command line.
        with self._config.open("a", encoding="utf-8") as config:
            for name, *values in settings:
                print(name, *map(_quoted, values), file=config)


def credentials(user: str, password: str | None) -> str:
    """The part of a URL between its scheme and its host."""
    return f"{user}:{quote(password, safe='')}@" if password else ""


def _quoted(value: object) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _make_certificate(certificate: Path, key: Path) -> None:
    if not shutil.which("openssl"):
        raise ConfigError("A TLS server needs a certificate, and openssl is not on PATH.", "Install openssl.")
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 7 -subj /CN=memfence"
        f" -addext subjectAltName=IP:{HOST} -addext keyUsage=digitalSignature,keyCertSign"
    )
    made = subprocess.run(
        [*request.split(), "-out", certificate, "-keyout", key], capture_output=True, text=True, check=False
    )
    if made.returncode:
        raise ConfigError(f"openssl made no certificate: {made.stderr.strip()}", "Use OpenSSL 1.1.1 or later.")
