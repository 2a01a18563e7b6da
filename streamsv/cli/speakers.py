"""`streamsv speakers`"""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer, confirm

from streamsv.cli.options import Config, Data, Json, Speaker, Yes, user
from streamsv.cli.stored import open_store, print_views
from streamsv.cli.tables import print_json, printable
from streamsv.errors import InputError

app = Typer(no_args_is_help=True, help="List, erase, export and import enrolled speakers.")


class _Skipped:
    """Reports what an export or an import leaves out."""

    any = False

    def add(self, why: str) -> None:
        self.any = True
        print(f"skipped: {printable(why)}", file=sys.stderr)


def _name(speaker: str) -> str:
    from streamsv.validation import checked_text

    return checked_text(speaker)


def _summary(counts: Counter[str]) -> str:
    kinds = {"speakers": "speakers", "opt_outs": "opt-outs", "watchlist": "watchlist entries", "audit": "audit records"}
    return ", ".join(f"{counts[kind]} {words}" for kind, words in kinds.items())


@app.command("list")
def list_speakers(json: Json = False, data: Data = None, config: Config = None) -> None:
    """List everyone who is enrolled."""
    from streamsv.store.views import SpeakerView

    with open_store(config, data) as store:
        print_views(
            map(SpeakerView.of, store.speakers.all()), ["speaker", "speech_seconds", "model", "updated_at"], json
        )


@app.command()
def show(speaker: Speaker, json: Json = False, data: Data = None, config: Config = None) -> None:
    """Show what is stored about a speaker, all but the voiceprint."""
    from msgspec.structs import asdict

    from streamsv.store.views import view_of

    with open_store(config, data) as store:
        if not (view := view_of(store, _name(speaker))):
            raise InputError(f"{speaker} is not enrolled")
    if json:
        print_json(view)
    else:
        print("\n".join(f"{name}: {value}" for name, value in asdict(view).items() if value is not None))


@app.command()
def delete(speaker: Speaker, yes: Yes = False, data: Data = None, config: Config = None) -> None:
    """Erase a speaker's voiceprint. No audio is kept, so this cannot be undone."""
    with open_store(config, data) as store:
        if store.speakers.find(name := _name(speaker)) and not yes:
            confirm(f"Erase the voiceprint of {name}?", abort=True)
        if not store.speakers.delete(name, user()):
            raise InputError(f"{name} is not enrolled")
    print(f"deleted {name}")


@app.command()
def opt_out(speaker: Speaker, yes: Yes = False, data: Data = None, config: Config = None) -> None:
    """Erase any voiceprint, and refuse to enrol this speaker until `opt-in`."""
    with open_store(config, data) as store:
        if store.speakers.find(name := _name(speaker)) and not yes:
            confirm(f"Erase the voiceprint of {name}?", abort=True)
        store.speakers.opt_out(name, user())
    print(f"{name} has opted out")


@app.command()
def opt_in(speaker: Speaker, data: Data = None, config: Config = None) -> None:
    """Lift an opt-out."""
    with open_store(config, data) as store:
        if not store.speakers.opt_in(name := _name(speaker), user()):
            raise InputError(f"{name} has not opted out")
    print(f"{name} may enrol again")


@app.command()
def purge(
    days: Annotated[float, Argument(min=0, help="With no enrolment and no accept.")],
    yes: Yes = False,
    data: Data = None,
    config: Config = None,
) -> None:
    """Erase the voiceprints that have gone unused for so long, and as old a part of the audit trail."""
    from streamsv.store.retention import DAY

    with open_store(config, data) as store:
        if not yes:
            n_unused = store.speakers.count_unused(store.clock() - days * DAY)
            confirm(f"Erase {n_unused} voiceprints, and the audit trail from over {days:g} days ago?", abort=True)
        print(f"purged {sum(store.purge(days, user()))} voiceprints")


@app.command()
def export(file: Path, data: Data = None, config: Config = None) -> None:
    """Write the whole store to FILE, encrypted with a new key in FILE.key. Exits 1 if a voice was damaged."""
    from streamsv.store import archive

    skipped = _Skipped()
    with open_store(config, data) as store:
        print(f"exported {_summary(archive.export(store, file, user(), skipped.add))}")
    print(f"its key is in {archive.key_beside(file)}: keep the two apart")
    raise Exit(int(skipped.any))


@app.command("import")
def import_(
    file: Path,
    key_file: Annotated[Path | None, Option(metavar="FILE", help="[default: FILE.key]")] = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Add an export to the store. Nothing is overwritten; exits 1 if anything was left out for that."""
    from streamsv.store import archive

    skipped = _Skipped()
    with open_store(config, data, create=True) as store:
        counts = archive.import_(store, file, key_file or archive.key_beside(file), user(), skipped.add)
    print(f"imported {_summary(counts)}")
    raise Exit(int(skipped.any))
