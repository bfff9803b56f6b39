"""The browser chat, started by its own command and used through headless Chromium."""

import asyncio
import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from harness import eventually
from mock_model import KEY, Raw, model_fixture, stalls, streams  # noqa: F401

from memfence_redis import App, AsyncMemFence, MemFence, tool
from memfence_redis._embedded.workspace import Workspace
from memfence_redis._runs import waking
from memfence_redis.testing import run_to_end
from memfence_redis.workers import shop, turns
from memfence_redis.workers.chat import scripted

pytest.importorskip("starlette")
pytest.importorskip("uvicorn")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"


@contextlib.contextmanager
def started(folder, *options):
    env = {name: value for name, value in os.environ.items() if not name.startswith("MEMFENCE_")}
    env["SHOP_DB"] = str(folder / "shop.db")
    command = [sys.executable, "-m", "memfence_redis.workers.chat", "--port", "0", *options]
    with subprocess.Popen(command, cwd=folder, env=env, text=True, stdout=subprocess.PIPE) as process:
        try:
            worker = int(re.search(r"\d+", process.stdout.readline())[0])
            port = next(int(found[1]) for line in process.stdout if (found := re.search(r"127.0.0.1:(\d+)", line)))
            yield SimpleNamespace(port=port, url=f"http://127.0.0.1:{port}/", shop=env["SHOP_DB"], worker=worker)
        finally:
            process.terminate()
            process.communicate(timeout=30)  # the pipe closes only once the worker has ended too
    assert process.returncode == 0


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("chat")) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    binary = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not binary:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        options = {"executable_path": binary, "args": [f"--disable-{flag}" for flag in FLAGS]}
        with contextlib.closing(driver.chromium.launch(**options)) as launched:
            yield launched


@pytest.fixture
def page(browser):
    problems = []
    with contextlib.closing(browser.new_page()) as opened:
        opened.on("pageerror", lambda error: problems.append(error))
        yield opened
    assert problems == []


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.click("#send")
    expect(page.get_by_label("Message")).to_have_value("")


def hold_in_mid_sentence(page):
    """Suspends the worker, so that a slow browser cannot miss the moment. Returns its process id."""
    say(page, "What is your refund policy?")
    expect(page.locator(".agent")).to_contain_text("here.")
    os.kill(worker := int(page.inner_text(".agent").split()[1]), signal.SIGSTOP)
    return worker


def fetch(site, path, body=None, headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", site.port, timeout=30)) as connection:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def streams_call(name, **arguments):
    text = json.dumps(arguments)
    first = {"index": 0, "id": f"call-{name}", "function": {"name": name, "arguments": text[:5]}}
    return streams({"tool_calls": [first]}, {"tool_calls": [{"index": 0, "function": {"arguments": text[5:]}}]})


def test_a_question_and_a_refund_wait_and_never_mind_withdraws_it(site, page, monkeypatch):
    monkeypatch.setenv("SHOP_DB", site.shop)
    page.goto(site.url)
    say(page, "I want a refund.")
    expect(page.locator(".agent").last).to_contain_text("Which order is it")
    page.reload()
    expect(page.locator(".agent").last).to_contain_text("Which order is it")
    say(page, "A1")
    expect(page.locator(".approval")).to_contain_text("$40.00 of order A1")
    say(page, "Cancel that, I do not want the refund")
    expect(page.locator(".agent").last).to_have_text(scripted.LEAVING_IT)
    expect(page.locator(".approval")).to_have_count(0)

    say(page, "Refund the toaster.")
    expect(page.locator(".approval")).to_contain_text("$25.00 of order A2")
    expect(page.locator(".agent").last).to_contain_text("approve that.")  # the card may come before the last words
    before = page.inner_text("main")
    page.reload()
    expect(page.locator("main")).to_have_text(before, use_inner_text=True)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".agent").last).to_have_text("Done. I have refunded $25.00.")
    assert [order["refunded"] for order in shop.list_orders("ada")] == [0, 2500]
    say(page, "Never mind")
    expect(page.locator(".agent").last).to_have_text("The refund of $25.00 has already been paid.")


def test_an_approval_does_not_overturn_a_denial_that_came_just_before_it(client, monkeypatch):
    from memfence_redis.workers.chat.server import website

    app, chat, fence, sent = App(), uuid.uuid4(), AsyncMemFence.sharing(client), []
    refund = tool(lambda cents: cents, name="refund", policy="ask")
    app.role("chat")(lambda step: step.effect(refund, {"cents": 1}))
    run_to_end(app, run := client.submit("chat", task_id=f"webchat:{chat}"))
    (seen,), approve = client.effects(), fence.approve

    async def approve_second(effect_id, **options):
        await fence.deny(effect_id, by="a colleague")
        return await approve(effect_id, **options)

    async def send(message):
        sent.append(message)

    monkeypatch.setattr(fence, "approve", approve_second)
    request = {"type": "http", "method": "POST", "headers": [(b"host", b"localhost")]}
    request |= {
        "path": f"/chats/{chat}/{run.run_id}/decide",
        "query_string": f"effect={seen.id}&verdict=approve".encode(),
    }
    with ThreadPoolExecutor() as pool:  # Playwright keeps a loop running on this thread
        pool.submit(asyncio.run, website(fence, 80, lambda: None)(request, None, send)).result()
    assert [effect.state for effect in client.effects(run.task_id)] == ["denied"]
    assert sent[0]["status"] == 400 and b"a colleague denied it" in sent[1]["body"]


def test_a_cancelled_run_offers_no_approval_that_has_yet_to_be_withdrawn(client, monkeypatch):
    """The page asks no more once a run is over, so it would show those buttons for good."""
    from memfence_redis.workers.chat.progress import progress

    app, refund = App(), tool(lambda cents: cents, name="refund", policy="ask")
    app.role("chat")(lambda step: step.effect(refund, {"cents": 1}))
    run_to_end(app, run := client.submit("chat"))
    monkeypatch.setattr(waking, "act_on_named_timers", lambda *given, **options: iter(()))
    run.cancel()

    async def look():
        async with AsyncMemFence.sharing(client) as fence:
            return await progress(fence, fence.run(run.task_id, run.run_id))

    with ThreadPoolExecutor() as pool:
        shown = pool.submit(asyncio.run, look()).result()
    assert shown["ended"] and [each["state"] for each in shown["refunds"]] == ["failed"]


def test_stop_stops(site, page):
    page.goto(site.url)
    worker = hold_in_mid_sentence(page)
    try:
        page.click("#stop")
        expect(page.locator("section .note")).to_have_text("Stopped.")
    finally:
        os.kill(worker, signal.SIGCONT)
    said = page.inner_text(".agent")
    assert scripted.POLICY not in said
    say(page, "Never mind")
    expect(page.locator(".agent")).to_have_text([said, scripted.LEAVING_IT])


def test_a_stream_goes_on_from_its_last_event_id(site):
    chat, said = f"/chats/{uuid.uuid4()}", {"text": "Never mind", "key": "1"}
    sent = json.loads(fetch(site, chat, said)[1])
    assert json.loads(fetch(site, chat, said)[1]) == sent and json.loads(fetch(site, chat)[1]) == [sent]
    path = f"{chat}/{sent['run']}/events"
    eventually(lambda: '"over"' in fetch(site, path)[1])
    events = re.findall(r"id: (.*)\ndata: (.*)", fetch(site, path)[1])
    rest = fetch(site, path, headers={"Last-Event-ID": events[2][0]})[1]
    assert re.findall(r"id: (.*)\ndata: (.*)", rest) == events[3:] != []
    assert fetch(site, path, headers={"Last-Event-ID": "nonsense"})[0] == 400


def test_other_sites_and_bad_input_are_refused(site):
    chat, said = f"/chats/{uuid.uuid4()}", {"text": "Hello", "key": "1"}
    for foreign in {"Host": f"shop.example:{site.port}"}, {"Origin": "http://shop.example"}, {"Origin": "null"}:
        assert fetch(site, "/", headers=foreign)[0] == fetch(site, chat, said, foreign)[0] == 403
    for bad in [1], said | {"text": ""}, said | {"reply_to": "nonsense"}:
        assert fetch(site, chat, bad)[0] == 400
    assert fetch(site, f"{chat}/nonsense/events")[0] == 400
    assert fetch(site, chat) == (200, "[]")


def test_a_reply_survives_a_reload_and_a_killed_workers_half_is_taken_back(site, page):
    page.goto(site.url)
    first = hold_in_mid_sentence(page)
    page.reload()
    expect(page.locator(".agent")).to_contain_text(f"Worker {first}")
    page.click("#kill")
    expect(page.locator(".agent")).to_have_text(re.compile(rf"^Worker (?!{first} )\d+ here\. {scripted.POLICY}$"))
    expect(page.locator("#stop")).to_be_disabled()


def test_a_real_model_on_your_redis_streams_text_as_text(client, model, page, tmp_path):
    markup = "<b>Which</b> <img src=x>?"
    model.replies += [
        streams_call("refund", order_id="<i>A1</i>", cents=100),
        streams({"content": "Half a sent"}, finish=None),
        streams_call("ask", question=markup),
        streams({"content": markup[:2]}, {"content": markup[2:]}),
        Raw(401, json.dumps({"error": {"message": KEY}})),
    ]
    options = "--url", client.url, "--prefix", client.prefix, "--llm-url", model.url, "--model", "mock"
    with started(tmp_path, *options) as site:
        page.goto(site.url)
        say(page, "<b>Refund</b>")
        expect(page.locator(".approval")).to_contain_text("<i>A1</i>")
        page.get_by_role("button", name="Deny").click()
        expect(page.locator(".agent:visible")).to_have_text([markup])
        say(page, "<b>That</b>")
        denied = "Refund of $1.00 of order <i>A1</i>: denied."
        expect(page.locator("section p:visible")).to_have_text(["<b>Refund</b>", markup, "<b>That</b>", markup, denied])
        expect(page.locator("#stop")).to_be_disabled()
        say(page, "Thanks")
        expect(page.locator("section .note")).to_contain_text("HTTP 401")
        assert KEY not in page.content() and page.locator("main :is(b, i, img)").count() == 0
    asking, call, denial, *rest = model.requests[-1]["messages"][1:-1]
    assert [message["content"] for message in (asking, *rest)] == ["<b>Refund</b>", markup, "<b>That</b>", markup]
    assert "<i>A1</i>" in call["tool_calls"][0]["function"]["arguments"]
    assert "not approved" in denial["content"]


@pytest.fixture
def modelled(client, model, page, tmp_path, monkeypatch):
    """An open chat of its own, on the mock model."""
    options = "--url", client.url, "--prefix", client.prefix, "--llm-url", model.url, "--model", "mock"
    with started(tmp_path, *options) as site:
        monkeypatch.setenv("SHOP_DB", site.shop)
        page.goto(site.url)
        yield site


@contextlib.contextmanager
def suspended(worker):
    os.kill(worker, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(worker, signal.SIGCONT)


def approve_a_refund(page, model, cents, then):
    model.replies += [streams_call("refund", order_id="A1", cents=cents), then]
    say(page, f"Refund {cents} cents.")
    page.get_by_role("button", name="Approve").click()


def next_history(page, model):
    """What the model is shown of the conversation when the customer writes again."""
    answer = f"Reply {len(model.requests)}"
    model.replies.append(streams({"content": answer}))
    say(page, "Never mind")
    expect(page.locator(".agent").last).to_have_text(answer)
    return model.requests[-1]["messages"][1:-1]


def refunds_in(history):
    results = [message["content"] for message in history if message["role"] == "tool"]
    return [int(cents) for result in results for cents in re.findall(r'"refunded": (\d+)', result)]


def test_however_a_reply_ends_after_a_refund_the_page_the_history_and_the_shop_agree(modelled, model, page):
    talking = stalls(": ping\n\n", {"content": "It is on its way, "})
    approve_a_refund(page, model, 100, then=talking)
    expect(page.locator(".agent").last).to_contain_text("on its way")
    page.click("#stop")
    expect(page.locator("section .note")).to_have_text("Stopped.")
    approve_a_refund(page, model, 200, then=streams({"content": "Your refund has not"}, finish="length"))
    expect(page.locator("section .note").last).to_contain_text("That failed: ")
    approve_a_refund(page, model, 300, then=talking)
    expect(page.locator("section").nth(2)).to_contain_text("on its way")

    for _ in range(2):  # from the runs' histories, and then as stored
        history = next_history(page, model)
        assert refunds_in(history) == [100, 200, 300]
        assert "has not" not in str(history)
    for _ in range(2):
        expect(page.locator(".refund")).to_have_text([f"Refund of ${n}.00 of order A1: paid." for n in (1, 2, 3)])
        expect(page.locator("#orders")).to_contain_text("A1 kettle: $6.00 of $40.00")
        expect(page.locator("main")).not_to_contain_text("has not")
        page.reload()
    assert shop.list_orders("ada")[0]["refunded"] == 600


def test_while_no_worker_is_up_the_page_keeps_an_answer_and_an_approval(client, modelled, model, page):
    model.replies.append(streams_call("ask", question="Which order?"))
    say(page, "A refund, please.")
    expect(page.locator(".agent")).to_have_text("Which order?")
    (task_id,) = client.tasks()
    eventually(lambda: [step.state for step in client.steps(task_id)] == ["parked"])
    with suspended(modelled.worker):
        say(page, "The kettle")
        expect(page.locator(".status")).to_have_text("Waiting for a worker…")
        page.reload()
        expect(page.locator(".user")).to_have_text(["A refund, please.", "The kettle"])
        page.click("#stop")
        expect(page.locator("section .note")).to_have_text("Stopped.")

    model.replies.append(streams_call("refund", order_id="A1", cents=100))
    say(page, "Go on.")
    eventually(lambda: [step.state for step in client.steps(task_id)] == ["blocked"])
    earlier = [message["content"] for message in model.requests[-1]["messages"][1:4]]
    assert earlier == ["A refund, please.", "Which order?", "The kettle"]
    with suspended(modelled.worker):
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".refund")).to_contain_text("approved, not yet paid")
        page.reload()
        expect(page.locator(".refund")).to_contain_text("approved, not yet paid")
        expect(page.locator("main")).not_to_contain_text("approval")
        page.click("#stop")
        expect(page.locator("section .note")).to_have_text(["Stopped."] * 2)
    expect(page.locator("main")).not_to_contain_text("approved")
    assert refunds_in(next_history(page, model)) == []
    assert shop.list_orders("ada")[0]["refunded"] == 0


@pytest.mark.wide
def test_a_refund_that_outlasts_a_stop_is_shown_and_remembered(modelled, model, page):
    model.replies.append(streams_call("refund", order_id="A1", cents=100))
    say(page, "A refund, please.")
    expect(page.locator("#orders")).to_be_visible()
    with shop.transaction():  # which the refund has to wait for
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".refund")).to_contain_text("being paid")
        page.click("#stop")
        expect(page.locator("section .note")).to_have_text("Stopped.")
        model.replies.append(streams({"content": "I do not know yet."}))
        say(page, "Well?")
        eventually(lambda: "may have happened" in str(model.requests[-1]))
    expect(page.locator(".refund")).to_have_text("Refund of $1.00 of order A1: paid.")
    expect(page.locator("#orders")).to_contain_text("$1.00 of $40.00")
    assert refunds_in(next_history(page, model)) == [100]


@pytest.mark.wide
def test_the_page_shows_waiting_retrying_a_refusal_and_a_filtered_reply(modelled, model, page):
    for reply, note in (stalls(": ping\n\n"), "Working…"), (Raw(429, headers={"Retry-After": "600"}), "try again…"):
        model.replies.append(reply)
        say(page, "Hello")
        expect(page.locator("section").last.locator(".status")).to_contain_text(note)
        eventually(lambda: not model.replies)
    model.replies += [streams({"refusal": "I cannot help."}), streams({"content": "So, "}, finish="content_filter")]
    say(page, "Something bad")
    expect(page.locator(".agent:visible")).to_have_text(["I cannot help."])
    expect(page.locator("#stop")).to_be_disabled()
    say(page, "Something worse")
    expect(page.locator("section .note").last).to_contain_text("content filter")
    expect(page.locator(".agent:visible")).to_have_text(["I cannot help."])
    said = [message["content"] for message in next_history(page, model)[-4:]]
    assert said == ["Something bad", "I cannot help.", "Something worse", turns.INTERRUPTED]


@pytest.mark.wide
def test_the_page_outlasts_an_outage_of_redis(any_binary, page, tmp_path):
    with Workspace() as workspace:
        port = workspace.reserve_port()
        settings = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always --dir {workspace.folder}"
        command, url = [any_binary, *settings.split()], f"redis://127.0.0.1:{port}"
        server = workspace.spawn(command, workspace.folder / "log")
        with MemFence.from_url(url, patience=60) as fence:
            fence.queues()
        with started(tmp_path, "--url", url) as site:
            page.goto(site.url)
            say(page, "I want a refund.")
            expect(page.locator(".agent").last).to_contain_text("Which order is it")
            workspace.kill(server)
            expect(page.locator("#error")).to_contain_text("Trying again")
            with contextlib.closing(page.context.browser.new_page()) as late:
                with late.expect_response(lambda response: response.status == 503):
                    late.goto(page.url)
                workspace.spawn(command, workspace.folder / "log")
                expect(late.locator(".agent").last).to_contain_text("Which order is it")
            expect(page.locator("#error")).to_have_text("")
            say(page, "a2")
            expect(page.locator(".approval")).to_contain_text("order A2")


def test_a_bad_address_offers_a_new_chat(site, page):
    for address in "#nonsense", "nonsense":
        page.goto(site.url + address)
        expect(page.locator("body")).to_contain_text("There is no chat at this address.")
        page.get_by_role("link", name="New chat").click()
        expect(page.locator("#send")).to_be_enabled()


def test_send_works_with_more_tabs_than_the_browser_has_connections(site, browser):
    with contextlib.closing(browser.new_context()) as context:
        (first := context.new_page()).goto(site.url)
        say(first, "I want a refund.")
        for _ in range(6):
            (tab := context.new_page()).goto(first.url)
            expect(tab.locator("section")).to_contain_text("Let me look at your orders.")
        expect(first.locator(".agent").last).to_contain_text("Which order is it")
        say(first, "Never mind")
        expect(tab.locator(".agent").last).to_have_text(scripted.LEAVING_IT)


def test_a_reader_who_scrolls_up_is_left_there(site, page):
    distance_from_end = "main => main.scrollHeight - main.scrollTop - main.clientHeight"
    page.set_viewport_size({"width": 400, "height": 400})
    page.goto(site.url)
    say(page, "A long message. " * 40)
    expect(page.locator(".agent")).to_contain_text("thirty days")
    assert page.locator("main").evaluate(distance_from_end) < 8
    page.locator("main").evaluate("main => main.scrollTo(0, 0)")
    expect(page.locator("#stop")).to_be_disabled()
    assert page.locator("main").evaluate("main => main.scrollTop") == 0


ORDERS = [{"id": id_, "item": item, "cents": 100, "refunded": 0} for id_, item in (("A1", "kettle"), ("A2", "toaster"))]


@pytest.mark.parametrize(
    ("text", "answer", "expected"),
    [
        ("What is your refund policy?", None, scripted.POLICY),
        ("How do refunds work for a kettle?", None, scripted.POLICY),
        ("Cancel that, I do not want the refund", None, scripted.LEAVING_IT),
        ("I don't want a refund for the kettle", None, scripted.LEAVING_IT),
        ("I want a refund.", "Cancel that, I do not want the refund", scripted.LEAVING_IT),
        ("I want a refund.", "A2", '"order_id": "A2"'),
        ("I do not want the kettle. Refund it.", None, '"order_id": "A1"'),
        ("Refund the kettle or the toaster", "The toaster", '"order_id": "A2"'),
        ("I want a refund.", "A22", "cannot tell"),
    ],
)
def test_the_script_refunds_only_what_is_asked_for(text, answer, expected):
    reply = scripted.decide(text.lower(), [], {"list_orders": ORDERS} | ({"ask": answer} if answer else {}))
    assert expected in (reply.tool_calls[0].function.arguments if reply.tool_calls else reply.content)
