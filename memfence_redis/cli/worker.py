"""`memfence worker`."""

import asyncio
import contextlib
import gc
import logging
import math
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from enum import StrEnum
from typing import Annotated

import typer

from .._util import log
from .._util.outcomes import run_to_completion
from .._util.threads import in_thread, start_thread
from ..errors import InvalidInput
from ..models import Limits
from ..worker import Worker
from . import common

_HAND_BACK_SECONDS = 5
_EXIT_SECONDS = 2
# Python's default takes the objects of the steps in flight for growth, and spends a fifth of the time walking the heap.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def register(app: typer.Typer) -> None:
    common.add(
        app,
        "Run",
        worker,
        "worker agents:app",
        "worker agents:app --role solver --concurrency 4 --health-port 8080 --json",
    )


def worker(
    target: common.AppTarget,
    role: Annotated[list[str] | None, typer.Option(help="Serve only this role. Repeat it for more.")] = None,
    concurrency: Annotated[int, typer.Option(help="Steps run at once.")] = 16,
    lease: Annotated[float, typer.Option(help="Seconds until a dead worker's steps are taken over.")] = 30,
    drain: Annotated[float, typer.Option(help="Seconds that running steps get after SIGTERM.")] = 25,
    replicas: Annotated[int | None, typer.Option(help="Replicas that must confirm each write; by default all.")] = None,
    retention: Annotated[float | None, typer.Option(help="Seconds after which an idle task is deleted.")] = None,
    archive: Annotated[
        str | None, typer.Option(metavar="FOLDER|URL", help="Export a task there before it expires. It is remembered.")
    ] = None,
    history_kept: Annotated[
        float | None, typer.Option(help="Seconds for which a run's history outlasts it. By default, a day.")
    ] = None,
    health_port: Annotated[int | None, typer.Option(min=0, max=65535, help="Answer GET /healthz here.")] = None,
    metrics_port: Annotated[int | None, typer.Option(min=0, max=65535, help="Serve Prometheus metrics here.")] = None,
    health_host: Annotated[str, typer.Option(help="The address that both ports listen on.")] = "127.0.0.1",
    log_level: Annotated[Level, typer.Option(case_sensitive=False, help="The least that is logged.")] = Level.info,
    url: common.Url = None,
    prefix: common.Prefix = common.DEFAULT_PREFIX,
    as_json: Annotated[bool, typer.Option("--json", help="Log JSON lines.")] = False,
    lifeline: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run an app's steps until stopped. One signal drains; a second hands everything back at once."""
    if lifeline is not None:
        start_thread("memfence-lifeline", lambda: _stop_when_closed(lifeline))
    common.configure_logging(logging.getLevelNamesMapping()[log_level.upper()], as_json=as_json)
    if history_kept is not None and not 0 <= history_kept < 1e9:
        raise InvalidInput(f"--history-kept is {history_kept:g}.", "Give seconds below a billion, or 0 to keep none.")
    limits = None if history_kept is None else Limits(history_kept=history_kept)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)  # first, so that the app may choose another
    app = common.import_app(target)
    with contextlib.ExitStack() as stack:
        fence = stack.enter_context(
            common.connect(url, prefix, replicas=replicas, retention=retention, archive=archive, limits=limits)
        )
        runner = Worker(app, fence, roles=role, concurrency=concurrency, lease=lease, drain=drain)
        if metrics_port is not None or any(name.startswith("OTEL_EXPORTER_OTLP_") for name in os.environ):
            from .. import telemetry

            if port := stack.enter_context(telemetry.serve(fence, metrics_port, health_host)):
                log.emit(logging.INFO, "metrics_listening", host=health_host, port=port)
        if health_port is not None:
            from .._worker.health import serve_health

            port = stack.enter_context(serve_health(lambda: runner.trouble, health_port, health_host))
            log.emit(logging.INFO, "health_listening", host=health_host, port=port)
        code = _supervise(runner, drain)
        _exit_within(_EXIT_SECONDS, code)
    raise typer.Exit(code)


def _stop_when_closed(pipe: int) -> None:
    """For `memfence dev`, which holds the other end."""
    os.read(pipe, 1)
    streams = select.poll()
    for stream in 1, 2:
        streams.register(stream, 0)
    for hung_up, _ in streams.poll(0):  # the terminal has gone, and a tool that prints must not fail for that
        os.dup2(os.open(os.devnull, os.O_WRONLY), hung_up)
    os.kill(os.getpid(), signal.SIGTERM)


def _supervise(runner: Worker, drain: float) -> int:
    """Keeps the event loop off the main thread, so that a handler which stalls it cannot keep a signal waiting."""
    ended: Future[None] = Future()
    give_up, signals = math.inf, 0
    tip = "A handler stalls the event loop, or Redis is silent. Its steps go on when their leases lapse."

    def hear(event: str, _: object) -> None:
        nonlocal tip
        if event == "worker_stopped":
            tip = "It has no steps left, but the app's lifespan did not close in time. Hasten that, or raise --drain."

    def on_signal(*_: object) -> None:
        nonlocal give_up, signals
        signals += 1
        log.listeners.append(hear)  # only now, since a listener makes each step describe all that it does
        draining = signals == 1 and runner.trouble != "starting"
        give_up = min(give_up, time.monotonic() + (drain if draining else 0) + _HAND_BACK_SECONDS)
        runner.stop()

    async def work() -> None:
        # Reported from inside the loop, since closing it waits for handlers that ignore being cancelled.
        try:
            await runner.run()
            ended.set_result(None)
        except BaseException as error:
            ended.set_exception(error)

    _handle_stop_signals(on_signal)
    closed = in_thread(lambda: run_to_completion(work(), _loop_factory()))
    # In short waits: a signal that the system gave to another thread does not wake this one.
    while not wait([ended], timeout=0.05).done:
        if time.monotonic() > give_up:
            log.emit(logging.ERROR, "worker_abandoned", worker=runner.name, tip=tip)
            return 1
    ended.result()
    wait([closed], timeout=0.5)
    return 0


def _handle_stop_signals(handler: Callable[..., None]) -> None:
    """In this process only: a child that a handler forks must still be one that can be terminated."""
    usual = {number: signal.signal(number, handler) for number in (signal.SIGTERM, signal.SIGINT)}
    masks = threading.local()

    def hold() -> None:  # or a signal that is sent straight after the fork would still find our handler
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, usual)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def restore() -> None:
        for number, theirs in usual.items():
            if signal.getsignal(number) is handler:
                signal.signal(number, theirs)
        release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=hold, after_in_parent=release, after_in_child=restore)


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop
    return uvloop.new_event_loop


def _exit_within(seconds: float, code: int) -> None:
    """Forces the exit once exit hooks have had time. Python would wait for ever on a thread that a handler left."""

    def leave() -> None:
        try:
            sys.stdout.flush()
        finally:
            os._exit(code)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()
