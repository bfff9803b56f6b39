"""AWS Powertools idempotency on its Redis store. It is handed its client, and contacts nothing else."""

import warnings

import redis
from aws_lambda_powertools.utilities.idempotency import IdempotencyConfig, idempotent_function
from aws_lambda_powertools.utilities.idempotency.persistence.cache import CachePersistenceLayer

from .bench import WARM_UP, Bench, Figures, Payload, expect, payload


def effect(bench: Bench) -> Figures:
    warnings.simplefilter("ignore")  # outside Lambda it warns on every call
    store = CachePersistenceLayer(client=redis.Redis.from_url(bench.url, decode_responses=True))
    times, sent = bench.sized(2000), []

    @idempotent_function(data_keyword_argument="order", persistence_store=store, config=IdempotencyConfig())
    def send(order: Payload) -> Payload:
        sent.append(order["n"])
        return {"sent": True}

    figures = bench.repeat(lambda n: send(order=payload(n)), times)
    send(order=payload(0))  # a replay
    expect(len(sent), WARM_UP + times, "calls of the function")
    return figures
