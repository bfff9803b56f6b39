"""Random handlers meet crashes, failures, retries, cancels, newer runs and late workers. A model judges the result."""

import contextlib
import random
import re
import time

import model
import programs
import pytest

from memfence_redis import InvalidInput, Worker
from memfence_redis.app import with_hook
from memfence_redis.testing._faults import Faults

TASKS, USUAL_SEEDS = 25, 2


class Trial:
    """One task, and the people around it."""

    def __init__(self, client, seed):
        self.client, self.task, self.chance = client, f"t{seed}", random.Random(seed)
        chance = self.chance
        self.tree = ["in_turn", programs.program(chance, 2), programs.program(chance, 2)]
        faults = {chance.randint(1, 60): chance.choice(["crash", "crash", "error", "die"]) for _ in range(4)}
        self.world, self.sent, self.rounds = programs.World(seed, faults), [], 0
        self.stop = chance.choice([None] * 4 + ["cancel", "replace"]), chance.randint(1, 5)

    def __str__(self):
        steps = [(step.step_id, step.state, step.error) for step in self.client.steps(self.task)]
        return "\n".join(map(str, [self.task, self.tree, self.stop, *steps, *self.world.diary]))

    def start(self, path="1", **options):
        self.run = self.client.submit("play", [path, self.tree, False], task_id=self.task, **options)

    def go_on(self):
        """Returns whether it has ended."""
        client, state, self.rounds = self.client, self.run.status().state, self.rounds + 1
        if state in ("done", "cancelled"):
            return True
        if self.stop[0] and self.rounds == self.stop[1]:
            self.run.cancel() if self.stop[0] == "cancel" else self.start("2", if_busy="cancel")
            self.world.note("stopped", None, "1")
        elif state == "failed":
            self.run.retry()
        elif state == "blocked":
            reason = self.run.status().reason or ""
            assert not re.search("The step (now )?calls", reason), str(self)
        if len(self.sent) < 900:
            for name in self.chance.sample(programs.SIGNALS, 2):
                self.sent.append(f"signal {len(self.sent)}")
                client.signal(self.task, name, self.sent[-1])
        return False

    def decide(self, effect):
        with contextlib.suppress(InvalidInput):  # it has been withdrawn meanwhile
            if effect.state == "pending":
                self.client.approve(effect.id)
            elif effect.state == "unknown" and not effect.mismatch:
                path = effect.arguments["path"]
                happened = any(entry[0] == "acted" and entry[2] == path for entry in self.world.diary)
                self.client.resolve(effect.id, applied=happened, **{"result": path} if happened else {})


def test_the_usual_seeds_play_every_kind():
    trees = [Trial(None, seed).tree for seed in range(TASKS * USUAL_SEEDS)]
    assert set(re.findall(r"\w+", repr(trees))) == {*programs.LEAVES, *programs.GROUPS, *programs.WRAPPERS}


@pytest.mark.parametrize(
    "seed", [seed if seed < USUAL_SEEDS else pytest.param(seed, marks=pytest.mark.wide) for seed in range(120)]
)
def test_a_random_program_keeps_the_promises(client, seed):
    trials = {trial.task: trial for trial in (Trial(client, TASKS * seed + number) for number in range(TASKS))}
    app = programs.app_for({task: trial.world for task, trial in trials.items()})
    app, going, give_up = with_hook(app, Faults(app, client)), list(trials.values()), time.monotonic() + 90
    for trial in going:
        trial.start()

    def play(rounds):
        for _ in range(rounds):
            going[:] = [trial for trial in going if not trial.go_on()]
            for effect in client.effects():
                trials[effect.origin.task_id].decide(effect)
            assert time.monotonic() < give_up, str(going[0])
            time.sleep(0.1 * bool(going))  # people take their time, or every wait would find its signal

    with Worker(app, client):
        play(3)
    play(1)  # signals come and time-outs pass while no worker is there
    with Worker(app, client):
        while going:
            play(1)
        drains = {task: client.submit("drain", task_id=task) for task in trials}
        for task, trial in trials.items():
            found = list(model.violations(trial.world.diary, trial.sent, drains[task].result(60)))
            assert found == [], str(trial)
            failed = {run.run_id for run in client.runs(task) if run.state == "failed"}  # which if_busy leaves alone
            assert {step.run_id for step in client.steps(task) if step.state != "dead"} <= failed, str(trial)


@pytest.mark.parametrize(
    ("diary", "kept", "told"),
    [
        ([("saw", (1, 0), "x", 1), ("acted", (1, 0), "y", 3), ("saw", (1, 9), "z", 1)], ["s"], "saw"),
        ([("acted", (1, 0), "1.won=0", 0), ("acted", (1, 9), "1.won=1", 0)], ["s"], "2 times"),
        ([("saw", (1, 0), "x", "s"), ("returned", (1, 9))], [], "lost"),
        ([("saw", (1, 9), "x", "s"), ("returned", (1, 9))], ["s"], "are kept"),
        ([("ended", (1, 0), "1.1"), ("acted", (1, 9), "1.1.0", 3)], ["s"], "after"),
    ],
)
def test_the_model_can_tell(diary, kept, told):
    (found,) = model.violations([("began", (1, 0)), ("began", (1, 9)), *diary], ["s"], kept)
    assert told in found
