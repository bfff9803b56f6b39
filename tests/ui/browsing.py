"""Headless Chromium, and what a person does in it."""

import contextlib
import shutil
from urllib.parse import urlencode

import pytest
from cli import stuck_tasks
from cli.stuck_tasks import repaired

from memfence_redis import ApprovalRequired, Worker
from memfence_redis.ui import serve

pytest.importorskip("starlette")
pytest.importorskip("uvicorn")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"


@pytest.fixture(scope="module")
def browser():
    binary = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not binary:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        options = {"executable_path": binary, "args": [f"--disable-{flag}" for flag in FLAGS]}
        with contextlib.closing(driver.chromium.launch(**options)) as started:
            yield started


@pytest.fixture(scope="module")
def context(browser):
    with contextlib.closing(browser.new_context()) as shared:
        yield shared


@contextlib.contextmanager
def visiting(context, fence, server=None):
    """Opens the overview or a task. No script may fail, break the page's policy or ask another server."""
    repaired.clear()
    problems = []
    with server or serve(fence) as url, contextlib.closing(context.new_page()) as page:
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Failed to load resource" in line.text or problems.append(line.text))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))

        def go(task_id=None):
            page.goto(f"{url}#{urlencode({'task': task_id}) if task_id else ''}")
            # Only the fragment may have changed, and then the last page's buttons are there a moment longer.
            expect(page).to_have_title(f"{task_id} · memfence" if task_id else "memfence")
            return page

        yield go
    assert problems == [], problems


@pytest.fixture
def visit(context, client):
    with Worker(stuck_tasks.app, client), visiting(context, client) as go:
        yield go


def press(page, label, within="main"):
    page.locator(within).get_by_role("button", name=label, exact=True).first.click()


def decide(page, label, typed=None, meanwhile=lambda: None):
    press(page, label)
    if typed:
        page.locator("dialog textarea").fill(typed)
    meanwhile()
    press(page, label, "dialog")


def refresh(page):
    page.evaluate("dispatchEvent(new Event('refresh'))")


def search(page, text):
    page.get_by_label("Search").fill(text)
    page.keyboard.press("Enter")


def ask_for_refund(fence, key):
    with pytest.raises(ApprovalRequired) as asked:
        fence.effect(stuck_tasks.refund, {"order": key, "amount": 80}, key=key, agent_id="support")
    return asked.value.effect_id
