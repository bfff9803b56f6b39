"""The support agent's tools: a shop's orders and refunds, in the SQLite file that SHOP_DB names."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from memfence_redis import tool

_TABLES = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, user TEXT, item TEXT, cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER);
"""
_ORDERS = """
SELECT id, item, cents, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refunded
FROM orders WHERE user = ?
"""


class Refused(Exception):
    """The shop said no, and changed nothing."""


def connect() -> sqlite3.Connection:
    database = sqlite3.connect(os.environ.get("SHOP_DB", "shop.db"), timeout=30)
    database.row_factory = sqlite3.Row
    database.executescript(_TABLES)
    return database


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(connect()) as database, database:
        database.execute("BEGIN IMMEDIATE")
        yield database


def add_order(order_id: str, user: str, item: str, cents: int) -> None:
    with transaction() as database:
        database.execute("INSERT INTO orders VALUES (?, ?, ?, ?)", (order_id, user, item, cents))


@tool(roles=["support", "chat"], idempotent=True)
def list_orders(user: str) -> list[dict[str, Any]]:
    with transaction() as database:
        return [dict(order) for order in database.execute(_ORDERS, (user,))]


def refund_under(effect_key: str) -> dict[str, Any] | None:
    """What refund() returned, if it has paid. It only reads, so it need not wait for a refund that is under way."""
    with closing(connect()) as database:
        paid = database.execute("SELECT order_id, cents AS refunded FROM refunds WHERE key = ?", (effect_key,))
        return next(map(dict, paid), None)


# Idempotent because the shop keeps the effect's key with the refund, as a payment provider would.
@tool(roles=["support", "chat"], policy="ask", idempotent=True, harmless=Refused)
def refund(user: str, order_id: str, cents: int, effect_key: str) -> dict[str, Any]:
    with transaction() as database:
        if not database.execute("SELECT 1 FROM refunds WHERE key = ?", (effect_key,)).fetchone():
            left = {order["id"]: order["cents"] - order["refunded"] for order in database.execute(_ORDERS, (user,))}
            if order_id not in left:
                raise Refused("This customer has no such order.")
            if cents > left[order_id]:
                raise Refused(f"Only {left[order_id]} cents of this order are left to refund.")
            database.execute("INSERT INTO refunds VALUES (?, ?, ?)", (effect_key, order_id, cents))
    return {"order_id": order_id, "refunded": cents}
