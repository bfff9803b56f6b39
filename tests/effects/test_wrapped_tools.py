"""However a tool is wrapped, it keeps its safeguards or is refused; and it is handed the value that was approved."""

import dataclasses
import datetime
import enum
import functools
import gc
import sys
import weakref

import pytest
from pydantic import BaseModel

from memfence_redis import App, ApprovalRequired, Denied, EffectUnknown, InvalidInput, tool
from memfence_redis._effects.tools import as_tool
from memfence_redis.testing import run_to_end


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def awaited(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def hidden(function):
    def wrapper(**kwargs):
        return function(**kwargs)

    return wrapper


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(policy=lambda order, amount: "ask" if amount > 50 else "allow")
    def refund(order, amount):
        paid.append(amount)

    return refund


WRAPPINGS = {
    "wraps": (logged, {"order": "A7", "amount": 80}),
    "async wraps, twice": (lambda inner: awaited(logged(inner)), {"order": "A7", "amount": 80}),
    "cache": (functools.cache, {"order": "A7", "amount": 80}),
    "declared again": (tool(policy="allow", timeout=5), {"order": "A7", "amount": 80}),
    "another policy": (tool(name="other", policy=lambda **_: "allow"), {"order": "A7", "amount": 80}),
    "partial": (lambda inner: functools.partial(inner, amount=80), {"order": "A7"}),
    "partial by position": (lambda inner: tool(logged(functools.partial(inner, "A7")), name="x"), {"amount": 80}),
}


@pytest.mark.parametrize("how", WRAPPINGS)
def test_a_wrapped_tool_still_asks_and_shows_all_its_arguments(client, refund, paid, how):
    wrap, arguments = WRAPPINGS[how]
    with pytest.raises(ApprovalRequired) as asked:
        client.effect(wrap(refund), arguments, key="k")
    assert (paid, client.approve(asked.value.effect_id).arguments) == ([], {"order": "A7", "amount": 80})
    client.effect(wrap(refund), arguments, key="k")
    assert paid == [80]


def test_a_wrapper_that_hides_the_tool_cannot_get_round_its_policy(client, refund, paid):
    client.effect(hidden(refund), {"order": "A7", "amount": 10}, key="small")
    with pytest.raises(InvalidInput, match="calls refund directly"):
        client.effect(hidden(refund), {"order": "A7", "amount": 80}, key="large")
    refund("A7", 90)  # outside an effect, it is just the function
    assert paid == [10, 90]


def test_nor_can_a_wrapper_that_changes_the_arguments(client, refund, paid):
    in_cents = functools.wraps(refund)(lambda order, amount: refund(order, amount * 100))
    with pytest.raises(InvalidInput, match="calls refund directly"):
        client.effect(in_cents, {"order": "A7", "amount": 9}, key="k")
    assert paid == []


def test_a_second_declaration_only_tightens():
    inner = tool(print, name="p", roles=["a", "b"], untrusted="never", returns="untrusted", timeout=1, idempotent=True)
    outer = tool(inner, roles=["b", "c"], untrusted="ask", idempotent=False)
    assert (outer.name, outer.roles, outer.untrusted, outer.returns) == ("p", ("b",), "never", "untrusted")
    assert (outer.timeout, outer.idempotent) == (1, False)


def test_a_decorated_method_keeps_its_roles(client):
    class Shop:
        @logged
        @tool(roles=["till"])
        def pay(self):
            return "paid"

    with pytest.raises(Denied):
        client.effect(Shop().pay, key="k", agent_id="guest")
    assert client.effect(Shop().pay, key="k", agent_id="till") == "paid"


def test_outside_content_taints_through_a_hiding_wrapper_on_a_replay_too(client):
    app, seen = App(), []

    @app.role("a")
    def a(step):
        step.effect(hidden(tool(lambda: "a page", name="fetch", returns="untrusted")))
        seen.append(step.untrusted)

    run_to_end(app, client.submit("a"), crash="a")
    assert seen == [True, True]


def plain_generator(step=None):
    yield


async def async_generator(step=None):
    yield


@pytest.mark.parametrize("function", [plain_generator, async_generator])
def test_a_generator_is_refused_and_never_done(client, function):
    for declare in tool(name="g"), App().role("g"):
        for form in function, functools.partial(function):
            with pytest.raises(InvalidInput, match="generator function"):
                declare(form)
    with pytest.raises(InvalidInput, match="returned a generator"):
        client.effect(logged(function), key="k")
    assert [effect.state for effect in client.effects()] == ["unknown"]
    app = App()
    app.role("plan")(lambda step: step.fan_out("part", [1]))
    app.role("part")(logged(function))
    assert "returned a generator" in run_to_end(app, client.submit("plan")).reason


def test_nobody_can_change_the_arguments_once_they_are_asked_for(client):
    class Basket(BaseModel):
        items: list[str]

    def policy(basket, notes):
        notes.append("policy")
        return "allow"

    @tool(policy=policy)
    def buy(basket, notes):
        given = [list(basket.items), list(notes)]
        basket.items.clear(), notes.clear()
        return given

    app = App()

    @app.role("a")
    async def a(step):
        basket, notes = Basket(items=["tea"]), ["gift"]
        buying = step.effect(buy, {"basket": basket, "notes": notes})
        basket.items.append("gold")
        return [await buying, basket.items, notes]

    run_to_end(app, run := client.submit("a"))
    assert run.result() == [[["tea"], ["gift"]], ["tea", "gold"], ["gift"]]


@dataclasses.dataclass
class Receipt:
    day: datetime.date
    cents: float


def test_a_bound_call_has_its_types_and_the_keys_of_a_dict_call(client):
    @tool
    def charge(day: datetime.date, cents: float, effect_key: str) -> Receipt:
        calls.append(day)
        return Receipt(day, cents)

    calls, day = [], datetime.date(2030, 1, 31)
    assert [client.effect(charge.bind(day, cents=500), key="k") for _ in range(2)] == [Receipt(day, 500)] * 2
    assert client.effect(charge, {"day": "2030-01-31", "cents": 500}, key="k") == {"day": "2030-01-31", "cents": 500}
    assert calls == [day]
    with pytest.raises(InvalidInput, match="charge: cents"):
        charge.bind(day, "many")


def test_a_bound_call_that_was_settled_without_a_result_can_be_given_one(client):
    @tool
    def count() -> int:
        raise TimeoutError

    with pytest.raises(EffectUnknown, match="harmless=") as doubt:
        client.effect(count.bind(), key="k")
    client.resolve(doubt.value.effect_id, applied=True)
    with pytest.raises(InvalidInput, match="--result"):
        client.effect(count.bind(), key="k")
    client.resolve(doubt.value.effect_id, applied=True, result=7)
    assert client.effect(count.bind(), key="k") == 7


def test_an_enums_member_is_its_value_as_a_key_and_the_old_spelling_still_counts(client):
    Keys, calls = enum.Enum("Keys", {"OLD": "old", "NEW": "new"}, type=str), []
    send = tool(lambda: calls.append(1), name="send")
    for key in "Keys.OLD", Keys.OLD, Keys.NEW, "new":
        client.effect(send, key=key)
    assert len(calls) == 2


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_an_annotation_may_name_what_only_a_type_checker_imports(client):
    exec("def send(to: Sequence[str], copies: int) -> Sent: return to * copies", names := {})
    assert client.effect(tool(names["send"]).bind(["ada"], "2"), key="k") == ["ada", "ada"]


def test_a_plain_function_goes_by_its_present_name_and_is_not_kept_alive():
    def send():
        pass

    assert [as_tool(send).name, as_tool(send).function] == ["send", send]
    send.__name__ = "post"
    assert as_tool(send).name == "post"
    alive = weakref.ref(send)
    del send
    gc.collect()
    assert alive() is None
