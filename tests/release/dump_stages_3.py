"""What 0.3 does to make a dump. It is run by make_dumps.py, and each stage ends as if its process were killed."""

import contextlib
import getpass
import json
import logging
import os
import socket
import sys
import time
import traceback
from pathlib import Path

from dump_app import LONG, YEAR, happen, mail, refund, world
from dump_cases_3 import ARCHIVE, IN_BOTH, PLAIN, WORDS, build_app
from dump_reading import read_store_3

from memfence_redis import ApprovalRequired, MemFence, Worker


def until(condition, what):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, f"{what} did not happen"
        time.sleep(0.01)


class Stage:
    """The dump with a secret is encrypted, and has an archive."""

    def __init__(self, url, secret):
        options = {"encrypt": True, "archive": ARCHIVE} if secret else {}
        self.fence = MemFence.from_url(url, prefix="dump", secret=secret, partitions=2, **options)
        self.cases = IN_BOTH if secret else IN_BOTH | PLAIN
        self.is_plain = not secret

    def submit(self, name):
        case = self.cases[name]
        return self.fence.submit(case.role, [name], task_id=name, **case.options)

    def run_of(self, task_id):
        return self.fence.run(task_id, next(iter(self.fence.runs(task_id))).run_id)

    def settle(self, *task_ids):
        """Waits until their steps have got as far as they will."""

        def is_still(task_id):
            states = [step.state for step in self.fence.steps(task_id)]
            return states.count("running") == world.hung[task_id] and "queued" not in states

        for task_id in task_ids:
            until(lambda task_id=task_id: is_still(task_id), f"the rest of {task_id}")

    def fill(self):
        fence, held_back = self.fence, ("role_paused", "wants_the_permit")
        Worker(build_app(), fence, lease=LONG, concurrency=64).__enter__()
        fence.signal("finished", "early", "kept")
        runs = {name: self.submit(name) for name in self.cases if name not in held_back}
        self.settle(*runs)
        (request,) = (effect for effect in fence.effects() if effect.key == "consulted")
        fence.approve(request.id, by="grace")
        runs["finished"].fork(next(runs["finished"].history()).step_id, task_id="forked")
        self.settle("tool_waits", "forked")
        events = runs["cut_off"].events(timeout=60)
        for _ in WORDS * 2:
            next(events)
        if self.is_plain:
            for task_id in "child_cancelled", "child_halted":
                fence.signal(task_id, "early", "stop")
                self.settle(task_id)
            fence.pause("halted")
            for name in held_back:
                self.submit(name)
            self.start_frameworks()
            until(lambda: world.hung["notice"], "the notice that hangs")
        time.sleep(2)  # for the notices, and for the first renewal, after which a worker listens for stops

    def start_frameworks(self):
        import dump_agents  # these are slow to import
        from dump_graph import THREAD, build_graph

        build_graph(self.fence).invoke({"log": ["hello"]}, THREAD)
        with Worker(dump_agents.build_app(), self.fence):
            for role in dump_agents.ROLES:
                self.fence.submit(role, "first", task_id=role).result(60)
                assert self.fence.submit(role, "second", task_id=role).wait(60).state == "blocked"

    def go_on_without_workers(self):
        fence = self.fence
        fence.effect(mail, {"task": "client", "word": "kept"}, key="kept", keep=YEAR / 12)
        fence.effect(happen, {"task": "client", "word": "unnamed"}, key="unnamed")
        with contextlib.suppress(ApprovalRequired):
            fence.effect(refund, {"task": "client", "word": "pending"}, key="pending")
        with fence.lock("expiring", "notes", agent_id="solver") as lock:
            lock.effect(mail, {"task": "expiring", "word": "sent"}, key="expiring")
            lock.commit("something")
        if self.is_plain:
            self.run_of("stopped").cancel()
            fence.submit("agent", ["recalls"], task_id="superseded", if_busy="cancel")
        fence.expire("expiring", LONG)

    def read(self):
        return read_store_3(self.fence)


def without_its_folder(stack, frame, **options):
    """An encrypted traceback cannot be cleaned afterwards."""
    return f'  File "{Path(frame.filename).name}", line {frame.lineno}, in {frame.name}\n'


def main(notes_file, stage, turn):
    notes = json.loads(Path(notes_file).read_text())
    logging.disable(logging.ERROR)  # all these failures are meant
    socket.gethostname, getpass.getuser = lambda: "host", lambda: "user"
    traceback.StackSummary.format_frame_summary = without_its_folder
    world.calls, world.turn = notes["calls"], int(turn)
    notes["read"] = getattr(Stage(notes["url"], notes["secret"]), stage)()
    Path(notes_file).write_text(json.dumps(notes))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)  # with no clean-up, as a kill would
