"""Turns a URL, or the user's own redis-py client, into a topology."""

import inspect
import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
import redis.asyncio

from .._util.dependencies import private
from ..errors import ConfigError
from .dialer import Dialer, Node
from .topology import Cluster, Sentinel, Topology

_FORMS = (
    "Use redis://host:port/db, rediss://, valkey://, unix:///path, redis+cluster://host:port "
    "or redis+sentinel://host:port,host:port/service, with special characters percent-encoded."
)
_KEPT = {
    *("host", "port", "path", "db", "username", "password", "credential_provider", "client_name"),
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "socket_keepalive_options"),
    *("server", "version", "server_type"),  # fakeredis
}
_OURS_TO_SET = {"protocol", "decode_responses", "encoding", "encoding_errors", "health_check_interval"}
_OURS_TO_SET |= {"max_connections", "retry_on_timeout", "retry_on_error", "timeout", "legacy_responses"}
_SENTINEL_LOGIN = {"sentinel_username", "sentinel_password"}
_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TWINS = (
    (redis.SSLConnection | redis.asyncio.SSLConnection, redis.SSLConnection),
    (redis.asyncio.UnixDomainSocketConnection, redis.UnixDomainSocketConnection),
    (redis.Connection | redis.asyncio.Connection, redis.Connection),
)


def from_url(url: Any) -> Topology:
    """No error here repeats the URL, which may hold a password."""
    if not isinstance(url, str) or "://" not in url:
        raise ConfigError("The Redis URL has no scheme.", _FORMS)
    scheme, _, rest = url.strip().partition("://")
    base, _, kind = scheme.lower().replace("valkey", "redis").partition("+")
    if kind == "unix":
        base, kind = "unix", ""
    if base not in ("redis", "rediss", "unix") or kind not in ("", "cluster", "sentinel"):
        raise ConfigError("The Redis URL has a scheme that memfence does not know.", _FORMS)
    try:
        return _parsed(base, kind, rest)
    except ValueError:
        raise ConfigError("The Redis URL is malformed.", _FORMS) from None


def _parsed(base: str, kind: str, rest: str) -> Topology:
    """Stricter than redis-py, which takes a typing mistake for database 0 or for localhost."""
    cut = min((rest.index(mark) for mark in "/?" if mark in rest), default=len(rest))
    login, at, hosts = rest[:cut].rpartition("@")
    path, mark, query = rest[cut:].partition("?")
    service, nodes = "", []
    if base != "unix":
        nodes = [_node(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(",")]
        hosts = "localhost"
    if kind == "sentinel":
        service, _, db = path.strip("/").partition("/")
        path = f"/{db}"
    if "#" in rest or (base == "unix" and (hosts or not path)):
        raise ValueError
    if base != "unix":
        _check_place(kind, nodes, service, path)
    _check_options(base, kind, query)
    settings = dict(redis.connection.parse_url(f"{base}://{login}{at}{hosts}{path}{mark}{query}"))  # type: ignore[no-untyped-call]
    _check_values(settings)
    connection_class = settings.pop("connection_class", redis.Connection)
    if not nodes:
        return Topology(_dialer(connection_class, settings))
    dialer = _dialer(connection_class, settings, nodes[0])
    if kind == "sentinel":
        own = {name.removeprefix("sentinel_"): settings.get(name) for name in _SENTINEL_LOGIN}
        theirs = {**settings, **own, "db": 0, "socket_timeout": 1, "client_name": None}
        return Sentinel(dialer, [_dialer(connection_class, theirs, node) for node in nodes], unquote(service))
    return Cluster(dialer, nodes) if kind == "cluster" else Topology(dialer)


def _node(text: str, default_port: int) -> Node:
    parts = urlsplit(f"//{text}")
    if not parts.hostname or parts.port == 0 or " " in text:
        raise ValueError
    return unquote(parts.hostname), parts.port or default_port


def _check_place(kind: str, nodes: list[Node], service: str, path: str) -> None:
    if "@" in path:
        raise ValueError  # likely the end of a password with a slash in it
    if kind == "sentinel" and not service:
        raise ConfigError("The Sentinel URL names no service.", "Add the primary's name: host:port/mymaster.")
    if len(nodes) > 1 and not kind:
        raise ConfigError("The Redis URL has several hosts.", "Give one, or use redis+cluster:// or redis+sentinel://.")
    if not re.fullmatch(r"/?[0-9]*/?", path):
        raise ConfigError("The Redis URL's database is not a number.", "End it with one, like /0, or leave it out.")


def _check_options(base: str, kind: str, query: str) -> None:
    for name, _ in parse_qsl(query, keep_blank_values=True):
        if name.startswith("ssl_") and base != "rediss":
            raise ConfigError("The Redis URL has TLS options, but not a TLS scheme.", "Start it with rediss.")
        if not (_is_kept(name) or name in _OURS_TO_SET or (kind == "sentinel" and name in _SENTINEL_LOGIN)):
            if "@" in query:
                raise ValueError  # the "option" is likely the end of a password with a question mark in it
            raise ConfigError(f"The Redis URL has the unknown option {name!r}.", "Remove it, or check its spelling.")


def _check_values(settings: dict[str, Any]) -> None:
    for name in "socket_timeout", "socket_connect_timeout":
        if not 0 < settings.get(name, 1) < math.inf:
            raise ConfigError(f"The Redis URL's {name} is {settings[name]}.", "Give seconds above 0, or leave it out.")
    for name in _FILES:
        if name in settings and not Path(settings[name]).exists():
            raise ConfigError(f"The Redis URL's {name}, {settings[name]!r}, does not exist.", "Check the path.")


def _is_kept(name: str) -> bool:
    return name in _KEPT or name.startswith("ssl_")


def _dialer(connection_class: type, settings: dict[str, Any], node: Node | None = None) -> Dialer:
    kept = {name: value for name, value in settings.items() if _is_kept(name)}
    return Dialer(_blocking_twin(connection_class), kept | ({"host": node[0], "port": node[1]} if node else {}))


def _blocking_twin(connection_class: Any) -> Any:
    """All connections are opened by blocking code, since leases are renewed from a thread."""
    if any(base.__module__.startswith("fakeredis") for base in connection_class.__mro__):
        import fakeredis

        return fakeredis.FakeRedisConnection
    is_blocking = issubclass(connection_class, redis.connection.AbstractConnection)
    if is_blocking and not issubclass(connection_class, redis.SentinelManagedConnection):
        return connection_class
    for family, twin in _TWINS:
        if issubclass(connection_class, family):
            return twin
    raise ConfigError(  # a guess could drop its TLS
        f"The client's {connection_class.__name__} is none of redis-py's TCP, TLS and Unix connections.",
        "Pass a redis-py client with one of those, or use from_url().",
    )


def _dialer_of(client: Any, node: Node | None = None) -> Dialer:
    return _dialer(client.connection_pool.connection_class, client.connection_pool.connection_kwargs, node)


def from_client(client: Any) -> Topology:
    """Only the client's settings are used: its own connections are never borrowed or closed."""
    if isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster):
        return _cluster_of(client)
    pool = getattr(client, "connection_pool", None)
    if pool is None:
        raise ConfigError(
            f"A {type(client).__name__} is not a redis-py client.",
            "Pass a Redis, a RedisCluster or a Sentinel's master_for(), or use from_url().",
        )
    if isinstance(pool, redis.SentinelConnectionPool | redis.asyncio.SentinelConnectionPool):
        return _sentinel_of(client)
    return Topology(_dialer_of(client))


def _cluster_of(client: Any) -> Cluster:
    manager, settings = private(client, "nodes_manager", "redis"), dict(client.get_connection_kwargs())
    default = redis.SSLConnection if settings.get("ssl") else redis.Connection
    nodes = *private(manager, "startup_nodes", "redis").values(), *client.get_nodes()
    seeds = [(node.host, int(node.port)) for node in nodes]
    dialer = _dialer(settings.get("connection_class", default), settings, seeds[0])
    return Cluster(dialer, seeds, private(manager, "address_remap", "redis"))


def _sentinel_of(client: Any) -> Sentinel:
    manager = private(client.connection_pool, "sentinel_manager", "redis")
    sentinels = [_dialer_of(sentinel) for sentinel in private(manager, "sentinels", "redis")]
    if not sentinels:
        raise ConfigError("The Sentinel client lists no sentinels.", "Give it at least one (host, port).")
    can_force = "force_master_ip" in inspect.signature(_sentinel_class(manager)).parameters
    forced_host = private(manager, "_force_master_ip", "redis") if can_force else None
    service = private(client.connection_pool, "service_name", "redis")
    return Sentinel(_dialer_of(client, sentinels[0].node), sentinels, service, forced_host)


def _sentinel_class(manager: Any) -> type:
    """redis-py's own, since a subclass may hide the options. Its older asyncio Sentinel has fewer."""
    return redis.asyncio.Sentinel if isinstance(manager, redis.asyncio.Sentinel) else redis.Sentinel
