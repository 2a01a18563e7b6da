"""`streamsv speakers`"""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer, confirm

from streamsv.cli.options import Config, Data, Json, Speaker
from streamsv.cli.tables import print_table
from streamsv.errors import InputError

if TYPE_CHECKING:
    from streamsv.store import speakers

app = Typer(no_args_is_help=True, help="List, show and delete enrolled speakers.")


def _open(config: Path | None, data: Path | None) -> "closing[speakers.Store]":
    from streamsv.settings import load_settings
    from streamsv.store.speakers import Store

    return closing(Store(load_settings(config, data=data).data))


def _find(store: "speakers.Store", name: str) -> "speakers.Speaker":
    from streamsv.verify.voiceprint import checked_text

    if speaker := store.speaker(checked_text(name)):
        return speaker
    raise InputError(f"{name} is not enrolled")


def _facts(speaker: "speakers.Speaker") -> dict[str, Any]:
    enrolled, updated, throttled = (
        datetime.fromtimestamp(time, UTC) for time in (speaker.enrolled_at, speaker.updated_at, speaker.throttled_until)
    )
    return {
        "speaker": speaker.id,
        "speech_seconds": round(speaker.speech_seconds, 1),
        "model": speaker.model,
        "consent": speaker.consent,
        "enrolled_at": f"{enrolled:%FT%TZ}",
        "updated_at": f"{updated:%FT%TZ}",
        "throttled_until": f"{throttled:%FT%TZ}" if throttled > datetime.now(UTC) else None,
    }


def _print_json(value: Any) -> None:
    import msgspec

    print(msgspec.json.encode(value).decode())


@app.command("list")
def list_speakers(json: Json = False, data: Data = None, config: Config = None) -> None:
    """List everyone who is enrolled."""
    with _open(config, data) as store:
        everyone = [_facts(speaker) for speaker in store.all()]
    columns = ["speaker", "speech_seconds", "model", "updated_at"]
    if json:
        _print_json(everyone)
    else:
        print_table([columns, *([str(facts[column]) for column in columns] for facts in everyone)])


@app.command()
def show(speaker: Speaker, json: Json = False, data: Data = None, config: Config = None) -> None:
    """Show what is stored about a speaker, all but the voiceprint."""
    with _open(config, data) as store:
        facts = _facts(_find(store, speaker))
    if json:
        _print_json(facts)
    else:
        print("\n".join(f"{name}: {value}" for name, value in facts.items() if value is not None))


@app.command()
def delete(
    speaker: Speaker,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    data: Data = None,
    config: Config = None,
) -> None:
    """Erase a speaker's voiceprint. No audio is kept, so this cannot be undone."""
    with _open(config, data) as store:
        name = _find(store, speaker).id
        if not yes:
            confirm(f"Erase the voiceprint of {name}?", abort=True)
        store.delete(name)
    print(f"deleted {name}")
