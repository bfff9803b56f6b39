"""`memfence dev`."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import cache_from_source
from pathlib import Path
from typing import Annotated

import typer

from .._embedded.folder import holds_store
from ..errors import ConfigError
from ..ui import serve
from . import common, output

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
    if url is None and not holds_store(common.STORE_FOLDER):
        _require_app(target)
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        fence = stack.enter_context(common.connect(url, prefix, create=True))
        fence.queues()  # a wrong URL or secret is told once, here
        page = None
        try:
            with common.needs_extra("ui"):
                page = stack.enter_context(serve(fence, port))
        except common.MissingExtra as missing:
            output.note(f"No web view. {missing}")
        store = "the Redis at the URL given" if url else str(Path(common.STORE_FOLDER).absolute())
        said = f"The store is {store}." + (f" The web view is at {page}" if page else "")
        output.outcome(as_json, {"store": store, "ui": page}, said)
        if page and launch:
            typer.launch(page)
        options = ["--prefix", prefix, *(["--json"] if as_json else [])]
        workers = stack.enter_context(contextlib.closing(_Workers([target, *options], url)))
        for changed in _changes():
            if changed:
                output.note(f"{os.path.relpath(min(changed))} has changed: restarting the worker.")
            if changed or not workers.has_started:
                workers.restart()
            elif workers.has_just_ended():
                output.note("The worker has ended. It starts again when a Python file changes.")


def _require_app(target: str) -> None:
    """A store that was left in the wrong folder would capture the commands run there. A fault in the code can wait."""
    found = subprocess.run([*_MEMFENCE, "policy", target], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if found.returncode == _BAD_USAGE:
        sys.stderr.buffer.write(found.stderr)
        raise typer.Exit(_BAD_USAGE)


def _changes() -> Iterator[set[str]]:
    """The Python files that have changed, a few times a second. The first answer shows that watching has begun."""
    from watchfiles import PythonFilter, watch

    is_code = PythonFilter()
    # Filtered here: the store's own files change all the time, which would keep watch() from ever answering.
    for changes in watch(
        Path.cwd(),
        watch_filter=None,
        debounce=300,
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        changed = {path for change, path in changes if is_code(change, path)}
        for path in changed:  # Python would take an edit of the same length, in the same second, for no change
            with contextlib.suppress(OSError):
                Path(cache_from_source(path)).unlink()
        yield changed


class _Workers:
    """The worker with the newest code, and earlier ones that are finishing their steps: a tool is never cut short.

    Each drains once its lifeline, a pipe, is closed. The system closes it if this process is killed.
    """

    def __init__(self, arguments: list[str], url: str | None) -> None:
        self.has_started = False
        self._command = [*_MEMFENCE, "worker", *arguments]
        self._env = os.environ | ({"MEMFENCE_URL": url} if url else {})  # anyone can read a command line
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lifeline: int | None = None

    def restart(self) -> None:
        self._drain()
        self._processes = [process for process in self._processes if process.poll() is None]
        theirs, self._lifeline = os.pipe()
        command = [*self._command, "--lifeline", str(theirs)]
        # In a session of its own, or Ctrl-C and the lifeline would be two signals, which cut its steps short.
        self._processes.append(subprocess.Popen(command, env=self._env, pass_fds=[theirs], start_new_session=True))
        os.close(theirs)
        self.has_started = True

    def has_just_ended(self) -> bool:
        if self._lifeline is None or self._processes[-1].poll() is None:
            return False
        self._drain()
        return True

    def close(self) -> None:
        self._drain()
        for process in self._processes:
            while process.poll() is None:
                try:
                    process.wait()
                except KeyboardInterrupt:  # a second one, which hands every step back at once
                    for each in self._processes:
                        each.terminate()

    def _drain(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None
