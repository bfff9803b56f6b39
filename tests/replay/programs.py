"""Random handlers, made of all that a user can write. They tell a diary what they see and do.

A program is a tree of tuples, each a kind and its parts. To add a feature, list its kind and give `Player` a method.
"""

import asyncio
import contextlib
import random

from memfence_redis import App, CallFailed, NoRetry, current_step, tool
from memfence_redis.testing._faults import Crashed

LEAVES = "act", "act", "think", "decline", "ask", "hear", "hear", "hear_briefly", "doze", "dawdle", "lose_patience"
GROUPS = "in_turn", "gather", "task_group", "race", "race", "as_completed", "chat"
WRAPPERS = "remember", "waiting_tool", "child", "hurried_child", "failing_child"
SIGNALS = "a", "b", "stop"


def program(chance, depth):
    kind = chance.choice(LEAVES if depth == 0 else GROUPS + WRAPPERS + LEAVES[:4])
    if kind in LEAVES:
        return [kind]
    return [kind, *(program(chance, depth - 1) for _ in range(chance.randint(2, 3) if kind in GROUPS else 1))]


class Declined(Exception):
    pass


class World:
    """One task's. `faults` says what strikes at which of the points that its handlers pass."""

    def __init__(self, seed, faults):
        self.diary, self.faults, self.points, self.pace = [], faults, 0, random.Random(seed)

    def note(self, *entry):
        self.diary.append(entry)


class Player:
    """One attempt. A path names a node, and so each call in all attempts of all steps."""

    def __init__(self, step, world, is_inside=False, attempt=None):
        self.step, self.world, self.is_inside = step, world, is_inside
        self.attempt = attempt or (step.step_id, len(world.diary))

    def note(self, what, *more):
        self.world.note(what, self.attempt, *more)

    async def play(self, path, node):
        self.strike()
        return await getattr(self, node[0])(path, *node[1:])

    def strike(self):
        self.world.points += 1
        fault = self.world.faults.get(self.world.points)
        if fault:
            self.note("struck", fault)
        if fault == "crash":
            raise self.step._claim.interrupt(Crashed())
        if fault:
            raise (NoRetry if fault == "die" else RuntimeError)("struck")

    async def see(self, path, call, *expected):
        try:
            value = await call
        except expected as error:
            if "struck" in str(error):
                raise
            value = type(error).__name__
        self.note("saw inside" if self.is_inside else "saw", path, value)
        return value

    def each(self, path, parts):
        return [self.play(f"{path}.{number}", part) for number, part in enumerate(parts)]

    # Calls:

    async def act(self, path, policy="allow", fails=False):
        asked = len(self.world.diary)

        async def send(path):
            if fails:
                raise Declined
            self.note("acted", path, asked)
            await asyncio.sleep(self.world.pace.random() / 200)
            return path

        declared = tool(send, policy=policy, harmless=Declined)
        return await self.see(path, self.step.effect(declared, {"path": path}), Declined)

    def ask(self, path):
        return self.act(path, policy="ask")

    async def decline(self, path):
        await self.act(f"{path}.first", fails=True)
        await self.act(f"{path}.instead")

    async def think(self, path):
        async def model():
            self.step.emit(thought := [path, self.world.pace.random()])
            await asyncio.sleep(self.world.pace.random() / 100)
            return thought

        await self.see(path, self.step.memo(path, model))

    async def hear(self, path, name=None, timeout=None):
        name = name or SIGNALS[int(path[-1]) % 2]
        return await self.see(path, self.step.wait(name, timeout=timeout, id=path), TimeoutError)

    def hear_briefly(self, path):
        return self.hear(path, timeout=0.02)

    def doze(self, path):
        return self.see(path, self.step.sleep(path, 0.02))

    async def dawdle(self, path):
        await asyncio.sleep(self.world.pace.random() / 100)
        await self.act(path)

    async def lose_patience(self, path):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.03):
                await self.step.wait("never", id=path)
        await self.act(path)

    # Calls with a program inside:

    def inner(self, path, part):
        return Player(self.step, self.world, True, self.attempt).play(f"{path}.0", part)

    async def remember(self, path, part):
        async def compute():
            await self.inner(path, part)

        await self.see(path, self.step.memo(path, compute))

    async def waiting_tool(self, path, part):
        async def interview(path):
            await self.inner(path, part)

        declared = tool(interview, waits=True, idempotent=True)
        await self.see(path, self.step.effect(declared, {"path": path}, key=f"{self.step.run_id} {path}"))

    async def child(self, path, part, timeout=None, fails=False):
        self.note("called", path)
        call = self.step.call("play", [f"{path}.0", part, fails], timeout=timeout)
        await self.see(path, call, TimeoutError, CallFailed)
        self.note("ended", path)

    def hurried_child(self, path, part):
        return self.child(path, part, timeout=0.1)

    async def failing_child(self, path, part):
        await self.child(path, part, fails=True)
        await self.act(f"{path}.instead")

    # Several:

    async def in_turn(self, path, *parts):
        for number, part in enumerate(parts):
            await self.play(f"{path}.{number}", part)

    async def gather(self, path, *parts):
        await asyncio.gather(*self.each(path, parts))

    async def task_group(self, path, *parts):
        async with asyncio.TaskGroup() as group:
            for branch in self.each(path, parts):
                group.create_task(branch)

    @contextlib.contextmanager
    def tasks(self, coroutines):
        tasks = list(map(asyncio.create_task, coroutines))
        try:
            yield tasks
        finally:
            for task in tasks:
                task.cancel()
                task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def race(self, path, *parts):
        with self.tasks(self.each(path, parts)) as tasks:
            (winner,), losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            winner.result()
        if int(path[-1]) % 2:
            await asyncio.wait(losers)
            for loser in losers:
                if loser.cancelled() and parts[tasks.index(loser)][0].endswith("child"):
                    self.note("ended", f"{path}.{tasks.index(loser)}")
        await self.act(f"{path}.won={tasks.index(winner)}")

    async def as_completed(self, path, *parts):
        async def numbered(number, part):
            await self.play(f"{path}.{number}", part)
            return number

        with self.tasks(numbered(*each) for each in enumerate(parts)) as tasks:
            order = [await finished for finished in asyncio.as_completed(tasks)]
        await self.act(f"{path}.won={order}")

    async def chat(self, path, *parts):
        with self.tasks([self.hear(f"{path}.9", "stop")]) as (stop,):
            for number, part in enumerate(parts):
                with self.tasks([self.hear(f"{path}.8{number}")]) as (message,):
                    done, _ = await asyncio.wait([message, stop], return_when=asyncio.FIRST_COMPLETED)
                    if message not in done:
                        stop.result()
                        break
                    message.result()
                await self.play(f"{path}.{number}", part)
        await self.act(f"{path}.won={number}")


def app_for(worlds):
    app = App()

    @app.role("play", backoff=0, attempts=10)
    async def play(step):
        path, node, fails = step.input
        player = Player(current_step(), worlds[step.task_id])
        player.note("began")
        await player.play(path, node)
        player.strike()
        if fails:
            raise NoRetry("as planned")
        player.note("returned")

    @app.role("drain")
    def drain(step):
        kept = []
        for name in SIGNALS:
            with contextlib.suppress(TimeoutError):
                while True:
                    kept.append(step.wait(name, timeout=0))
        return kept

    return app
