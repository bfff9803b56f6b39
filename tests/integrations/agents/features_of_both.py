"""What a feature of test_differential.py is made of."""

import dataclasses
import datetime
import decimal

import pydantic
from mcp.server import MCPServer


@dataclasses.dataclass
class Feature:
    """`build(shop)` gives an agent, or an agent and the run's keywords. It is called anew for each attempt."""

    build: object
    replies: dict
    wires: tuple
    quick: str | None  # the trouble with which it runs by default
    tool_options: dict
    text: str | None  # what readers are left with, where that is the point


class Features(dict):
    def __call__(self, *replies, wires=("responses", "chat"), quick=None, tool_options=(), text=None, **of_others):
        """The replies are those of the model "m". Other models' go by their names."""

        def add(build):
            self[build.__name__] = Feature(build, {"m": replies, **of_others}, wires, quick, dict(tool_options), text)

        return add


class Shop:
    """The world outside an agent. `done` lists what has happened in it."""

    def __init__(self, model, done):
        self.model, self.done, self.did = model, done, lambda *what: done.append(repr(what))

        async def refund(cents: int) -> str:
            """Pays money back."""
            self.did("refund", cents)
            return f"refunded {cents}"

        def receipt(order: str) -> Receipt:
            self.did("receipt", order)
            return Receipt(orderId=order, day=datetime.date(2030, 1, 2))

        self.refund, self.receipt = refund, receipt

    def mcp_server(self):
        server = MCPServer("shop")
        server.tool()(self.refund)
        return server


class Receipt(pydantic.BaseModel):
    order_id: str = pydantic.Field(alias="orderId")
    day: datetime.date


class Score(pydantic.BaseModel):
    points: int


class Basket:
    def __init__(self):
        self.total, self._coupons = decimal.Decimal(1000), []

    def take_off(self, cents):
        self.total -= cents
        self._coupons.append(Score(points=cents))

    def __repr__(self):
        return f"Basket({vars(self)})"


@dataclasses.dataclass
class Customer:
    basket: Basket = dataclasses.field(default_factory=Basket)
    notes: list[str] = dataclasses.field(default_factory=list)
