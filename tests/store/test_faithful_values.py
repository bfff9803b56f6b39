"""A model is stored so that it reads back as itself, or is refused with the field's path."""

import dataclasses
import datetime
import decimal
import enum
import os
import subprocess
import sys
import uuid
from typing import Annotated, Any, Generic, Literal, TypeVar

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, RootModel, SecretStr, create_model

from memfence_redis import InvalidInput, Limits
from memfence_redis._store import canonical

T = TypeVar("T")
NOON = datetime.datetime(2030, 1, 31, 12, tzinfo=datetime.UTC)


class Payment(BaseModel):
    currency: str = "EUR"


class Transfer(Payment):
    amount: int


class Box(BaseModel, Generic[T]):
    item: T


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


@dataclasses.dataclass
class Point3(Point):
    z: int


def holding(hint, value, field=...):
    return create_model("Holder", field=(hint, field)).model_construct(field=value)


def stored(value, what="payload", hint=None):
    return canonical.encode(value, Limits(), what, hint)[0]


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (Transfer(amount=10), '{"currency":"EUR","amount":10}'),
        (holding(datetime.datetime, NOON), '{"field":"2030-01-31T12:00:00Z"}'),
        (holding(decimal.Decimal, decimal.Decimal("1.10")), '{"field":"1.10"}'),
        (holding(uuid.UUID, uuid.UUID(int=0)), '{"field":"00000000-0000-0000-0000-000000000000"}'),
        (holding(Colour, Colour.RED), '{"field":"red"}'),
        (holding(tuple[int, str], (1, "a")), '{"field":[1,"a"]}'),
        (holding(dict[int, Point], {2: Point(1)}), '{"field":{"2":{"x":1}}}'),
        (holding(Cat | Dog, Dog()), '{"field":{"kind":"dog"}}'),
        (holding(Box[int], Box(item=1)), '{"field":{"item":1}}'),
        (holding(Any, [Transfer(amount=1)]), '{"field":[{"currency":"EUR","amount":1}]}'),
        (holding(int, 1, Field(alias="Field")), '{"Field":1}'),
        (holding(int, 10**30), '{"field":1000000000000000000000000000000}'),
        (holding(str, None, None), '{"field":null}'),
        (holding(set[int], {10, 9, 8}), '{"field":[8,9,10]}'),
        (holding(set[frozenset[str]], {frozenset("ba"), frozenset("dc")}), '{"field":[["a","b"],["c","d"]]}'),
        (RootModel[set[str]]({"b", "a"}), '["a","b"]'),
        (create_model("Open", __config__=ConfigDict(extra="allow"))(more=[1]), '{"more":[1]}'),
    ],
)
def test_a_model_that_reads_back_has_these_bytes(model, text):
    assert stored(model).decode() == text


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (holding(SecretStr, SecretStr("made-up")), "is a secret"),
        (holding(list[SecretStr], [SecretStr("made-up")]), r"\[0\] is a secret"),
        (holding(Payment, Transfer(amount=9000)), "is a Transfer, and would come back as a Payment, without amount"),
        (holding(Point, Point3(1, 2)), "without z"),
        (holding(int, 1, Field(serialization_alias="other")), "could not be read back"),
        (holding(int, 1, Field(0, serialization_alias="other")), "would come back changed"),
        (holding(int, 1, Field(0, exclude=True)), "would come back changed"),
        (holding(Annotated[int, AfterValidator(lambda n: 2 * n)], 2), "would come back changed"),
        (holding(Any, NOON), "is a datetime, and would come back as a str"),
        (holding(Any, {1: "a"}), "is a int, and would come back as a str"),
        (holding(Any, (1, 2)), "is a tuple"),
        (holding(int, "many"), "could not be read back"),
        (holding(set[float], {float("nan")}), "NaN"),
    ],
)
def test_a_model_that_would_not_is_refused_with_its_path(model, why):
    with pytest.raises(InvalidInput, match=rf"payload\['a'\]\[0\]\['field'\].*{why}") as refused:
        stored({"a": [model]})
    assert "made-up" not in str(refused.value)


def test_a_reply_that_is_only_handed_on_as_json_needs_only_to_be_whole():
    assert stored(holding(Literal["stop"], "eos"), "memo") == b'{"field":"eos"}'
    assert stored(holding(Any, (NOON,)), "result") == b'{"field":["2030-01-31T12:00:00Z"]}'
    for lossy in holding(Any, SecretStr("made-up")), holding(Payment, Transfer(amount=1)):
        with pytest.raises(InvalidInput, match="field"):
            stored(lossy, "memo")


def test_a_private_attribute_cannot_slip_past_an_approver():
    class Order(BaseModel):
        _amount: int = PrivateAttr(10)

    order = Order()
    assert stored(order, "arguments") == b"{}"
    order._amount = 9000
    with pytest.raises(InvalidInput, match="_amount"):
        stored(order, "arguments")


def test_a_declared_type_admits_what_pydantic_can_validate():
    assert stored([Point(1)], hint=list[Point]) == b'[{"x":1}]'
    with pytest.raises(InvalidInput, match="without z"):
        stored([Point3(1, 2)], hint=list[Point])


def test_a_set_has_the_same_bytes_in_every_process():
    program = (
        "import pydantic; from memfence_redis._store.canonical import *;"
        "print(encode(pydantic.create_model('M', tags=(set[str], ...))(tags=set('memfence')), NO_LIMITS)[0].decode())"
    )
    for seed in "12":
        printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        assert printed.strip() == b'{"tags":["c","e","f","m","n"]}'
