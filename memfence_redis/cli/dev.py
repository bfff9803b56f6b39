"""`memfence dev`."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import Annotated

import typer

from .._embedded.folder import FolderServer, holds_store
from ..errors import ConfigError
from ..ui import serve
from . import common, output
from .watching import code_changes

_MEMFENCE = sys.executable, "-P", "-m", "memfence_redis"
_BAD_USAGE = 2


def register(app: typer.Typer) -> None:
    common.add(app, "Run", dev, "dev agents:app", "dev agents:app --open")


def dev(
    target: common.AppTarget,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The web view's. By default, any free one.")] = 0,
    launch: Annotated[bool, typer.Option("--open", help="Open the web view in a browser.")] = False,
    url: common.Url = None,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
    as_json: common.AsJson = False,
) -> None:
    """Run a store in ./.memfence, a worker that restarts when a Python file changes, and the web view."""
    if os.name != "posix":
        raise ConfigError("memfence dev needs Linux, macOS or WSL.", "Run `memfence worker` and `memfence ui`.")
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        server = None
        if url is None:
            if not holds_store(common.STORE_FOLDER):
                _require_app(target)
            server = stack.enter_context(FolderServer(common.STORE_FOLDER))
            url = server.url
        fence = stack.enter_context(common.connect(url, prefix))
        fence.queues()  # a wrong URL or secret is told once, here
        page = None
        try:
            with common.needs_extra("ui"):
                page = stack.enter_context(serve(fence, port))
        except common.MissingExtra as missing:
            output.note(f"No web view. {missing}")
        store = str(server.folder) if server else "the Redis at the URL given"
        said = f"The store is {store}." + (f" The web view is at {page}" if page else "")
        output.outcome(as_json, {"store": store, "ui": page}, said)
        if page and launch:
            typer.launch(page)
        options = ["--prefix", prefix, "--drain", "3600", *(["--json"] if as_json else [])]
        workers = stack.enter_context(
            contextlib.closing(_Workers([target, *options], url, [server.share] if server else []))
        )
        for changed in code_changes():
            if server and not server.is_in_place():
                raise ConfigError(f"{store} has been moved or deleted.", "Run memfence dev again.")
            if changed:
                output.note(f"{min(changed)} has changed: restarting the worker.")
            if changed or not workers.has_started:
                workers.restart()
            elif workers.has_just_ended():
                output.note("The worker has ended. It starts again when a Python file changes.")


def _require_app(target: str) -> None:
    """A store that was left in the wrong folder would capture the commands run there. A fault in the code can wait."""
    output.note(f"Importing {target}.")
    found = subprocess.run([*_MEMFENCE, "policy", target], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if found.returncode == _BAD_USAGE:
        sys.stderr.buffer.write(found.stderr)
        raise typer.Exit(_BAD_USAGE)


class _Workers:
    """The worker with the newest code, and earlier ones that are finishing their steps.

    Each drains once its lifeline, a pipe, is closed. The system closes it if this process is killed.
    """

    def __init__(self, arguments: list[str], url: str, shares: list[int]) -> None:
        self.has_started = False
        self._command = [*_MEMFENCE, "worker", *arguments]
        self._env = os.environ | {"MEMFENCE_URL": url}  # anyone can read a command line
        self._shares = shares  # in the store, which must outlast them
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lifeline: int | None = None

    def restart(self) -> None:
        self._drain()
        self._processes = [process for process in self._processes if not _has_ended(process)]
        theirs, self._lifeline = os.pipe()
        command = [*self._command, "--lifeline", str(theirs)]
        # In a session of its own, or Ctrl-C and the lifeline would be two signals, which cut its steps short.
        inherited = [theirs, *self._shares]
        self._processes.append(subprocess.Popen(command, env=self._env, pass_fds=inherited, start_new_session=True))
        os.close(theirs)
        self.has_started = True

    def has_just_ended(self) -> bool:
        if self._lifeline is None or not _has_ended(self._processes[-1]):
            return False
        self._drain()
        return True

    def close(self) -> None:
        self._drain()
        for process in self._processes:
            while not _has_ended(process):
                try:
                    time.sleep(0.02)
                except KeyboardInterrupt:  # a second one, which hands every step back at once
                    for each in self._processes:
                        if not _has_ended(each):
                            each.terminate()

    def _drain(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None


def _has_ended(worker: "subprocess.Popen[bytes]") -> bool:
    if worker.returncode is None and worker.poll() is not None:
        with contextlib.suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)  # what its handlers left, such as a pool, would keep the store open
    return worker.returncode is not None
