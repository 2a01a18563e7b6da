"""`streamsv mic`"""

from typing import Annotated

from typer import Exit, Option, Typer

from streamsv.cli.options import Config, Consent, Data, FalseAcceptRate, FalseRejectRate, ModelFolder, Mqtt, Speaker

Device = Annotated[str | None, Option(metavar="NAME_OR_NUMBER", help="See `mic devices`. [default: the system's]")]
Seconds = Annotated[float, Option(min=1, help="Hang up after so long, if nothing is decided by then.")]
Challenge = Annotated[bool, Option("--challenge", help="Show digits to read out.")]

app = Typer(no_args_is_help=True, help="Enrol and verify by microphone. Ctrl-C hangs up.")


@app.command()
def devices() -> None:
    """List the microphones."""
    from streamsv.cli.microphone import microphones

    print("\n".join(microphones()))


@app.command()
def enroll(
    speaker: Speaker,
    consent: Consent = None,
    challenge: Challenge = False,
    device: Device = None,
    seconds: Seconds = 120,
    mqtt: Mqtt = None,
    data: Data = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Make a voiceprint from 20 s of speech, or add to one. Exits 0 if it is stored."""
    from streamsv.bus.messages import EnrollRequest
    from streamsv.cli.microphone import call
    from streamsv.settings import load_settings

    request = EnrollRequest(speaker, progress=True, challenge=challenge, consent=consent)
    raise Exit(call(load_settings(config, mqtt=mqtt, data=data, model=model), request, device, seconds))


@app.command()
def verify(
    speaker: Speaker,
    challenge: Challenge = False,
    device: Device = None,
    seconds: Seconds = 60,
    mqtt: Mqtt = None,
    false_accept_rate: FalseAcceptRate = None,
    false_reject_rate: FalseRejectRate = None,
    data: Data = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Listen until there is a decision. Exits 0 on accept, 1 on any other decision, 2 on an error."""
    from streamsv.bus.messages import ClaimRequest
    from streamsv.cli.microphone import call
    from streamsv.settings import load_settings

    settings = load_settings(
        config,
        mqtt=mqtt,
        data=data,
        model=model,
        false_accept_rate=false_accept_rate,
        false_reject_rate=false_reject_rate,
    )
    raise Exit(call(settings, ClaimRequest(speaker, progress=True, challenge=challenge), device, seconds))
