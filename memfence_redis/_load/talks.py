"""The talks scenario: a step waits for numbered signals and streams its replies, while a client reads and answers.

talk: TURNS × (a wait that may time out, then a reply in a memo), then a call of aside, which streams too
"""

import asyncio
import contextlib
import json
import random
import secrets
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..aio import AsyncMemFence
from ..app import App
from ..step import Step
from .journal import Journal
from .payloads import following

TASK, SIGNAL, NAMESPACE = "talk-", "word", "transcript"
TURNS = 3
WRITERS = {NAMESPACE: "talk"}
_TIMEOUTS = 0, 0.02, 1, 1  # every wait has one, since its client may be killed
_BETWEEN_TOKENS = 0.004  # for faults to come in mid-sentence


def _tokens(owner: str) -> Iterator[list[str]]:
    """Like a model's, they start alike on each attempt, and then differ in text and in number."""
    yield [owner, "well"]
    for _ in range(random.randrange(4)):
        yield [owner, random.choice(["so", secrets.token_hex(4)])]


def add_roles(app: App, journal: Journal, size: int) -> None:
    role = partial(app.role, attempts=1000, backoff=0.01)

    async def speak(step: Step, owner: str, breaks_off: bool = False) -> list[list[str]]:
        tokens = list(_tokens(owner))
        for token in tokens:
            step.emit(token)
            await asyncio.sleep(_BETWEEN_TOKENS)
        if breaks_off and step.attempt == 1:
            raise RuntimeError("a planned failure, whose tokens must not last")
        return tokens

    async def listen(step: Step, turn: int, timeout: float) -> Any:
        journal.note("listening", step.task_id, turn, timeout)
        word = None
        with contextlib.suppress(TimeoutError):
            word = await step.wait(SIGNAL, question=turn, timeout=timeout)
        journal.note("heard", step.task_id, turn, word)
        return word

    @role("talk", writes=NAMESPACE)
    async def talk(step: Step) -> None:
        heard, said = [], await speak(step, "talk")
        for turn, timeout in enumerate(step.input["timeouts"]):
            heard.append(await listen(step, turn, timeout))
            reply = partial(speak, step, f"reply{turn}", turn == step.input["breaks_off"])
            said += await step.memo(f"reply{turn}", reply)
        said += await step.call("aside")
        said += await speak(step, "talk")
        # The attempt that lands says what an uninterrupted run would have streamed.
        step.write(following(step.head.payload, json.dumps({"heard": heard, "said": said}), size))

    @role("aside")
    async def aside(step: Step) -> Any:
        return await speak(step, "aside")


async def play(fence: AsyncMemFence, journal: Journal, task_id: str, chance: random.Random, patience: float) -> int:
    """Sends some signals before the run, and one after each question. Returns how many it sent, repeats included."""
    sent = calls = 0

    async def send_next() -> None:
        nonlocal sent, calls
        journal.note("signalling", task_id, sent)  # first, since this process may not live to hear the answer
        for number in sent, *chance.choice([(), (chance.randint(0, sent),)]):
            await fence.signal(task_id, SIGNAL, f"{SIGNAL}{number}", key=str(number))
            journal.note("signalled", task_id, number)
            calls += 1
        sent += 1

    journal.note("talk", task_id)
    for _ in range(chance.choice([0, 0, 1, 2])):
        await send_next()
    script = {"timeouts": chance.choices(_TIMEOUTS, k=TURNS), "breaks_off": chance.randrange(2 * TURNS)}
    run = await fence.submit("talk", script, task_id=task_id)
    journal.note("talking", task_id)
    after, kind = None, "question"
    with contextlib.suppress(TimeoutError):
        while kind == "question":  # after each, it reads on from its last event, as a page that was reloaded does
            async for event in run.events(after=after, timeout=patience):
                after, kind = event.id, event.kind
                journal.note("event", task_id, event.id, event.kind, event.data)
                if kind == "question":
                    await asyncio.sleep(chance.choice([0, 2 ** chance.uniform(-8, -4)]))
                    await send_next()
                    break
    return calls
