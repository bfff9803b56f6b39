"""What the tests of races share."""

import asyncio

from harness import eventually

from memfence_redis import App


def app_of(handler, **options):
    app = App()
    app.role("a", backoff=0, **options)(handler)
    return app


def until_step(client, state):
    return eventually(lambda: [step for step in client.steps("t") if step.state == state])[0]


async def first_of(**calls):
    tasks = {asyncio.create_task(call): name for name, call in calls.items()}
    (winner,), losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    winner.result()
    return tasks[winner]
