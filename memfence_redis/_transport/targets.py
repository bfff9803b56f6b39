"""Turns a URL, or the user's own redis-py client, into a topology."""

import inspect
from typing import Any
from urllib.parse import unquote, urlsplit

import redis

from ..errors import ConfigError
from .topology import Cluster, Dialer, Node, Sentinel, Topology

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
    cut = min((rest.index(mark) for mark in "/?" if mark in rest), default=len(rest))
    login, at, hosts = rest[:cut].rpartition("@")
    path, mark, query = rest[cut:].partition("?")
    service, nodes = "", []
    if kind:
        nodes = [_node(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(",")]
        hosts = "localhost"
    if kind == "sentinel":
        service, _, db = path.strip("/").partition("/")
        path = f"/{db}"
    if (kind == "sentinel" and not service) or (base != "unix" and not (path.strip("/") or "0").isdigit()):
        raise ValueError
    if "#" in rest or (base == "unix" and not path):
        raise ValueError
    settings = dict(redis.connection.parse_url(f"{base}://{login}{at}{hosts}{path}{mark}{query}"))  # type: ignore[no-untyped-call]
    connection_class = settings.pop("connection_class", redis.Connection)
    sentinel_login = {name: settings.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    if unknown := [name for name in settings if not _is_kept(name) and name not in _OURS_TO_SET]:
        raise ConfigError(f"The Redis URL has the unknown option {unknown[0]!r}.", "Remove it, or check its spelling.")
    dialer = _dialer(connection_class, settings)
    if kind == "cluster":
        return Cluster(dialer, nodes)
    if kind == "sentinel":
        shared = {**settings, **sentinel_login, "db": 0, "socket_timeout": 1}
        sentinels = [_dialer(connection_class, {**shared, "host": host, "port": port}) for host, port in nodes]
        return Sentinel(dialer, sentinels, unquote(service))
    return Topology(dialer)


def _node(text: str, default_port: int) -> Node:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or default_port


def _is_kept(name: str) -> bool:
    return name in _KEPT or name.startswith("ssl_")


def _dialer(connection_class: type, settings: dict[str, Any]) -> Dialer:
    return Dialer(_blocking_twin(connection_class), {name: value for name, value in settings.items() if _is_kept(name)})


def _blocking_twin(connection_class: Any) -> Any:
    """All connections are opened by blocking code, since leases are renewed from a thread."""
    family = {base.__name__ for base in connection_class.__mro__}
    if connection_class.__module__.startswith("fakeredis"):
        import fakeredis

        return fakeredis.FakeRedisConnection
    if "SentinelManagedConnection" not in family and not inspect.iscoroutinefunction(connection_class.connect):
        return connection_class
    if "SSLConnection" in family:
        return redis.SSLConnection
    return redis.UnixDomainSocketConnection if "UnixDomainSocketConnection" in family else redis.Connection


def _dialer_of(client: Any) -> Dialer:
    return _dialer(client.connection_pool.connection_class, client.connection_pool.connection_kwargs)


def from_client(client: Any) -> Topology:
    """Only the client's settings are used: its own connections are never borrowed or closed."""
    if manager := getattr(client, "nodes_manager", None):
        settings = dict(client.get_connection_kwargs())
        default = redis.SSLConnection if settings.get("ssl") else redis.Connection
        seeds = [(node.host, int(node.port)) for node in (*manager.startup_nodes.values(), *client.get_nodes())]
        return Cluster(_dialer(settings.get("connection_class", default), settings), seeds, manager.address_remap)
    pool = getattr(client, "connection_pool", None)
    if pool is None:
        raise ConfigError(
            f"A {type(client).__name__} is not a redis-py client.",
            "Pass a Redis, a RedisCluster or a Sentinel's master_for(), or use from_url().",
        )
    if manager := getattr(pool, "sentinel_manager", None):
        return Sentinel(_dialer_of(client), [_dialer_of(sentinel) for sentinel in manager.sentinels], pool.service_name)
    return Topology(_dialer_of(client))
