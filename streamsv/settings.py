"""Settings: the command line wins over STREAMSV_* variables, and those over the TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from platformdirs import user_data_path

from streamsv.errors import InputError


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/settings.md describes each."""

    data: Path = msgspec.field(default_factory=lambda: user_data_path("streamsv"))
    database: str | None = None
    key: tuple[str, ...] = ()
    model: Path | None = None
    false_accept_rate: float = 0.01
    false_reject_rate: float = 0.02
    phi: float | None = None
    watchlist_false_alarm_rate: Annotated[float, msgspec.Meta(ge=0.0001, le=0.1)] = 0.01
    max_open_claims: Annotated[int, msgspec.Meta(ge=1)] = 5
    require_consent: bool = False
    retention_days: Annotated[float, msgspec.Meta(gt=0, le=36_500)] | None = None
    mqtt: str | None = None
    broker_port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 1883
    topic_prefix: str = "streamsv/v1"
    source: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ("audiosocket=127.0.0.1:9092",)
    allow: tuple[str, ...] = ()
    options: dict[str, dict[str, Any]] = {}
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    http: str | None = None
    tokens: tuple[str, ...] = ()
    workers: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    drain_seconds: Annotated[float, msgspec.Meta(ge=0)] = 0
    max_calls: Annotated[int, msgspec.Meta(ge=1)] = 1500
    idle_seconds: Annotated[float, msgspec.Meta(gt=0)] = 60
    claim_seconds: Annotated[float, msgspec.Meta(gt=0)] = 60


_LISTS = ("source", "allow", "key", "tokens")


def items_of(value: Any) -> Any:
    """Split a list that was given as one text, with commas or spaces."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _from_file(file: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the settings in {file}: {error}") from error
    for name in ("data", "model", "tls_certificate", "tls_key"):
        if isinstance(values.get(name), str):
            values[name] = file.parent / Path(values[name]).expanduser()
    return values


def load_settings(config: Path | None = None, **given: Any) -> Settings:
    """Read the settings. `given` holds the command line's options, where None or an empty list means not given."""
    file = config or os.environ.get("STREAMSV_CONFIG")
    values = _from_file(Path(file)) if file else {}
    for name in Settings.__struct_fields__:
        if text := os.environ.get(f"STREAMSV_{name.upper()}"):
            values[name] = text
        if name in _LISTS and name in values:
            values[name] = items_of(values[name])
    values |= {name: value for name, value in given.items() if value not in (None, [])}
    try:
        return msgspec.convert(values, Settings, strict=False, dec_hook=lambda _, path: Path(path).expanduser())
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {error}") from error


def options_of(settings: Settings, source: str) -> dict[str, Any]:
    """Return a source's `[options.NAME]` table, under any STREAMSV_NAME_* variables."""
    prefix = f"STREAMSV_{source.upper().replace('-', '_')}_"
    variables = {
        name.removeprefix(prefix).lower(): text for name, text in os.environ.items() if name.startswith(prefix)
    }
    return settings.options.get(source, {}) | {name: text for name, text in variables.items() if text}
