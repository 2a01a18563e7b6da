"""The recording server's SIP dialogs, with no I/O: each request gets its answer, repeated where UDP may lose it."""

import logging
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from streamsv.plugin import Address, Host, InputError
from streamsv.plugin.rtp import ROUND_SECONDS
from streamsv_siprec.recording import FullError, Ports, Recording, SiprecOptions
from streamsv_siprec.sip import Request, parse

log = logging.getLogger("streamsv.siprec")

_METHODS = ("INVITE", "ACK", "BYE", "CANCEL", "OPTIONS", "UPDATE")
_ABILITIES = (
    f"Allow: {', '.join(_METHODS)}",
    "Accept: application/sdp, application/rs-metadata+xml, application/rs-metadata, multipart/mixed",
    "Supported: siprec, timer",
)
_REPEATS = (0.5, 1.5, 3.5, 7.5, 11.5, 15.5, 19.5, 23.5, 27.5, 31.5)  # seconds after a 200 that has had no ACK


@dataclass(frozen=True)
class Link:
    """The way that a request came."""

    peer: str
    local: Address
    transport: str
    send: Callable[[bytes], None]


class _Dialog:
    def __init__(self, host: Host, options: SiprecOptions, ports: Ports, invite: Request, link: Link) -> None:
        self._invite = Request(invite.headers, b"", invite.method, invite.number)
        self.link = link
        self._local = Address(options.advertise or link.local.host, link.local.port)
        self.tag = secrets.token_hex(8)
        self.number = -1
        self.response = b""
        self.recording = Recording(host, options, ports, link.peer, self._give_up)
        self._unacknowledged: bytes | None = None
        self._waited = 0.0
        self.over = False

    def answer(self, request: Request) -> bytes:
        """Answer an INVITE. One with no SDP gets ours as an offer."""
        with_sdp = self.recording.update(request) or request.method == "INVITE"
        headers = [f"Contact: <sip:streamsv@{self._local};transport={self.link.transport}>;+sip.srs", *_ABILITIES]
        interval = re.match("(?i)[0-9]{1,9}(?!.*refresher *= *uas)", request.get("session-expires"))  # we never refresh
        if interval and "timer" in request.tokens("supported") | request.tokens("require"):
            headers += [f"Session-Expires: {interval[0]};refresher=uac", "Require: timer"]
        response = request.response(200, self.tag, headers, self.recording.description(self._local.host) * with_sdp)
        if request.method == "INVITE" and self.link.transport == "udp":
            self._unacknowledged = response
            self._waited = 0
        return response

    def acknowledge(self, request: Request) -> None:
        self._unacknowledged = None
        if request.body:
            self.recording.update(request)

    def tend(self) -> None:
        self.recording.tend()
        if self._unacknowledged:
            self._waited += ROUND_SECONDS
            if self._waited in _REPEATS:
                self.link.send(self._unacknowledged)
            elif self._waited > _REPEATS[-1]:
                self.recording.fail(InputError("no ACK came"))

    def _give_up(self) -> None:
        if not self.over:
            self.over = True
            self.link.send(self._invite.bye(self.tag, f"SIP/2.0/{self.link.transport.upper()} {self._local}"))


class Recorder:
    """A dialog answers only to the host that began it, and only with both of its tags."""

    def __init__(self, host: Host, options: SiprecOptions, ports: Ports) -> None:
        self._host = host
        self._options = options
        self._ports = ports
        self._dialogs: dict[tuple[str, str, str], _Dialog] = {}

    def receive(self, message: bytes, link: Link) -> None:
        """Take a SIP message. Raises InputError for one that cannot even be answered."""
        if not (request := parse(message)):
            return
        key = link.peer, request.get("call-id"), request.tag("from")
        dialog = self._dialogs.get(key)
        if dialog and (dialog.over or request.tag("to") not in (dialog.tag, "")):
            dialog = None
        if request.method != "ACK":
            link.send(self._respond(request, link, key, dialog))
        elif dialog and request.tag("to"):
            dialog.acknowledge(request)

    def tend(self) -> None:
        """Do the dialogs' timed work. Call it every ROUND_SECONDS."""
        for key, dialog in list(self._dialogs.items()):
            dialog.tend()
            if dialog.over:
                self._dialogs.pop(key).recording.close()

    def _respond(self, request: Request, link: Link, key: tuple[str, str, str], dialog: _Dialog | None) -> bytes:
        method = request.method
        within = bool(request.tag("to"))
        tag = dialog.tag if dialog else secrets.token_hex(8)
        if method not in _METHODS:
            return request.response(405, tag, _ABILITIES)
        if unknown := request.tokens("require") - {"siprec", "timer"}:
            return request.response(420, tag, [f"Unsupported: {', '.join(sorted(unknown))}"])
        if method == "OPTIONS" and (dialog or not within):
            return request.response(200, tag, _ABILITIES)
        if method == "INVITE" and not within and key not in self._dialogs:
            return self._change(_Dialog(self._host, self._options, self._ports, request, link), request, key)
        if dialog and method == "CANCEL":  # every INVITE has had its final answer, so this changes nothing
            return request.response(200, tag)
        if dialog and method != "BYE" and request.number == dialog.number:
            return dialog.response
        if not (dialog and within):
            return request.response(481, tag)
        if method == "BYE":
            self._dialogs.pop(key).recording.close()
            return request.response(200, tag)
        if request.number < dialog.number:
            return request.response(500, tag)
        dialog.link = link
        return self._change(dialog, request, key)

    def _change(self, dialog: _Dialog, request: Request, key: tuple[str, str, str]) -> bytes:
        try:
            dialog.number = request.number
            dialog.response = dialog.answer(request)
        except InputError as error:
            if key in self._dialogs:  # we can no longer be sure which stream is the caller's
                dialog.recording.fail(error)
            else:
                log.warning("refused a session from %s: %s", dialog.link.peer, error)
                dialog.recording.close()
            warning = re.sub(r'[^ -~]|["\\]', "?", str(error))
            status = 503 if isinstance(error, FullError) else 488
            return request.response(status, dialog.tag, [f'Warning: 399 streamsv "{warning}"'])
        self._dialogs[key] = dialog
        return dialog.response
