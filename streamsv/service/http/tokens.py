"""Who a request is from. It needs a token even on loopback, so that no other site's page can make one."""

import hashlib
import logging
from enum import StrEnum
from typing import NamedTuple

from streamsv.errors import InputError
from streamsv.service.secret_files import kept_secret
from streamsv.settings import Settings

log = logging.getLogger(__name__)

_SHORTEST = 16


class Role(StrEnum):
    """What a user may do. An administrator may do all that an agent may."""

    AGENT = "agent"
    ADMIN = "admin"


class User(NamedTuple):
    """Whose token a request has."""

    name: str
    role: Role

    @property
    def actor(self) -> str:
        return f"http:{self.name}"

    def may(self, role: Role) -> bool:
        return self.role in (role, Role.ADMIN)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Tokens:
    """The users of the setting `tokens`, or else one administrator whose token is in the data folder."""

    def __init__(self, settings: Settings) -> None:
        self._users: dict[bytes, User] = {}
        if not (entries := settings.tokens):
            path = settings.data / "admin.token"
            entries = (f"admin:admin:{kept_secret(path)}",)
            log.info("the token for the console and the API is in %s", path)
        for number, entry in enumerate(entries, 1):
            name, role, token = [*entry.split(":", 2), "", ""][:3]
            if not name or role not in list(Role) or len(token) < _SHORTEST or _digest(token) in self._users:
                raise InputError(
                    f"token {number} must be NAME:agent:SECRET or NAME:admin:SECRET, "
                    f"with a secret of its own of {_SHORTEST} characters or more"
                )
            self._users[_digest(token)] = User(name, Role(role))

    def user(self, token: str) -> User | None:
        return self._users.get(_digest(token))
