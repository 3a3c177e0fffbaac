"""A channel to a server, and calls on it that outlast an outage."""

import ipaddress
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import grpc

from rankfold._convert import POOL, message_class
from rankfold._errors import InputError, NotPermittedError, UnavailableError, from_call
from rankfold._local_token import LocalServer, find_local_server

T = TypeVar("T")
StrPath = str | os.PathLike[str]

SERVICE = POOL.FindServiceByName("rankfold.v1.TrainingService")
ADDRESS = re.compile(r"unix:.+|[^/]+:[0-9]{1,5}")
# gRPC calls these unavailable, but no retry would help.
CERTIFICATE_FAULT = re.compile(
    "certificate.verify.failed|not in peer certificate|wrong.version.number|verification check",
    re.IGNORECASE,
)


# The process of each connection that has a channel open. gRPC's threads do not survive a fork.
_in_use: "weakref.WeakKeyDictionary[Connection, int]" = weakref.WeakKeyDictionary()


def _is_forked() -> bool:
    return any(process != os.getpid() for process in _in_use.copy().values())


def _usage(message: str) -> InputError:
    return InputError(message, "INVALID_USAGE")


def _is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or address.startswith("unix:")


def _read_pem(name: str, given: StrPath | None, kind: str) -> bytes | None:
    path = given or os.environ.get(f"RANKFOLD_{name.upper()}")
    if not path:
        return None
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise _usage(f"{name}: cannot be read ({error.strerror}); name a PEM file") from None
    if f"{kind}-----".encode() not in text or b"ENCRYPTED" in text:
        raise _usage(f"{name}: {path} holds no {kind.lower()}; give one in PEM, with no password")
    return text


def tls_credentials(
    tls: bool, ca: StrPath | None, certificate: StrPath | None, key: StrPath | None
) -> Any:
    """None if TLS is not asked for."""
    pems = (
        _read_pem("tls_ca", ca, "CERTIFICATE"),
        _read_pem("tls_key", key, "PRIVATE KEY"),
        _read_pem("tls_cert", certificate, "CERTIFICATE"),
    )
    if (pems[1] is None) != (pems[2] is None):
        raise _usage("tls_cert and tls_key go together; give both")
    wanted = tls or any(pems) or os.environ.get("RANKFOLD_TLS", "") not in ("", "0", "false")
    return grpc.ssl_channel_credentials(*pems) if wanted else None


def find_token(token: str | None) -> str:
    """No error quotes the token, or a file's name, which may be the token by mistake."""
    file = os.environ.get("RANKFOLD_TOKEN_FILE") if token is None else None
    if file:
        try:
            token = Path(file).read_text(encoding="ascii")
        except (OSError, ValueError):
            raise _usage(
                "RANKFOLD_TOKEN_FILE: cannot be read; name a file that holds only the token"
            ) from None
    token = (os.environ.get("RANKFOLD_TOKEN", "") if token is None else token).strip()
    if not re.fullmatch("[!-~]{0,4096}", token) or (file and not token):
        raise _usage("the token is not one word of ASCII; give only the token")
    return token


class Outage:
    """Decides whether to try again after an error."""

    def __init__(
        self, address: str, retry_seconds: float, local_server: Callable[[], LocalServer | None]
    ) -> None:
        self._address, self._retry_seconds = address, retry_seconds
        self._local_server, self._last_seen = local_server, local_server()
        self._start: float | None = None

    def end(self) -> None:
        self._start = None

    def wait_or_raise(self, call: Any) -> None:
        """Returns after a pause, or raises the error for the user."""
        error = from_call(call)
        earlier, self._last_seen = self._last_seen, self._local_server()
        # The server may have started, with a new token, in the meantime.
        if error.reason == "UNAUTHENTICATED" and earlier != self._last_seen:
            return
        too_fast = error.reason == "RATE_LIMITED"
        # A server that shuts down cancels the calls that outlast its deadline.
        if not too_fast and call.code().name not in ("UNAVAILABLE", "CANCELLED"):
            raise error from None
        if CERTIFICATE_FAULT.search(error.message):
            raise NotPermittedError(
                f"TLS with {self._address} failed ({error.message}); check tls_ca, "
                "the server's name, and that it uses TLS",
                "TLS_FAILED",
            ) from None
        if self._start is None:
            self._start = time.monotonic()
        if time.monotonic() - self._start < self._retry_seconds:
            time.sleep(0.2)
            return
        if too_fast:
            raise error from None
        raise UnavailableError(
            f"cannot reach {self._address} ({error.message}); check that rankfold-server runs "
            "there, and whether it needs tls_ca or tls_cert",
            "SERVER_UNREACHABLE",
        ) from None


class Connection:
    """Without a token, it uses that of a loopback server which this user has started."""

    def __init__(
        self, address: str, credentials: Any, token: str, insecure: bool, retry_seconds: float
    ) -> None:
        if not ADDRESS.fullmatch(address):
            problem = f"{address!r} is no address" if address else "no server is named"
            raise InputError(f"{problem}; pass HOST:PORT, or set RANKFOLD_SERVER", "INVALID_SERVER")
        if token and not (credentials or insecure or _is_local(address)):
            raise _usage(
                f"the token would go to {address} unencrypted; pass tls=True or tls_ca, "
                "or allow it with insecure=True"
            )
        self._options: list[tuple[str, int | str]] = [
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            # Notices a server that vanished without closing the connection.
            ("grpc.keepalive_time_ms", 20_000),
            ("grpc.http2.max_pings_without_data", 0),
            # A laptop's https_proxy cannot reach the laptop.
            ("grpc.enable_http_proxy", int(not _is_local(address))),
            # An older connection may lead to whoever had the port before the server.
            ("grpc.use_local_subchannel_pool", 1),
        ]
        self.address, self._retry_seconds = address, retry_seconds
        self._credentials, self._token = credentials, token
        self._lock, self._closed = threading.Lock(), False
        # One for each start of the server. Another thread may still be using an earlier one.
        self._channels: dict[LocalServer | None, Any] = {}

    def close(self) -> None:
        # The channels of a forked child are its parent's.
        if _is_forked():
            return
        with self._lock:
            _in_use.pop(self, None)
            self._closed = True
            for channel in self._channels.values():
                channel.close()

    def _local_server(self) -> LocalServer | None:
        return None if self._token else find_local_server(self.address)

    def _route(self) -> tuple[Any, str]:
        """The channel for the next call, and the token that may go over it."""
        if _is_forked():
            raise _usage(
                "this process was forked while a client was open, so gRPC would hang; "
                "start it with multiprocessing's 'spawn' method"
            )
        local = self._local_server()
        with self._lock:
            if self._closed:
                raise ValueError("the client has been closed; make a new one")
            if local not in self._channels:
                _in_use[self] = os.getpid()
                target, options = self.address, self._options
                if local:
                    # A certificate is checked against the name that the user gave.
                    target, options = local.address, [*options, ("grpc.default_authority", target)]
                self._channels[local] = (
                    grpc.secure_channel(target, self._credentials, options)
                    if self._credentials
                    else grpc.insecure_channel(target, options)
                )
            return self._channels[local], local.token if local else self._token

    def outage(self) -> Outage:
        return Outage(self.address, self._retry_seconds, self._local_server)

    def send(
        self, name: str, request: Any, shape: str = "unary_unary", deadline: float | None = None
    ) -> Any:
        """One try, which raises gRPC's own errors. `deadline` is by time.monotonic."""
        method = SERVICE.methods_by_name[name]
        channel, token = self._route()
        return getattr(channel, shape)(
            f"/{SERVICE.full_name}/{name}",
            request_serializer=lambda message: message.SerializeToString(),
            response_deserializer=message_class(method.output_type.name).FromString,
        )(
            request,
            metadata=[("authorization", f"Bearer {token}")] if token else [],
            timeout=None if deadline is None else max(0, deadline - time.monotonic()),
        )

    def retry(self, attempt: Callable[[Outage], T]) -> T:
        outage = self.outage()
        while True:
            try:
                return attempt(outage)
            except grpc.RpcError as error:
                outage.wait_or_raise(error)

    def call(self, name: str, *, deadline: float | None = None, **fields: Any) -> Any:
        request = message_class(f"{name}Request")(**fields)
        return self.retry(lambda _: self.send(name, request, deadline=deadline))

    def stream(
        self, name: str, fields: Callable[[], dict[str, Any]], deadline: float | None = None
    ) -> Iterator[Any]:
        """Asks `fields` where to go on from, whenever the stream has broken."""
        outage = self.outage()
        while True:
            request = message_class(f"{name}Request")(**fields())
            call = self.send(name, request, "unary_stream", deadline)
            try:
                for response in call:
                    outage.end()
                    yield response
                return
            except grpc.RpcError as error:
                outage.wait_or_raise(error)
            finally:
                call.cancel()
