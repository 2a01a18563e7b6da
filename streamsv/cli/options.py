"""Options that several commands share."""

import getpass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Data = Annotated[Path | None, Option(metavar="DIR", help="The store's folder. [default: the user's data folder]")]
ModelFolder = Annotated[Path | None, Option("--model", metavar="DIR", help="[default: the shipped model]")]
Out = Annotated[Path, Option(metavar="DIR", help="A new folder for the whole model.")]
FalseAcceptRate = Annotated[float | None, Option(help="The share of impostors that may be accepted. [default: 0.01]")]
FalseRejectRate = Annotated[float | None, Option(help="The share of customers that may be rejected. [default: 0.02]")]
Phi = Annotated[float | None, Option(help="Reject a handset whose Jensen difference is lower. [default: as fitted]")]
Channel = Annotated[int | None, Option(min=1, help="The caller's channel, from 1, in files with several.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Mqtt = Annotated[str | None, Option(metavar="URL", help="The broker: mqtt://HOST:PORT")]
Consent = Annotated[str | None, Option(metavar="REFERENCE", help="Where the speaker's consent is on record.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask first.")]
Speaker = Annotated[str, Argument(help="The speaker's id.")]
List = Annotated[Path, Argument(metavar="LIST", help="A table of recordings, or a folder with one for each speaker.")]


def user() -> str:
    """Name whoever runs the command, for the audit trail."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"
