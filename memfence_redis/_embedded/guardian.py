"""A program that outlives its parent just long enough to end the parent's servers and remove their folder.

Usage: guardian.py FOLDER PARENT_PID. Standard input gets a line `+PID` when a server starts and `-PID` when
it has ended; any other line is a command to run at the end, as a JSON list. It is run by path and imports only the
standard library, so it starts in a few milliseconds.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
import time


def follow(servers: set[int], commands: list[str], orphaned: threading.Event) -> None:
    for line in sys.stdin:
        if line[0] == "[":
            commands.append(line)
        else:
            (servers.add if line[0] == "+" else servers.discard)(int(line[1:]))
    orphaned.set()


def main(folder: str, parent: int) -> None:
    servers: set[int] = set()
    commands: list[str] = []
    orphaned = threading.Event()
    threading.Thread(target=follow, args=(servers, commands, orphaned), daemon=True).start()
    # A fork of the parent keeps the pipe open, so its end is not the only sign to look for.
    while not orphaned.wait(0.25) and (os.name != "posix" or os.getppid() == parent):
        pass
    for pid in list(servers):
        with contextlib.suppress(OSError):  # each leads a process group, which has its forks
            getattr(os, "killpg", os.kill)(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    for command in commands:
        import json
        import subprocess

        subprocess.call(json.loads(command))
    for _ in range(20):  # a dying server may still create a file, or on Windows hold one
        shutil.rmtree(folder, ignore_errors=True)
        if not os.access(folder, os.F_OK):
            break
        time.sleep(0.05)
    os._exit(0)  # an orderly exit would wait for the thread that is reading


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
