"""`streamsv enroll`"""

from itertools import zip_longest
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamsv.cli.options import Channel, Config, Data, ModelFolder, Speaker
from streamsv.errors import InputError


def enroll(
    speaker: Speaker,
    files: Annotated[list[Path], Argument(help="Recordings of that speaker alone: 20 s of speech or more is best.")],
    text: Annotated[
        list[str] | None, Option(metavar="DIGITS", help="What each file says, in order. Repeatable.")
    ] = None,
    consent: Annotated[
        str | None, Option(metavar="REFERENCE", help="Where the speaker's consent is on record.")
    ] = None,
    channel: Channel = None,
    data: Data = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Make a speaker's voiceprint, or add to it if the speech verifies against it."""
    from streamsv.audio.files import Recording
    from streamsv.engine.engine import Engine
    from streamsv.engine.playback import listen
    from streamsv.service.site import open_site
    from streamsv.settings import load_settings
    from streamsv.training.progress import track
    from streamsv.verify.enrolment import add_to, enrol
    from streamsv.verify.evidence import Evidence
    from streamsv.verify.outcomes import Decision, Verdict
    from streamsv.verify.scoring import Scorer
    from streamsv.verify.text import digits_of
    from streamsv.verify.voiceprint import checked_text

    def hear(scorer: Scorer, texts: list[str]) -> list[Evidence]:
        engine = Engine(scorer.model, scorer.policy)
        said = track(list(zip_longest(files, texts)), "Listening")
        return [listen(engine, Recording(file, channel=channel).pieces(), digits) for file, digits in said]

    if text and len(text) != len(files):
        raise InputError(f"give one --text for each file; there are {len(text)} for {len(files)}")
    speaker, consent = checked_text(speaker), None if consent is None else checked_text(consent, "consent reference")
    with open_site(load_settings(config, data=data, model=model)) as site:
        if isinstance(found := site.for_enrolment(speaker, consent), Verdict):
            raise InputError(f"{speaker} was not enrolled: {found.detail}")
        (known, revision), heard = found, hear(site.scorer, [digits_of(digits) for digits in text or []])
        enrolment = enrol(site.scorer, speaker, heard)
        if known:
            enrolment = add_to(
                known, speaker, enrolment, heard if known.scorer is site.scorer else hear(known.scorer, [])
            )
        verdict = site.keep(speaker, enrolment, revision, consent)
    if verdict.decision is not Decision.ENROLLED:
        raise InputError(f"{speaker} was not enrolled: {verdict.detail}")
    print(f"enrolled {speaker} with {verdict.speech_seconds:.1f} s of {'further ' if known else ''}speech")
    if text and enrolment.voiceprint and (missing := site.model.require_digits().missing(enrolment.voiceprint.digits)):
        print(f"{len(missing)} of the ten digits have yet to be enrolled")
