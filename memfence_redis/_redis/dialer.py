"""Opens a connection, and says what to mend when it cannot."""

import contextlib
import inspect
import re
import threading
from asyncio import CancelledError
from typing import Any

import redis
from hiredis import ReplyError

from ..errors import ConfigError
from .failures import Retry, may_pass, refused_login
from .wire import DEFAULT_TIMEOUT, Wire, wire_for

Node = tuple[str, int]
_CLIENT_CERTIFICATE = "If Redis wants a client certificate, set ssl_certfile= and ssl_keyfile= to one that it trusts."
_TLS_TIPS = {
    "IP address mismatch": (
        "Use the host name that is on the certificate. A Cluster must announce names too (cluster-announce-hostname, "
        "cluster-preferred-endpoint-type hostname), as must sentinels (announce-hostnames); "
        "or else set ssl_check_hostname=false."
    ),
    "ALERT_(CERTIFICATE|BAD_CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE)": _CLIENT_CERTIFICATE,
    "CERTIFICATE": "Set ssl_ca_certs= in the URL, and use the host name that is on the certificate.",
}
# Spares each new connection two CLIENT SETINFO commands. Newer redis-py warns of the older way to say so.
_NO_SETINFO = dict.fromkeys(
    ["driver_info"]
    if "driver_info" in inspect.signature(redis.connection.AbstractConnection).parameters
    else ["lib_name", "lib_version"]
)


class Dialer:
    """Opens connections with the user's settings, apart from those that would change what a reply means."""

    def __init__(self, connection_class: type[Any], settings: dict[str, Any]) -> None:
        self._class = connection_class
        self.settings = {name: value for name, value in settings.items() if value is not None}
        self.timeout: float = self.settings.setdefault("socket_timeout", DEFAULT_TIMEOUT)
        self.settings.setdefault("socket_connect_timeout", min(self.timeout, 3))
        self._has_connected = False
        self.node: Node = (
            settings.get("path") or settings.get("host", "localhost"),
            int(settings.get("port", 6379)),
        )

    def describe(self, node: Node) -> str:
        host, port = node
        if "path" in self.settings:
            return host
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def dial(self, node: Node) -> Wire:
        where = self.describe(node)
        address = {} if "path" in self.settings else {"host": node[0], "port": node[1]}
        login = _login_from(provider) if (provider := self.settings.get("credential_provider")) else {}
        try:
            return self._open({**self.settings, **address, **login})
        except (redis.AuthenticationError, redis.exceptions.AuthenticationWrongNumberOfArgsError):
            raise refused_login(where) from None
        except redis.ResponseError as error:
            if "AUTH" in str(error) or "password" in str(error).lower():
                raise refused_login(where) from None
            if may_pass(str(error)):
                raise Retry(f"Redis at {where} is not ready: {error}") from None
            raise ConfigError(f"Redis at {where} refused the connection: {error}.", "Check the URL.") from None
        except (TypeError, ValueError, redis.DataError) as error:
            raise ConfigError(f"The connection settings cannot be used: {error}.", "Check the URL.") from None
        except (redis.RedisError, OSError) as error:
            raise self._unreachable(where, error) from None
        except Exception as error:  # from a connection class of the user's own
            raise Retry(f"Connecting to Redis at {where} raised {type(error).__name__}") from None

    def _open(self, settings: dict[str, Any]) -> Wire:
        connection = self._class(**settings, protocol=2, **_NO_SETINFO)
        connection.connect()
        wire = wire_for(connection)
        if self._is_first_tls_contact:
            try:
                wire.ask("PING")  # TLS 1.3 tells of a missing client certificate only in place of the first reply
            except OSError:
                wire.close()
                raise
        self._has_connected = True
        return wire

    @property
    def _is_first_tls_contact(self) -> bool:
        return not self._has_connected and issubclass(self._class, redis.SSLConnection)

    def _unreachable(self, where: str, error: Exception) -> Retry | ConfigError:
        for sign, tip in _TLS_TIPS.items():
            if re.search(sign, str(error)):
                return ConfigError(f"TLS with {where} failed: {str(error).rstrip('.')}.", tip)
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        failure = Retry(f"Cannot reach Redis at {where}: {getattr(cause, 'strerror', None) or cause}")
        if self._is_first_tls_contact:  # a server that hangs up may be quicker than its reason
            failure.tip = f"Check that Redis is up, and the URL's host, port and scheme. {_CLIENT_CERTIFICATE}"
        return failure

    def ask(self, node: Node, *command: Any) -> Any:
        """One command on a connection of its own. A refusal that will not pass is a ConfigError."""
        with contextlib.closing(self.dial(node)) as wire:
            try:
                reply = wire.ask(*command)
            except OSError as error:
                raise Retry(f"Cannot reach Redis at {self.describe(node)}: {error}") from None
        if isinstance(reply, ReplyError):
            if str(reply).startswith("NOAUTH"):
                raise refused_login(self.describe(node))
            if not may_pass(str(reply)):
                raise ConfigError(
                    f"{self.describe(node)} refused {command[0]} {command[1]}: {str(reply).rstrip('. ')}.",
                    "Check the URL's scheme and the user's permissions.",
                )
            raise Retry(f"Redis at {self.describe(node)} is not ready: {reply}")
        return reply


def _login_from(provider: Any) -> dict[str, Any]:
    """Asks the provider here, since inside redis-py its exceptions would pass for those of the connection."""
    try:
        if inspect.iscoroutinefunction(provider.get_credentials):
            raise NotImplementedError
        *user, password = provider.get_credentials()
    except NotImplementedError:
        raise ConfigError(
            f"The credential provider {type(provider).__name__} works only with asyncio.",
            "Give it a plain get_credentials(): memfence opens all its connections on threads.",
        ) from None
    except (Exception, CancelledError, SystemExit) as error:  # its text may hold a secret
        if isinstance(error, SystemExit) and threading.current_thread() is threading.main_thread():
            raise  # perhaps from a signal's handler; elsewhere it would only end one of a worker's loops
        tip = "Nothing was written. Check the service that the provider gets its tokens from."
        raise Retry(f"The credential provider raised {type(error).__name__}", reroute=False, tip=tip) from None
    return {"credential_provider": None, "username": user[0] if user else None, "password": password}
