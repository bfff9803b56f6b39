"""A program that runs a folder's server until the folder has no users, however they end. See folder.py.

Usage: keeper.py LOCK SOCKET COMMAND..., in the store. LOCK is the descriptor of the server's lock.
It is run by path and imports only the standard library, so it starts in a few milliseconds.
"""

import contextlib
import fcntl
import os
import socket
import subprocess
import sys
from collections.abc import Callable


def main(lock: int, address: str, command: list[str]) -> None:
    users = os.open(".", os.O_RDONLY)

    def run(address: str, until: Callable[[], bool], every: float) -> int | None:
        """None if the server was stopped here, and else how it ended."""
        with subprocess.Popen([*command, "--unixsocket", address], pass_fds=[lock]) as server:
            while not until():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return server.wait(every)
            server.terminate()
        return None

    # A crash can leave half a transaction at the end of the log. Redis cuts off a torn command at one load, but the
    # open MULTI only at the next, and a write in between would complete it. So users get the second load.
    while run(f"{address}~", lambda: _has_loaded(f"{address}~"), 0.002) is None:
        if (run(address, lambda: _is_unused(users), 0.2) or 0) >= 0:
            return  # only a server that was killed starts again


def _has_loaded(address: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(b"DBSIZE\r\n")
        return connection.recv(1) == b":"
    return False


def _is_unused(users: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


if __name__ == "__main__" and os.fork() == 0:  # so that it is no child of the first user, whom it may outlive
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
