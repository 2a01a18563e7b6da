"""The topics, in which any id is one level."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from streamsv.errors import InputError

_UUID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}", re.IGNORECASE)


def canonical(call: str) -> str:
    """Return a call's id in one spelling, as a UUID is the same call in either case."""
    return call.lower() if _UUID.fullmatch(call) else call


@dataclass(frozen=True)
class Topics:
    """The topics under one prefix."""

    prefix: str = "streamsv/v1"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^+#$/][^+#]*", self.prefix) or self.prefix[-1] == "/" or not self.prefix.isprintable():
            raise InputError(f"the topic prefix must be like streamsv/v1, with no + or #, not {self.prefix!r}")

    def call(self, call: str | None, kind: str) -> str:
        """Return a call's topic, or for None, the filter for every call."""
        return f"{self.prefix}/calls/{_level(call)}/{kind}"

    def worker(self, worker: str | None) -> str:
        return f"{self.prefix}/workers/{_level(worker)}/status"

    def roll(self, id: str | None, kind: str) -> str:
        """Return a topic on which workers ask each other about calls."""
        return f"{self.prefix}/roll/{_level(id)}/{kind}"

    def parse(self, topic: str) -> tuple[str, str]:
        """Return the call or the worker that a topic names, and the kind of message."""
        *_, name, kind = topic.split("/")
        return canonical(unquote(name)), kind


def _level(name: str | None) -> str:
    return "+" if name is None else quote(name, safe="")
