"""`streamsv enroll`"""

import sys
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from streamsv.cli.options import Channel, Config, Consent, Data, ModelFolder, user
from streamsv.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from streamsv.audio.files import Recording
    from streamsv.site.site import Site


def enroll(
    speaker: Annotated[str | None, Argument(help="The speaker's id.")] = None,
    files: Annotated[
        list[Path] | None, Argument(help="Recordings of that speaker alone: 20 s of speech or more is best.")
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="DIGITS", help="What each file says, in order. Repeatable.")
    ] = None,
    everyone: Annotated[
        Path | None,
        Option("--list", metavar="LIST", help="Enrol everyone in a table or folder. Exits 1 if anything was left out."),
    ] = None,
    consent: Consent = None,
    channel: Channel = None,
    data: Data = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Make a speaker's voiceprint, or add to it if the speech verifies against it."""
    from streamsv.audio.files import Recording
    from streamsv.progress import track
    from streamsv.settings import load_settings
    from streamsv.site.site import open_site
    from streamsv.verify.digits.text import digits_of

    if (speaker is not None or text) if everyone else not files:
        raise InputError("give a SPEAKER and one FILE or more, or else --list")
    if text and files and len(text) != len(files):
        raise InputError(f"give one --text for each file; there are {len(text)} for {len(files)}")
    recordings = list(
        zip_longest([Recording(file, channel=channel) for file in files or []], map(digits_of, text or []))
    )
    with open_site(load_settings(config, data=data, model=model), create=True) as site:
        if not everyone:
            _enrol(site, speaker or "", track(recordings, "Listening"), consent)
        elif _enrol_everyone(site, everyone, channel, consent):
            raise Exit(1)


def _enrol(
    site: "Site",
    speaker: str,
    recordings: "Iterable[tuple[Recording, str | None]]",
    consent: str | None,
    skip: "Callable[[InputError], None] | None" = None,
) -> None:
    from streamsv.validation import checked_text
    from streamsv.verify.outcomes import Decision

    speaker = checked_text(speaker)
    consent = None if consent is None else checked_text(consent, f"consent reference of {speaker}")
    enrolment = site.enrol(speaker, recordings, consent, user(), skip)
    verdict = enrolment.verdict
    digits = enrolment.voiceprint.digits if enrolment.voiceprint else None
    if verdict.decision is not Decision.ENROLLED:
        raise InputError(f"{speaker} was not enrolled: {verdict.detail}")
    further = "" if verdict.score is None else "further "
    if verdict.detail:
        print(f"{speaker} is enrolled: {verdict.detail}")
    else:
        print(f"enrolled {speaker} with {verdict.speech_seconds:.1f} s of {further}speech")
    if digits is not None and (missing := site.model.require_digits().missing(digits)):
        print(f"{len(missing)} of the ten digits have yet to be enrolled")


def _enrol_everyone(site: "Site", path: Path, channel: int | None, consent: str | None) -> int:
    """Enrol a list, and return how many files and speakers were left out. Only the store can stop it."""
    from streamsv.cli.tables import printable
    from streamsv.evaluation.lists import by_speaker, read_list
    from streamsv.progress import track
    from streamsv.store.database import StoreError
    from streamsv.verify.digits.text import digits_of

    n_enrolled = n_skipped = 0

    def skip(error: InputError) -> None:
        nonlocal n_skipped
        n_skipped += 1
        print(f"skipped: {printable(str(error))}", file=sys.stderr)

    speakers = by_speaker(read_list(path, channel, digits=True))
    for speaker, entries in track(speakers.items(), "Enrolling"):
        recordings = dict.fromkeys(
            (entry.recording, digits_of(entry.text) if entry.text else None) for entry in entries
        )
        try:
            _enrol(
                site, speaker, recordings, next((entry.consent for entry in entries if entry.consent), consent), skip
            )
            n_enrolled += 1
        except StoreError:
            raise
        except InputError as error:
            skip(error)
    print(f"enrolled {n_enrolled} of {len(speakers)} speakers")
    return n_skipped
