"""Does a conversation cost its size, and a turn the same at its end as at its start?

    python -m benchmarks.lists [--server BINARY]

Appends 2,000 messages of 500 bytes, each under a key. Costs are Redis's own counts. Exits with 1 if a target is missed.
"""

import argparse
import sys
import uuid
from collections.abc import Callable

from memfence_redis import MemFence, MemFenceError
from memfence_redis._embedded.server import Server

MESSAGES, SIZE, LAST, CALLS = 2000, 500, 40, 50
MOST_MEGABYTES = 2.5
SAME = 1.05  # revision numbers get longer


def cost(server: Server, call: Callable[[], object]) -> tuple[float, float]:
    """The commands that one call runs, inside scripts too, and the bytes that it sends and receives."""
    server.admin.config_resetstat()
    for _ in range(CALLS):
        call()
    stats = server.admin.info("stats")
    traffic = stats["total_net_input_bytes"] + stats["total_net_output_bytes"]
    return (stats["total_commands_processed"] - 1) / CALLS, traffic / CALLS


def measure(server: Server, fence: MemFence) -> bool:
    def append(task_id: str = "chat:ada") -> None:
        message = {"role": "user", "content": uuid.uuid4().hex.ljust(SIZE - 28, ".")}
        fence.append(task_id, "chat", [message], agent_id="support", key=str(uuid.uuid4()))

    def read() -> None:
        fence.items("chat:ada", "chat", last=LAST)

    for _ in range(2):  # so that loading the scripts is not counted
        append("warm-up")
    fence.items("warm-up", "chat")
    before = server.admin.info("memory")["used_memory"]
    start = cost(server, append), cost(server, read)
    for _ in range(MESSAGES - 2 * CALLS):
        append()
    end = cost(server, append), cost(server, read)
    megabytes = (server.admin.info("memory")["used_memory"] - before) / 1e6

    print(f"{MESSAGES:,} messages of {SIZE} bytes take {megabytes:.2f} MB (target ≤ {MOST_MEGABYTES}).")
    met = megabytes <= MOST_MEGABYTES
    for name, early, late in zip(("append", f"items(last={LAST})"), start, end, strict=True):
        print(f"{name}: {early[0]:.0f} → {late[0]:.0f} commands, {early[1]:,.0f} → {late[1]:,.0f} bytes")
        met &= late[0] <= SAME * early[0] and late[1] <= SAME * early[1]
    return bool(met)


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--server", metavar="BINARY")
    try:
        with Server(parser.parse_args().server) as server, MemFence.from_url(server.url) as fence:
            return 0 if measure(server, fence) else 1
    except (MemFenceError, OSError) as error:
        return str(error)


if __name__ == "__main__":
    sys.exit(main())
