"""The servers that peers need beside Redis. Each is new for each case, listens on loopback and keeps nothing.

The scratch Redis has no persistence, so these do not wait for a disk either.
"""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from memfence_redis._embedded.workspace import HOST, Workspace, wait_until

_POSTGRES_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "max_connections": 200,
    "shared_buffers": "512MB",
}
_RATE_LIMITS = (
    *("frontend.rps", "frontend.namespaceRPS", "history.rps", "matching.rps"),
    *("frontend.persistenceMaxQPS", "history.persistenceMaxQPS", "matching.persistenceMaxQPS"),
)
_TEMPORAL_SETTINGS = {
    "frontend.enableServerVersionCheck": "false",  # or it reports to Temporal's makers
    "system.enableEagerWorkflowStart": "true",
    "system.enableActivityEagerExecution": "true",
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    **dict.fromkeys(_RATE_LIMITS, 100_000),
}


def find(program: str) -> Path | None:
    """On PATH, or where Debian keeps Postgres."""
    folders = [*os.get_exec_path(), *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    found = shutil.which(program, path=os.pathsep.join(folders))
    return Path(found).resolve() if found else None


def version_of(program: str) -> str:
    return subprocess.check_output([str(find(program)), "--version"], env={}, text=True).strip()


def _isolated(folder: Path) -> dict[str, Any]:
    """Options under which no setting of the user's can name another server, a proxy or an exporter."""
    quiet = {"DO_NOT_TRACK": "1", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    return {"cwd": folder, "env": {"HOME": str(folder), "PATH": os.defpath, "LC_ALL": "C", **quiet}}


@contextmanager
def _serving(command: Sequence[object], ready: Sequence[object], stop: int, **options: Any) -> Iterator[None]:
    log = options["cwd"] / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options) as server,
    ):

        def answers() -> bool:
            if server.poll() is not None:
                raise OSError(f"{command[0]} ended at once: {log.read_text()[-1000:]}")
            return subprocess.run(list(map(str, ready)), capture_output=True, **options).returncode == 0

        try:
            wait_until(answers, f"{command[0]} to start")
            yield
        finally:
            server.send_signal(stop)


@contextmanager
def postgres() -> Iterator[str]:
    tools = Path(str(find("postgres"))).parent
    with closing(Workspace()) as workspace:
        port, options = workspace.reserve_port(), _isolated(workspace.folder)
        if os.geteuid() == 0:  # Postgres does not run as root
            shutil.chown(workspace.folder, "nobody")
            options["user"] = "nobody"
        create = [tools / "initdb", "--pgdata=data", "--username=bench", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        if subprocess.run(create, stdout=subprocess.DEVNULL, **options).returncode:
            raise OSError("initdb failed; see above.")
        settings = [f"--{name}={value}" for name, value in (_POSTGRES_SETTINGS | {"port": port}).items()]
        ready = [tools / "pg_isready", f"--host={HOST}", f"--port={port}", "--username=bench", "--dbname=postgres"]
        with _serving([tools / "postgres", "-D", "data", *settings], ready, signal.SIGQUIT, **options):
            yield f"postgresql://bench@{HOST}:{port}/postgres"


@contextmanager
def temporal() -> Iterator[str]:
    """The development server: all of Temporal's services in one process, on SQLite in memory."""
    program = [find("temporal"), "--disable-config-file", "--disable-config-env"]
    with closing(Workspace()) as workspace:
        ports = {name: workspace.reserve_port() for name in ("port", "http-port", "metrics-port")}
        address = f"{HOST}:{ports['port']}"
        command = [*program, "server", "start-dev", "--headless", f"--ip={HOST}", "--log-level=error"]
        command += [f"--{name}={port}" for name, port in ports.items()]
        command += [f"--dynamic-config-value={name}={value}" for name, value in _TEMPORAL_SETTINGS.items()]
        ready = [*program, "operator", "namespace", "describe", "--namespace=default", f"--address={address}"]
        with _serving(command, ready, signal.SIGKILL, **_isolated(workspace.folder)):
            yield address


SERVICES = {"postgres": postgres, "temporal": temporal}
