"""A recorder's side of SDP's offer and answer (RFC 3264, RFC 7866), with no I/O."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from streamsv.plugin import Address, Format, InputError
from streamsv.plugin.rtp import STATIC_FORMATS, format_named

MAX_STREAMS = 8
_MEDIA_LINE = re.compile(r"(\S+) +([0-9]{1,5})(?:/[0-9]+)? +(\S+) +(.+)")


@dataclass
class Offer:
    """One media line."""

    media: str = ""
    sender: Address = Address("", 0)  # noqa: RUF009
    protocol: str = ""
    kinds: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    label: str = ""
    direction: str = "sendrecv"

    @property
    def sending(self) -> bool:
        return self.direction in ("sendrecv", "sendonly") and self.sender.host != "0.0.0.0"

    def formats(self) -> dict[int, Format]:
        """Return the payload types that we can hear, in the order offered."""
        found = {}
        if self.media == "audio" and self.sender.port and self.protocol in ("RTP/AVP", "RTP/AVPF"):
            for kind in self.kinds:
                with suppress(InputError):
                    if re.fullmatch("[0-9]{1,3}", kind) and (
                        format := format_named(self.names[kind])
                        if kind in self.names
                        else STATIC_FORMATS.get(int(kind))
                    ):
                        found[int(kind)] = format
        return found

    def answer(self, port: int) -> list[str]:
        """Return the lines that answer this offer. Port 0 refuses it."""
        label = [f"a=label:{self.label}"] if self.label else []
        if not port:
            return [f"m={self.media} 0 {self.protocol} {self.kinds[0]}", *label]
        events = [kind for kind in self.kinds if self.names.get(kind, "").lower().startswith("telephone-event/")]
        kinds = [str(next(iter(self.formats()))), *events[:1]]
        names = [f"a=rtpmap:{kind} {self.names[kind]}" for kind in kinds if kind in self.names]
        direction = "a=recvonly" if self.sending else "a=inactive"
        return [f"m=audio {port} {self.protocol} {' '.join(kinds)}", *names, direction, *label]


def parse(body: bytes) -> list[Offer]:
    """Read the media that an SDP body offers."""
    current = session = Offer()
    offers: list[Offer] = []
    for line in body.decode(errors="replace").splitlines():
        key, _, value = line.strip().partition("=")
        if key == "m":
            if not (found := _MEDIA_LINE.fullmatch(value)) or len(offers) >= MAX_STREAMS:
                raise InputError(f"the SDP has a bad media line, or more than {MAX_STREAMS}")
            sender = Address(session.sender.host, int(found[2]))
            kinds = found[4].split()
            current = replace(
                session, media=found[1], sender=sender, protocol=found[3], kinds=kinds, names={}, label=""
            )
            offers.append(current)
        elif key == "c":
            current.sender = current.sender._replace(host=value.rpartition(" ")[2].lower())
        elif key == "a" and value in ("sendrecv", "sendonly", "recvonly", "inactive"):
            current.direction = value
        elif key == "a" and value.startswith("label:"):
            current.label = value.removeprefix("label:").strip()
        elif key == "a" and value.startswith("rtpmap:"):
            kind, _, name = value.removeprefix("rtpmap:").partition(" ")
            current.names[kind] = name.strip()
    return offers


def description(host: str, session: int, version: int, media: Sequence[str]) -> str:
    """Write an SDP body."""
    address = f"IN IP{6 if ':' in host else 4} {host}"
    return "\r\n".join(["v=0", f"o=streamsv {session} {version} {address}", "s=-", f"c={address}", "t=0 0", *media, ""])
