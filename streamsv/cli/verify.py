"""`streamsv verify`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from streamsv.cli.options import (
    Channel,
    Config,
    Data,
    FalseAcceptRate,
    FalseRejectRate,
    Json,
    ModelFolder,
    Phi,
    Speaker,
    user,
)


def verify(
    speaker: Speaker,
    file: Annotated[Path, Argument(help="A recording of the caller.")],
    text: Annotated[str | None, Option(metavar="DIGITS", help="The digits that the caller must say.")] = None,
    json: Json = False,
    channel: Channel = None,
    false_accept_rate: FalseAcceptRate = None,
    false_reject_rate: FalseRejectRate = None,
    phi: Phi = None,
    data: Data = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Judge a recording as a live call would be. Exits 0 on accept, 1 on any other decision, 2 on an error."""
    from streamsv.audio.files import Recording
    from streamsv.bus.messages import ClaimRequest, decision_event, stamp
    from streamsv.cli.tables import print_json
    from streamsv.cli.words import describe
    from streamsv.settings import load_settings
    from streamsv.site.site import open_site
    from streamsv.validation import checked_text
    from streamsv.verify.digits.text import digits_of
    from streamsv.verify.outcomes import Decision

    settings = load_settings(
        config,
        data=data,
        model=model,
        false_accept_rate=false_accept_rate,
        false_reject_rate=false_reject_rate,
        phi=phi,
    )
    speaker = checked_text(speaker)
    recording = Recording(file, channel=channel)
    text = None if text is None else digits_of(text)
    with open_site(settings) as site:
        verdicts, judge = site.verify(speaker, recording, text, user())
    event = decision_event(stamp(file.name, len(verdicts), "cli"), verdicts[-1], ClaimRequest(speaker), judge)
    print_json(event) if json else print(describe(event))
    raise Exit(0 if event.decision is Decision.ACCEPT else 1)
