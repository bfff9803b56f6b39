"""Generated handlers are interrupted at every point, and must do and return what they do when left alone.

A program is a tree of tuples, each a kind and its parts. To add a feature, give it a kind in `program` and a method
of that name in `Play`.
"""

import asyncio
import random
import re
from collections import Counter

import pytest
from harness import eventually, lasting

from memfence_redis import App, CallFailed, Denied, Worker, current_step, tool
from memfence_redis.app import with_hook
from memfence_redis.testing._faults import Crashed, Faults

USUAL_SEEDS = 0, 1, 5, 9


def program(chance, depth, names):
    """Few tools and arguments, so that many calls are equal."""

    def parts(most):
        return [program(chance, depth - 1, names) for _ in range(chance.randint(2, most))]

    leaves = ["call"] * 5 + ["named", "keyed", "approved", "refused", "retried", "fallback"]
    leaves += ["signalled", "timed_out", "slept", "child", "failed_child", "stream", "stream"]
    kind = chance.choice(leaves if depth == 0 else ["sequence", "parallel", "parallel", "memo", "failing_memo", "leaf"])
    if kind == "leaf":
        return program(chance, 0, names)
    if kind in ("sequence", "parallel"):
        return kind, parts(3)
    if kind in ("memo", "failing_memo"):
        return kind, next(names), program(chance, depth - 1, names)
    return kind, next(names), chance.choice("ab"), chance.choice([1, 2])


class Declined(Exception):
    pass


class Play:
    """One run of a program, and the outside world that it acts on."""

    def __init__(self, tree, cut, how):
        self.tree, self.cut, self.how = tree, cut, how
        self.points, self.done, self.fallen_back = 0, Counter(), set()
        self.said = {}
        self.pace = random.Random(cut)

    async def point(self):
        await asyncio.sleep(self.pace.choice([0, 0, 0.001, 0.004]))  # so that siblings overtake each other
        self.points += 1
        if self.points == self.cut:
            step = current_step()
            raise step._claim.interrupt(Crashed()) if self.how == "crash" else RuntimeError("cut")

    def tool(self, name, **options):
        async def act(what, unless=None):
            if unless and unless not in self.fallen_back:  # a second try, after the fallback, would work
                raise Declined(unless)
            self.done[name, what] += 1
            if self.how == "crash":
                await self.point()
            return f"{name} {what}"

        return tool(act, name=name, harmless=Declined, **options)

    async def play(self, step, node):
        await self.point()
        result = await getattr(self, node[0])(step, *node[1:])
        await self.point()
        return result

    async def sequence(self, step, parts):
        return [await self.play(step, part) for part in parts]

    async def parallel(self, step, parts):
        return await asyncio.gather(*(self.play(step, part) for part in parts))

    async def memo(self, step, name, inner):
        return await step.memo(name, lambda: self.play(step, inner))

    async def failing_memo(self, step, name, inner):
        async def compute():
            result = await self.play(step, inner)
            if name not in self.fallen_back:
                raise Declined(result)

        try:
            return await step.memo(name, compute)
        except Declined as error:
            return await self.fall_back(step, name, error)

    async def fall_back(self, step, name, error):
        await step.effect(tool(lambda name: self.fallen_back.add(name), name="fall_back"), {"name": name})
        return ["fell back", *error.args]

    def call(self, step, name, which, what):
        return step.effect(self.tool(which), {"what": what})

    def named(self, step, name, which, what):
        return step.effect(self.tool(which), {"what": what}, id=name)

    def keyed(self, step, name, which, what):
        return step.effect(self.tool(which), {"what": what}, key=f"{step.task_id} {name}")

    def approved(self, step, name, which, what):
        return step.effect(self.tool("ask", policy="ask"), {"what": what})

    async def refused(self, step, name, which, what):
        try:
            await step.effect(self.tool("deny", policy="ask"), {"what": what})
        except Denied as denied:
            return denied.reason

    async def fallback(self, step, name, which, what):
        try:
            return await step.effect(self.tool(which), {"what": what, "unless": name})
        except Declined as error:
            return await self.fall_back(step, name, error)

    async def retried(self, step, name, which, what):
        first = await self.fallback(step, name, which, what)
        return [first, await step.effect(self.tool(which), {"what": what, "unless": name})]

    def signalled(self, step, name, which, what):
        return step.wait(name)

    async def timed_out(self, step, name, which, what):
        with pytest.raises(TimeoutError):
            await step.wait("never", timeout=0)

    def slept(self, step, name, which, what):
        return step.sleep(which, 0.001)

    def child(self, step, name, which, what):
        return step.call("child", what)

    async def failed_child(self, step, name, which, what):
        with pytest.raises(CallFailed):
            await step.call("child", 0)

    async def stream(self, step, name, which, what):
        async def say_it():
            said = []  # as a model, it starts the same and then says something else
            for number in range(2):
                said.append([name, number, self.pace.random() if number else 0])
                step.emit(said[-1])
                await self.point()
            return said

        self.said[name] = await step.memo(name, say_it)


def decide(client):
    """As an operator who can see the outside world. No call is ever disputed."""
    for effect in client.effects():
        assert not effect.mismatch, client.steps(effect.origin.task_id)
        if effect.state == "pending":
            client.deny(effect.id, reason="no") if effect.tool == "deny" else client.approve(effect.id)
        elif effect.state == "unknown":
            client.resolve(effect.id, applied=True, result=f"{effect.tool} {effect.arguments['what']}")


def tree_of(seed):
    chance, names = random.Random(seed), (f"n{number}" for number in range(1000))
    return "sequence", [program(chance, 2, names) for _ in range(2)]


def test_the_usual_seeds_play_every_kind():
    kinds = {name for name in vars(Play) if not name.startswith("_")} - {"point", "tool", "play", "fall_back"}
    assert set(re.findall(r"\('(\w+)'", repr(list(map(tree_of, USUAL_SEEDS))))) == kinds


@pytest.mark.parametrize(
    "seed", [seed if seed in USUAL_SEEDS else pytest.param(seed, marks=pytest.mark.wide) for seed in range(12)]
)
def test_an_interrupted_step_does_what_an_uninterrupted_one_does(client, seed):
    tree, app, plays = tree_of(seed), App(), {}

    @app.role("play", backoff=0, attempts=2)
    async def handler(step):
        return await plays[step.task_id].play(step, tree)

    @app.role("child", attempts=1)
    def child(step):
        plays[step.task_id].done["child", step.input] += 1
        return 2 // step.input

    def heard_what_was_said(run):
        said = [event for events in plays[run.task_id].said.values() for event in events]
        return sorted(lasting(run.events())) == sorted(said)

    def outcomes(how, cuts):
        runs = {}
        for cut in cuts:
            plays[f"{how} {cut}"] = Play(tree, cut, how)
            runs[cut] = client.submit("play", task_id=f"{how} {cut}")
            for name in re.findall(r"'signalled', '(\w+)'", repr(tree)):
                client.signal(f"{how} {cut}", name, name)
        for run in runs.values():
            eventually(lambda run=run: run.status().state in ("done", "failed") or decide(client))
        assert all(map(heard_what_was_said, runs.values())), tree
        return {cut: (run.result(), plays[run.task_id].done) for cut, run in runs.items()}

    with Worker(with_hook(app, Faults(app, client)), client):
        for how in "crash", "error":
            (expected,) = outcomes(how, [0]).values()
            cuts = range(1, plays[f"{how} 0"].points + 1)
            assert len(cuts) >= 6
            assert outcomes(how, cuts) == dict.fromkeys(cuts, expected), tree
