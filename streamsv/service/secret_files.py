"""Secrets that are made on first use, and kept in a file that only its owner can read."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


def kept_secret(path: Path) -> str:
    """Return the secret in a file, which is made if it is missing. Of workers that start together, one makes it."""
    if not path.exists():
        with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(24), file=draft, flush=True)
            os.link(draft.name, path)
    return path.read_text().strip()
