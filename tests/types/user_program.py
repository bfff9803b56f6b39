"""A user's program, which is checked and never run. Exactly the lines marked as wrong must be reported."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, assert_type

from pydantic import BaseModel
from typing_extensions import TypedDict

from memfence_redis import App, AsyncMemFence, AsyncRun, Entry, MemFence, Run, Step, SyncStep, tool

P = ParamSpec("P")
R = TypeVar("R")
app = App()


class Question(BaseModel):
    text: str


@dataclass
class Answer:
    words: int


class Query(TypedDict):
    text: str


def logged(handler: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R]]:
    @functools.wraps(handler)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        return await handler(*args, **kwargs)

    return wrapper


@tool
def refund(order: str, cents: int) -> Answer:
    return Answer(cents)


@tool(policy="ask")
async def fetch(url: str) -> Question:
    return Question(text=url)


@tool(idempotent=True)
def charge(cents: int, effect_key: str) -> Answer:
    return Answer(cents)


@tool
async def mail(effect_key: str, to: str) -> Answer:
    return Answer(1)


class Shop:
    @tool
    def ship(self, order: str) -> Answer:
        return Answer(1)

    @tool
    async def bill(self, cents: int, *, effect_key: str) -> Question:
        return Question(text=effect_key)

    async def handle(self, step: Step[Question]) -> int:
        return 1


@app.role("solver")
async def solver(step: Step[Question]) -> Answer:
    assert_type(step.input, Question)
    assert_type(await step.memo("plan", lambda: Answer(1), model=Answer), Answer)
    assert_type((await step.read("plan", model=list[Answer])).payload, list[Answer])
    assert_type(await step.effect(refund.bind(order="A7", cents=500)), Answer)
    assert_type(await step.effect(fetch.bind("url")), Question)
    assert_type(await step.effect(charge.bind(cents=5)), Answer)
    assert_type(await step.effect(mail.bind(to="ada")), Answer)
    assert_type(await step.effect(Shop().ship.bind("A7")), Answer)
    assert_type(await step.effect(Shop().bill.bind(5)), Question)
    step.send(plain, step.input)
    step.send(optional)
    step.send(bare)
    step.send(search, Query(text="x"))
    step.submit(solver, step.input, task_id="t")
    step.fan_out(plain, [step.input], join=search, join_input=Query(text="x"))
    step.fan_out(solver, [], join=bare)
    await helper(step)
    print(step.input.txt)  # wrong
    step.send(plain, "text")  # wrong
    step.send(solver)  # wrong
    step.send(refund, step.input)  # wrong
    step.submit(solver, Answer(1), task_id="t")  # wrong
    step.fan_out(solver, [1])  # wrong
    step.fan_out(solver, [step.input], join=plain, join_input=1)  # wrong
    refund.bind(order="A7", cents="500")  # wrong
    refund.bind(order="A7")  # wrong
    fetch.bind(uri="x")  # wrong
    mail.bind(to=1)  # wrong
    Shop().ship.bind(7)  # wrong
    return await step.effect(fetch.bind("url"))  # wrong


@app.role("plain")
def plain(step: SyncStep[Question]) -> list[Answer]:
    assert_type(step.effect(fetch.bind("url")), Question)
    assert_type(step.memo("m", lambda: 1, model=int), int)
    assert_type(step.memo("m", lambda: 1), Any)
    return [step.read("plan", model=Answer).payload]


@app.role("search")
@logged
async def search(step: Step[Query]) -> str:
    return step.input["text"]


@app.role("optional")
async def optional(step: Step[Question | None]) -> None: ...


@app.role("bare")
async def bare(step: Step) -> dict[str, Any]:
    assert_type(step.input, Any)
    assert_type(await step.memo("m", lambda: 1), Any)
    assert_type(await step.effect(refund, {"order": "A7", "cents": 1}), Any)
    assert_type((await step.read("plan")).payload, Any)
    step.send("solver", {"text": 1})
    step.send("solver")
    step.fan_out("solver", [1, "a"], join="plain", join_input={})
    return {}


async def helper(step: Step) -> Entry:
    return await step.read("plan", model=Answer)


def schedules(question: Question) -> None:
    app.schedule("typed", solver, question, cron="0 3 * * *", tz="Europe/Berlin")
    app.schedule("plain", plain, question, every=60)
    app.schedule("bare", bare, every=60)
    app.schedule("named", "solver", 1, every=60)
    app.schedule("text", solver, "text", every=60)  # wrong
    app.schedule("none", plain, every=60)  # wrong


def blocking(fence: MemFence, question: Question) -> Run:
    assert_type(fence.submit(solver, question, key="k").result(), Answer)
    assert_type(fence.submit(plain, question), Run[list[Answer]])
    assert_type(fence.submit(search, Query(text="x")).result(), str)
    assert_type(fence.submit(Shop().handle, question).result(), int)
    print(fence.submit(bare).result()["any"])
    assert_type(fence.submit(optional).result(), Any)
    assert_type(fence.submit("solver", 1).result(), Any)
    assert_type(fence.head("t", "n").payload, Any)
    assert_type(fence.head("t", "n", model=Question), Entry[Question])
    assert_type(fence.head("t", "n", model=Question | Answer).payload, Question | Answer)
    assert_type(fence.read("t", "n", expect="h", model=Query).payload, Query)
    assert_type(next(fence.history("t", "n", model=Answer)).payload, Answer)
    assert_type(fence.update("t", "n", lambda old: Answer(old.words), agent_id="a", model=Answer).payload, Answer)
    assert_type(fence.update("t", "n", lambda old: old + 1, agent_id="a").payload, Any)
    assert_type(fence.effect(fetch.bind("url"), key="k"), Question)
    assert_type(fence.lock("t", "n", agent_id="a").effect(refund.bind("A7", 1), key="k"), Answer)
    assert_type(charge(1, "key"), Answer)
    fence.commit(fence.head("t", "n", model=Question), question, agent_id="a")
    fence.submit(solver, "text")  # wrong
    fence.submit(solver, {"text": "x"})  # wrong
    fence.submit(plain)  # wrong
    fence.submit(solver, question, kee="k")  # wrong
    print(fence.submit(solver, question).result().text)  # wrong
    print(fence.head("t", "n", model=Question).payload.words)  # wrong
    return fence.submit(solver, question)


async def awaited(fence: AsyncMemFence, question: Question) -> AsyncRun:
    assert_type(await (await fence.submit(solver, question)).result(), Answer)
    assert_type(await fence.submit(plain, question), AsyncRun[list[Answer]])
    assert_type((await fence.head("t", "n", model=Answer)).payload, Answer)
    assert_type(await fence.effect(refund.bind("A7", 1), key="k"), Answer)
    await fence.submit(plain, 1)  # wrong
    return await fence.submit("solver")


tool(print, polcy="ask")  # wrong
tool(print, policy="asks")  # wrong
