"""The browser chat with a real model: a reply ends badly after an approved refund, and the next one knows of it."""

import sys
from pathlib import Path

import pytest
from llama import ASKING, FOLLOWING_UP, PATIENCE, check_the_next_turn_knew, each_ending, llama_fixture, model_fixture  # noqa: F401

from memfence_redis.workers import shop

sys.path.append(str(Path(__file__).parents[1] / "workers"))
from test_example_chat import browser, expect, page, say, started  # noqa: F401

pytestmark = [each_ending, pytest.mark.timeout(3 * PATIENCE)]


def test_the_chat(model, ending, page, tmp_path, monkeypatch):  # noqa: F811
    with started(tmp_path, "--llm-url", model.url, "--model", "small") as site:
        monkeypatch.setenv("SHOP_DB", site.shop)
        page.goto(site.url)
        say(page, ASKING)
        page.locator(".approval, section .note").wait_for(timeout=PATIENCE * 1000)
        expect(page.locator("section")).to_contain_text("refund $40.00 of order A1?")
        page.get_by_role("button", name="Approve").click()
        assert model.reached.wait(PATIENCE)
        if ending == "stop":
            page.click("#stop")
        expect(page.locator("section .note")).to_contain_text("Stopped." if ending == "stop" else "That failed")
        say(page, FOLLOWING_UP)
        expect(page.locator("section").last.locator(".agent, .note").first).to_be_attached(timeout=PATIENCE * 1000)
        expect(page.locator("#stop")).to_be_disabled(timeout=PATIENCE * 1000)
        expect(page.locator("section .note")).to_have_count(1)  # this reply did not fail
        print("The model said:", page.locator("section").last.locator(".agent").inner_text())
        expect(page.locator(".refund")).to_have_text(["Refund of $40.00 of order A1: paid."])
    check_the_next_turn_knew(model)
    assert [order["refunded"] for order in shop.list_orders("ada")] == [4000, 0]
