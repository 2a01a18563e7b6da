"""Keys: AES-256-GCM, their spelling, and the file that holds them where none is supplied."""

import base64
import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from streamsv.errors import InputError

_NONCE = 12


class Key:
    """A secret of 32 bytes, random unless one is given."""

    def __init__(self, secret: bytes | None = None) -> None:
        self.secret = secret or secrets.token_bytes(32)

    @classmethod
    def parse(cls, text: str) -> Self:
        with suppress(ValueError):
            if len(secret := base64.b64decode(text.strip(), b"-_", validate=True)) == 32:
                return cls(secret)
        raise InputError("a key must be 32 bytes in base64, as `openssl rand -base64 32` prints")

    @property
    def id(self) -> str:
        return hashlib.sha256(b"streamsv key id" + self.secret).hexdigest()[:16]

    @property
    def line(self) -> bytes:
        return base64.b64encode(self.secret) + b"\n"

    def seal(self, plain: bytes, purpose: str) -> bytes:
        """Encrypt. The result opens only for the same purpose, so that one record cannot pass for another."""
        nonce = secrets.token_bytes(_NONCE)
        return nonce + AESGCM(self.secret).encrypt(nonce, plain, purpose.encode())

    def open(self, sealed: bytes, purpose: str) -> bytes:
        """Decrypt what `seal` gave."""
        try:
            return AESGCM(self.secret).decrypt(sealed[:_NONCE], sealed[_NONCE:], purpose.encode())
        except (InvalidTag, ValueError):
            raise InputError(f"{purpose} is damaged, or was not sealed with this key") from None


@contextmanager
def private_file(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that only its owner can read. It comes to be whole, on disk, or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (draft := Path(scratch, "draft")).touch(0o600)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    if os.name == "posix":
        os.fsync(folder := os.open(path.parent, os.O_RDONLY))
        os.close(folder)


def read_keys(path: Path) -> list[Key]:
    """Read a file with one key on each line."""
    return [Key.parse(line) for line in path.read_text(encoding="utf-8-sig", errors="replace").split()]


class Keyring:
    """The keys that were supplied, or else those in `file`. The first is the one to move to."""

    def __init__(self, supplied: Sequence[str], file: Path | None) -> None:
        self.file = None if supplied else file
        self._keys = {key.id: key for key in map(Key.parse, supplied)}
        if not (supplied or file):
            raise InputError("PostgreSQL needs the setting `key`; make one with `openssl rand -base64 32`")

    def find(self, key_id: str) -> Key | None:
        """Return the key with this id. The file is read again for an unknown one, which a rotation may have added."""
        if key_id not in self._keys:
            self._read()
        return self._keys.get(key_id)

    def is_kept(self, key_id: str) -> bool:
        """Say whether a key would be found after a restart, and not only in this process's memory."""
        if not self.file:
            return key_id in self._keys
        with suppress(OSError, InputError):
            return any(key.id == key_id for key in read_keys(self.file))
        return False

    def first(self, new: bool = False) -> Key:
        """Return the first key. The file gets a new one if that is asked for, or it has none."""
        self._read()
        if self.file and (new or not self._keys):
            with private_file(self.file) as file:
                file.writelines(key.line for key in (Key(), *self._keys.values()))
            self._read()
        return next(iter(self._keys.values()))

    def _read(self) -> None:
        if self.file and self.file.exists():
            self._keys = {key.id: key for key in read_keys(self.file)}
