"""A program that runs a folder's server until the folder has no users, however they end. See folder.py.

Usage: keeper.py LOCK COMMAND..., in that folder. LOCK is the descriptor of server.lock, which the server is to hold.
It is run by path and imports only the standard library, so it starts in a few milliseconds.
"""

import fcntl
import os
import subprocess
import sys


def main(lock: int, command: list[str]) -> None:
    users = os.open("users.lock", os.O_RDWR)
    server = subprocess.Popen(command, pass_fds=[lock])
    os.close(lock)
    fcntl.flock(users, fcntl.LOCK_EX)
    server.terminate()
    server.wait()


if __name__ == "__main__" and os.fork() == 0:  # so that it is no child of the first user, whom it may outlive
    main(int(sys.argv[1]), sys.argv[2:])
