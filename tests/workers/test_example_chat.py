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
from mock_model import KEY, Raw, model_fixture, streams  # noqa: F401

from memfence_redis import App, AsyncMemFence, tool
from memfence_redis.testing import run_to_end
from memfence_redis.workers import shop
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
            port = next(int(found[1]) for line in process.stdout if (found := re.search(r"127.0.0.1:(\d+)", line)))
            yield SimpleNamespace(port=port, url=f"http://127.0.0.1:{port}/", shop=env["SHOP_DB"])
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
    say(page, "What is your return policy?")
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
    say(page, "The kettle")
    expect(page.locator(".approval")).to_contain_text("$40.00 of order A1")
    say(page, "Never mind")
    expect(page.locator(".agent").last).to_have_text(scripted.LEAVING_IT)
    expect(page.locator(".approval")).to_have_count(0)

    say(page, "Refund the toaster.")
    expect(page.locator(".approval")).to_contain_text("$25.00 of order A2")
    before = page.inner_text("main")
    page.reload()
    expect(page.locator("main")).to_have_text(before, use_inner_text=True)
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".agent").last).to_have_text("Done. I have refunded $25.00.")
    assert [order["refunded"] for order in shop.list_orders("ada")] == [0, 2500]


def test_an_approval_does_not_overturn_a_denial_that_came_just_before_it(client, monkeypatch):
    from memfence_redis.workers.chat.server import website

    app, chat, fence, sent = App(), uuid.uuid4(), AsyncMemFence.sharing(client), []
    refund = tool(lambda cents: cents, name="give_back", policy="ask")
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
        expect(page.locator("section p:visible")).to_have_text(["<b>Refund</b>", markup, "<b>That</b>", markup])
        expect(page.locator("#stop")).to_be_disabled()
        say(page, "Thanks")
        expect(page.locator("section .note")).to_contain_text("HTTP 401")
        assert KEY not in page.content() and page.locator("main :is(b, i, img)").count() == 0
    history = [message["content"] for message in model.requests[-1]["messages"][1:-1]]
    assert history == ["<b>Refund</b>", markup, "<b>That</b>", markup]
