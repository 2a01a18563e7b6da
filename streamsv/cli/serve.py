"""`streamsv serve`"""

from typing import Annotated

from typer import Option

from streamsv.cli.options import Config, Data, FalseAcceptRate, FalseRejectRate, ModelFolder, Phi


def serve(
    mqtt: Annotated[str | None, Option(metavar="URL", help="mqtt://HOST:PORT [default: an embedded broker]")] = None,
    source: Annotated[
        list[str] | None, Option(metavar="NAME=HOST:PORT", help="Repeatable. [default: audiosocket=127.0.0.1:9092]")
    ] = None,
    allow: Annotated[
        list[str] | None, Option(metavar="NETWORK", help="A peer that may send calls. Repeatable. [default: loopback]")
    ] = None,
    http: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve the console, the API and metrics.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Processes, one for each core. [default: 1]")] = None,
    false_accept_rate: FalseAcceptRate = None,
    false_reject_rate: FalseRejectRate = None,
    phi: Phi = None,
    data: Data = None,
    model: ModelFolder = None,
    config: Config = None,
) -> None:
    """Take live calls, and publish decisions over MQTT."""
    from streamsv.service import supervisor
    from streamsv.settings import load_settings

    given = {"mqtt": mqtt, "source": source, "allow": allow, "http": http, "workers": workers, "phi": phi}
    settings = load_settings(
        config,
        data=data,
        model=model,
        false_accept_rate=false_accept_rate,
        false_reject_rate=false_reject_rate,
        **given,
    )
    if settings.http:
        from streamsv.service.http.server import http_server  # aiohttp is slow to import.

        supervisor.serve(settings, http_server)
    else:
        supervisor.serve(settings, None)
