"""An app whose runs get stuck in every way, for the tests of the command line and the web view."""

import asyncio

from memfence_redis import App, NoRetry, tool

BIG = 2**70 + 1
ODD_TEXT = "\x1b[2J[bold]loud[/bold] <b id=odd>tag</b> \u202eback"

app = App()
repaired = set()


@tool(policy=lambda order, amount: "ask" if amount > 50 else "allow", roles=["support"], untrusted="never")
def refund(order, amount):
    return {"refunded": amount}


@tool
def send_mail(to):
    if to not in repaired:
        raise TimeoutError("the provider did not answer")
    return "sent"


@app.role("support", writes="chat", reads=["profile"], rate=500)
async def support(step):
    arguments = {"order": BIG, "amount": 80}
    step.write({"summary": "Refunding."})
    return await step.effect(refund, arguments, key=step.input)


@app.role("mailer", writes="tool/mail")
async def mailer(step):
    return await step.effect(send_mail, {"to": step.input})


@app.role("parser", writes="parsed")
async def parser(step):
    if step.task_id not in repaired:
        raise NoRetry("the invoice has no total")
    return "parsed"


@app.role("planner", writes="plan")
async def planner(step):
    step.write({"summary": f"Search {step.input} sources."})
    step.fan_out("retriever", range(step.input), join="bridge")


@app.role("retriever", writes="retrieve")
async def retriever(step):
    step.write({"summary": f"Source {step.input}"})


@app.role("bridge", writes="retrieve")
async def bridge(step):
    step.bridge([branch.entry for branch in step.branches], {"summary": "Merged."})
    return BIG


@tool(policy="ask")
def transfer(**arguments):
    return "transferred"


@tool
def charge(amount):
    return {"charged": amount}


@app.role("payer")
async def payer(step):
    return await step.effect(transfer, step.input, key="invoice-1")


@app.role("cashier")
async def cashier(step):
    return await step.effect(charge, {"amount": step.input}, key="order-1")


@app.role("fickle")
async def fickle(step):
    """Once repaired, it makes another call than it did."""
    await step.effect(charge, {"amount": 222 if step.task_id in repaired else 111})
    if step.task_id not in repaired:
        raise NoRetry("not yet")


@app.role("splitter")
async def splitter(step):
    step.fan_out("fetcher", step.input["pages"], join="gatherer", on_failure=step.input["on_failure"])


@app.role("fetcher")
async def fetcher(step):
    if step.input == "slow":
        await step.wait("go")
    step.send("reader", {"text": step.input.partition("-")[0]})


@app.role("reader", attempts=1)
async def reader(step):
    if not step.input["text"]:
        raise EOFError
    if step.input["text"] != "slow" and step.task_id not in repaired:
        raise NoRetry(f"the page is {step.input['text']}")
    return "read"


@app.role("gatherer")
async def gatherer(step):
    return "gathered"


@app.role("asker", backoff=0)
async def asker(step):
    """Its first attempt says something that does not last."""
    for piece in ("Wrong", " start") if step.attempt == 1 else ("Hel", "lo ", ODD_TEXT):
        step.emit(piece)
    if step.attempt == 1:
        raise ValueError
    return await step.wait("order", question={"text": "Which order?", "of": BIG}, timeout=600)


@app.role("parent")
async def parent(step):
    await asyncio.gather(step.sleep("cool off", 3600), step.call("nobody"), step.wait("go"))


def split(fence, task_id, pages, on_failure="fail"):
    """Each page's branch dies in its second step, of the word before the dash. A "slow" one waits for a signal."""
    return fence.submit("splitter", {"pages": pages, "on_failure": on_failure}, task_id=task_id)


def stuck(fence, role, given=None, task_id="t"):
    run = fence.submit(role, given, task_id=task_id)
    assert run.wait(60).state in ("blocked", "failed")
    return run


def commit_all(fence, task_id, mem_ns, *payloads, agent_id="writer"):
    head = fence.head(task_id, mem_ns)
    for payload in payloads:
        head = fence.commit(head, payload, agent_id=agent_id)
    return head
