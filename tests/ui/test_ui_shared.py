"""The web view, mounted behind a team's own login."""

# ruff: noqa: F811 (imported fixtures)

import contextlib
import json
import socket
import threading
from pathlib import Path

import pytest
from browsing import ask_for_refund, browser, context, decide, expect, visiting  # noqa: F401
from cli.stuck_tasks import commit_all
from harness import eventually
from test_ui_server import fetch

from memfence_redis import AsyncMemFence, InvalidInput, MemFence, ui
from memfence_redis._effects.listing import find_effect
from memfence_redis._load.servers.sentinel import SentinelGroup
from memfence_redis.ui import _api

uvicorn = pytest.importorskip("uvicorn")
routing = pytest.importorskip("starlette.routing")


def signed_in(request):
    return request.headers.get("x-user")


@contextlib.contextmanager
def mounted(view):
    """As behind a proxy, which adds a prefix of its own and sends its requests to another host."""
    site = routing.Router([routing.Mount("/ops/memfence", view)])

    async def proxy(scope, receive, send):
        headers = [(name, b"backend:8000" if name == b"host" else value) for name, value in scope["headers"]]
        await site({**scope, "headers": headers, "path": scope["path"].removeprefix("/team")}, receive, send)

    server = uvicorn.Server(uvicorn.Config(proxy, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/team/ops/memfence/"
        finally:
            server.should_exit = True
            thread.join()


def test_every_route_needs_a_user_and_every_action_the_page_itself(client):
    commit_all(client, "t", "chat", 1)
    files = ["", *(path.name for path in Path(ui.__file__).with_name("static").iterdir()), "api/rights", "nothing"]
    actions = [f"api/{endpoint.__name__}" for endpoint in _api.ACTIONS]
    ada, outside = {"x-user": "ada"}, {"Origin": "https://ops.example", "X-Forwarded-Host": "ops.example"}
    with mounted(ui.asgi(AsyncMemFence.sharing(client), user=signed_in)) as url:
        for path in [*files, *(f"api/{endpoint.__name__}" for endpoint in _api.QUESTIONS)]:
            assert [fetch(url + path, **nobody)[0] for nobody in ({}, {"x-user": " "})] == [403, 403]
        for path in actions:
            foreign = {"Origin": "https://other.example"}, outside | {"Sec-Fetch-Site": "same-site"}, {}
            assert {fetch(url + path, "{}", **given)[0] for given in (outside, *(ada | one for one in foreign))} == {
                403
            }
        body = json.dumps({"task": "t", "expect": client.task_version("t")})
        status, _, said = fetch(f"{url}api/delete", body, **ada, **outside)
        assert status == 403 and "ada may not delete" in said and list(client.tasks()) == ["t"]
        assert {fetch(url + path, "{}", **ada, **outside)[0] for path in actions[:-1]} <= {400, 404, 409}
    with pytest.raises(InvalidInput, match="take functions"):
        ui.asgi(client, user="ada")


def test_two_users_have_their_own_rights_and_decide_under_their_own_names(context, client):
    async def allow(user, action):
        return user == "ada" or action == "deny"

    first, second = ask_for_refund(client, "a"), ask_for_refund(client, "b")
    commit_all(client, "t", "chat", 1)
    with visiting(context, client, mounted(ui.asgi(client, user=signed_in, allow=allow))) as visit:
        for user, buttons in ("bo", ["Deny"]), ("ada", ["Approve", "Deny"]):
            context.set_extra_http_headers({"x-user": user})
            (page := visit()).reload()
            expect(page.locator("#user")).to_have_text(user)
            expect(page.locator(".finding").first.locator("button")).to_have_text(buttons)
            decide(page, buttons[0])
            expect(page.locator("#said")).to_contain_text("refund")
        decide(visit("t"), "Delete task", meanwhile=lambda: context.set_extra_http_headers({"x-user": "bo"}))
        expect(page.locator("dialog .problem")).to_contain_text("bo may not delete")
        expect(page.locator("#user")).to_have_text("bo")
    decided = [client._engine.blocking.run(find_effect(client._store, id)) for id in (first, second)]
    assert sorted((effect.state, effect.decided_by) for effect in decided) == [("approved", "ada"), ("denied", "bo")]


@pytest.mark.wide
def test_an_open_page_goes_on_through_a_failover(context, any_binary):
    with SentinelGroup(any_binary) as group, MemFence.from_url(group.url) as fence:
        ask_for_refund(fence, "a")
        with visiting(context, fence, mounted(ui.asgi(fence, user=lambda request: "ada"))) as visit:
            page = visit()
            expect(page.locator(".needs")).to_have_text("1 effect to decide")
            group.failover()
            ask_for_refund(fence, "b")
            expect(page.locator(".needs")).to_have_text("2 effects to decide")
            decide(page, "Approve")
            expect(page.locator(".needs")).to_have_text("1 effect to decide")
            assert {effect.decided_by for effect in fence.effects()} == {"ada", None}
