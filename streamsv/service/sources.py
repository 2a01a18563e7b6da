"""Finding the sources that the settings name, and the `plugin.Host` that each of them sees."""

import socket
import ssl
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib.metadata import entry_points
from ipaddress import ip_address, ip_network

import msgspec

from streamsv.errors import InputError
from streamsv.plugin.interface import Address, Chosen, EventListener, Line, Source
from streamsv.service.calls import CallManager
from streamsv.settings import Settings, items_of, options_of


def server_tls(settings: Settings) -> ssl.SSLContext | None:
    """Load the operator's certificate, if the settings name one."""
    if not (settings.tls_certificate or settings.tls_key):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_certificate or "", settings.tls_key, password="")
    except OSError as error:
        raise InputError(f"cannot use tls_certificate and tls_key, as PEM files with no password: {error}") from error
    return context


def bind(address: Address, kind: socket.SocketKind, shared: bool) -> socket.socket:
    """Return a non-blocking socket, listening if it is TCP. A `shared` one lets other workers bind its port too."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    if kind == socket.SOCK_STREAM:
        bound = socket.create_server(address, family=family, backlog=4096, reuse_port=shared)
    else:
        bound = socket.socket(family, kind)
        if shared:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(address)
    bound.setblocking(False)
    return bound


class SourceHost:
    """The service as one source sees it. It refuses to be made for a source that anyone could reach."""

    _calls: CallManager

    def __init__(self, name: str, source: Source, address: Address, settings: Settings, tls: ssl.SSLContext | None):
        self.name = name
        self.address = address
        self.tls = tls
        self.max_calls = settings.max_calls
        self._source = source
        self._shared = settings.workers > 1
        self._options = options_of(settings, name)
        try:
            networks = items_of(self._options.pop("allow", settings.allow))
            self._allowed = [ip_network(str(network), strict=False) for network in networks]
        except (ValueError, TypeError) as error:
            raise InputError(f"bad allow-list: {error}") from error
        try:
            local = all(ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(*address))
        except (OSError, UnicodeError) as error:
            raise InputError(f"{name} cannot listen on {address}: {error}") from error
        self._guarded = hasattr(source, "guarded") and source.guarded(self)
        if not (local or self._allowed or self._guarded):
            other = ", or give it a token or its platform's secret" if hasattr(source, "guarded") else ""
            raise InputError(
                f"{name} on {address} could be reached by anyone; name the peers that may call with --allow{other}"
            )

    def serve(self, calls: CallManager) -> AbstractAsyncContextManager[Address]:
        self._calls = calls
        return self._source(self, self.address)

    def options(self, kind: type[Chosen]) -> Chosen:
        try:
            return msgspec.convert(self._options, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"bad option for {self.name}: {error}") from error

    def admits(self, peer_ip: str) -> bool:
        peer = ip_address(peer_ip)
        return any(peer in network for network in self._allowed) if self._allowed else self._guarded or peer.is_loopback

    def bind(self, address: Address, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
        return bind(address, kind, self._shared)

    def open(self, call_id: str, on_end: Callable[[], None], on_event: EventListener | None = None) -> Line:
        return self._calls.open(call_id, self.name, on_end, on_event)

    def every_tick(self, callback: Callable[[], None]) -> None:
        self._calls.every_tick(callback)


def find_sources(settings: Settings, tls: ssl.SSLContext | None) -> list[SourceHost]:
    """Load each source that the settings name, from the installed entry points."""
    installed = entry_points(group="streamsv.sources")
    named = [text.partition("=") for text in settings.source]
    for name in (*(name for name, _, _ in named), *settings.options):
        if name not in installed.names:
            raise InputError(
                f"no source is named {name!r}; give NAME=HOST:PORT with one of: {', '.join(sorted(installed.names))}"
            )
    return [SourceHost(name, installed[name].load(), Address.parse(at), settings, tls) for name, _, at in named]
