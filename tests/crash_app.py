"""Handlers for worker processes. They talk to their test through files in the current folder."""

import asyncio
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

from memfence_redis import App

app = App()


def note(name):
    """Appends this process's id to a file, and returns how many lines it has now."""
    with Path(name).open("a") as file:
        file.write(f"{os.getpid()}\n")
    return len(Path(name).read_text().split())


def die(number=signal.SIGKILL):
    signal.raise_signal(number)  # to this thread, which would run on for a moment if another got it


def mail():
    return note("mailbox")


def mail_and_die():
    note("mailbox")
    die()


@app.role("dies_after_effect", writes="out")
async def dies_after_effect(step):
    facts = await step.read("facts")
    receipt = await step.effect(mail)
    if note("starts") == 1:
        die()
    step.write([facts.payload, receipt])


@app.role("dies_in_effect")
async def dies_in_effect(step):
    return await step.effect(mail_and_die)


@app.role("pauses", writes="out")
def pauses(step):
    turn = note("starts")
    if turn == 1:
        die(signal.SIGSTOP)
        if step.input == "effect":
            step.effect(mail)
    while turn == 2 and not Path("go").exists():
        time.sleep(0.01)
    step.write(turn)
    step.send("quick")


@app.role("quick")
async def quick(step):
    note("quick")


@app.role("long", writes="out", attempts=1)
async def long(step):
    note("starts")
    while not Path(step.input["until"]).exists():
        time.sleep(0.01) if step.input.get("blocking") else await asyncio.sleep(0.01)
    step.write(step.attempt)


@app.role("poison", attempts=2)
async def poison(step):
    await asyncio.sleep(0.05)
    if not Path("cured").exists():
        die()


@app.role("neighbour", attempts=1)
async def neighbour(step):
    await asyncio.sleep(0.2)
    return step.attempt


@app.role("fan", attempts=1000)
async def fan(step):
    step.fan_out("hop", [3] * 4, join="gather")


@app.role("hop", writes="hops", attempts=1000)
async def hop(step):
    await asyncio.sleep(0.02)
    step.write((step.head.payload or 0) + 1)
    if step.input > 1:
        step.send("hop", step.input - 1)


@app.role("gather", writes="total", attempts=1000)
async def gather(step):
    step.write(sum(branch.entry.payload for branch in step.branches))


@app.role("forks")
def forks(step):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))
    child.start()
    child.terminate()
    child.join(60)
    return child.exitcode


@app.role("exits_in_a_task", attempts=1)
async def exits_in_a_task(step):
    async def parse():
        sys.exit(2)

    await asyncio.gather(parse())
