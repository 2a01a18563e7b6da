"""`streamsv watchlist`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer, confirm

from streamsv.cli.options import Channel, Config, Data, Json, ModelFolder, Yes, user
from streamsv.cli.stored import open_store, print_views
from streamsv.errors import InputError

Name = Annotated[str, Argument(help="The entry's name.")]

app = Typer(no_args_is_help=True, help="Known fraudsters' voices, which every call and enrolment is screened against.")


@app.command()
def add(
    name: Name,
    files: Annotated[list[Path], Argument(help="Recordings of that voice alone: 20 s of speech or more is best.")],
    channel: Channel = None,
    data: Data = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Put a voice on the watchlist."""
    from streamsv.audio.files import Recording
    from streamsv.settings import load_settings
    from streamsv.site.site import open_site
    from streamsv.validation import checked_text

    with open_site(load_settings(config, data=data, model=model)) as site:
        recordings = [(Recording(file, channel=channel), None) for file in files]
        entry = site.add_to_watchlist(checked_text(name, "name"), recordings, user())
    print(f"added {entry.id} with {entry.speech_seconds:.1f} s of speech")


@app.command("list")
def list_entries(json: Json = False, data: Data = None, config: Config = None) -> None:
    """List the entries."""
    from streamsv.store.views import EntryView

    with open_store(config, data) as store:
        print_views(map(EntryView.of, store.watchlist.entries()), ["entry", "speech_seconds", "added_at"], json)


@app.command()
def remove(name: Name, yes: Yes = False, data: Data = None, config: Config = None) -> None:
    """Erase an entry."""
    from streamsv.validation import checked_text

    with open_store(config, data) as store:
        if not yes:
            confirm(f"Erase the voice of {name} from the watchlist?", abort=True)
        if not store.watchlist.remove(checked_text(name, "name"), user()):
            raise InputError(f"{name} is not on the watchlist")
    print(f"removed {name}")
