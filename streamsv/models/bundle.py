"""A model on disk: a folder of `PART.NAME.npy` arrays, and `model.json` with the format and their checksums."""

import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar, get_args, get_type_hints

import msgspec
import numpy as np

from streamsv.errors import InputError

FORMAT = 1
MANIFEST = "model.json"
SHIPPED = Path(__file__).parent / "shipped"
EARLIER = Path(__file__).parent / "earlier"
"""Each model that an earlier release shipped. Voiceprints that users hold as bytes have no other copy of theirs."""

_FILE_NAME = re.compile(r"[a-z0-9_]+(\.[A-Za-z0-9_]+)+")
Part = TypeVar("Part")


class _Manifest(msgspec.Struct):
    format: int
    sha256: dict[str, str]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _array_files(name: str, value: Any) -> dict[str, bytes]:
    if value is None:
        return {}
    if is_dataclass(value):
        inner = (_array_files(f"{name}.{field.name}", getattr(value, field.name)) for field in fields(value))
        return {file: data for files in inner for file, data in files.items()}
    buffer = io.BytesIO()
    np.save(buffer, value, allow_pickle=False)
    return {f"{name}.npy": buffer.getvalue()}


@dataclass(frozen=True)
class Bundle:
    """A model's files, by name. A *part* is a dataclass whose fields are arrays, or dataclasses of the same kind.

    A field that may be None has no file when it is, so a part can gain such a field and earlier models still open.
    """

    files: Mapping[str, bytes]

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=_Manifest)
            if manifest.format != FORMAT:
                raise InputError(f"the model in {folder} has format {manifest.format}; this streamsv reads {FORMAT}")
            files = {}
            for name, checksum in manifest.sha256.items():
                if not _FILE_NAME.fullmatch(name):
                    raise InputError(f"the model in {folder} is damaged: {MANIFEST} lists a file named {name!r}")
                files[name] = (folder / name).read_bytes()
                if _digest(files[name]) != checksum:
                    raise InputError(f"the model in {folder} is damaged: {name} does not match its checksum")
        except OSError as error:
            raise InputError(f"cannot read the model: {error.filename}: {error.strerror}") from error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"the model in {folder} is damaged: {MANIFEST}: {error}") from error
        return cls(files)

    def save(self, folder: Path) -> None:
        """Write a new folder whole, or not at all."""
        require_vacant(folder)
        manifest = msgspec.json.format(msgspec.json.encode(_Manifest(FORMAT, self._checksums))) + b"\n"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "model")
            draft.mkdir()
            for name, data in {**self.files, MANIFEST: manifest}.items():
                (draft / name).write_bytes(data)
            if folder.exists():
                folder.rmdir()
            shutil.move(draft, folder)

    def fingerprint(self, *parts: str) -> str:
        """Return a digest of the given parts, or of the whole model."""
        chosen = [item for item in self._checksums.items() if not parts or item[0].split(".")[0] in parts]
        return _digest(msgspec.json.encode(chosen))[:16]

    def has(self, part: str) -> bool:
        return any(name.startswith(f"{part}.") for name in self.files)

    def part(self, name: str, kind: type[Part]) -> Part:
        if is_dataclass(kind):
            return kind(**{field: self._field(f"{name}.{field}", hint) for field, hint in get_type_hints(kind).items()})
        try:
            array = np.load(io.BytesIO(self.files[f"{name}.npy"]), allow_pickle=False)
        except (KeyError, ValueError, EOFError) as error:
            raise InputError(f"the model is damaged: it has no readable {name}.npy") from error
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"the model is damaged: {name}.npy holds values that are not numbers")
        return array

    def replacing(self, **parts: Any) -> Self:
        files = {name: data for name, data in self.files.items() if name.split(".")[0] not in parts}
        for name, part in parts.items():
            files |= _array_files(name, part)
        return type(self)(files)

    def _field(self, name: str, hint: Any) -> Any:
        if type(None) in get_args(hint):
            return self.part(name, get_args(hint)[0]) if self.has(name) else None
        return self.part(name, hint)

    @cached_property
    def _checksums(self) -> dict[str, str]:
        return {name: _digest(self.files[name]) for name in sorted(self.files)}


def require_vacant(folder: Path) -> None:
    """Raise InputError unless a folder is missing or empty. Voiceprints may depend on a model that is there."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder; a new model needs one of its own")
